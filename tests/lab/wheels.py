"""A folder of wheels for `--wheels`, packed from what is installed here, so that no test needs an index."""

import importlib.metadata
import os
import platform
import zipfile

from collector.rollout import bundle_wheels
from collector.rollout.bundle_target import Target

PYTHON = ".".join(platform.python_version_tuple()[:2])
_INSTALLER_FILES = {"INSTALLER", "REQUESTED", "direct_url.json"}


def installed(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in bundle_wheels.installed_versions(Target.parse(PYTHON, os.uname().machine)):
        found = importlib.metadata.distribution(name)
        tags = [line[5:].split("-") for line in found.read_text("WHEEL").splitlines() if line[:5] == "Tag: "]
        tag = "-".join(".".join(sorted(set(parts))) for parts in zip(*tags, strict=True))
        with zipfile.ZipFile(folder / f"{name.replace('-', '_')}-{found.version}-{tag}.whl", "w") as wheel:
            for path in found.files:
                if path.parts[0] != ".." and path.suffix != ".pyc" and path.name not in _INSTALLER_FILES:
                    wheel.write(path.locate(), str(path))
    return folder
