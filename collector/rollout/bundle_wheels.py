"""The libraries that the agent imports, as wheels for the nodes."""

import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from collector.rollout.bundle_archive import File, Files, stays_inside
from collector.rollout.bundle_target import BundleError, Target

AGENT_NEEDS = frozenset({"grpcio", "nvidia-ml-py", "protobuf", "psutil", "pyyaml", "typer"})


def requirements() -> list[Requirement]:
    declared = map(Requirement, importlib.metadata.requires("rackproof") or [])
    return [need for need in declared if canonicalize_name(need.name) in AGENT_NEEDS]


def installed_versions(target: Target) -> dict[str, str]:
    """Of what the agent needs, and of what that needs in turn."""
    versions: dict[str, str] = {}
    waiting = requirements()
    while waiting:
        name = canonicalize_name(waiting.pop().name)
        if name not in versions and (found := next(iter(importlib.metadata.distributions(name=name)), None)):
            versions[name] = found.version
            waiting += _needs(found.requires or [], target)
    return versions


def fetch(target: Target, wheels: Path | None, scratch: Path) -> list[Path]:
    """The versions that the collector itself runs with, or failing that the newest that fit.

    So a bundle does not change whenever a library has a release.
    """
    if wheels and not wheels.is_dir():
        raise BundleError(f"{wheels} is not a folder of wheels")
    pins = {name: f"{name}=={version}" for name, version in installed_versions(target).items()}
    source = ["--isolated", "--no-index", "--find-links", str(wheels.absolute())] if wheels else []
    wanted = requirements()
    folder, constraints = scratch / "wheels", scratch / "constraints.txt"
    while True:
        constraints.write_text("\n".join(pins.values()))
        failure = _download(target, [*source, "-c", str(constraints), "--dest", str(folder)], wanted)
        if failure is None:
            found = sorted(folder.glob("*.whl"))
            if not (missing := [need for need in _missing(found, target) if need not in wanted]):
                return found
            wanted += missing
            shutil.rmtree(folder)
            continue
        # Each retry of an index that does not answer would take minutes.
        offline = re.search(r"Retrying|ConnectionError|ProxyError|SSLError", failure)
        blamed = re.search(r"(?:No matching distribution found for|\(constraint\)) ([\w.-]+)", failure)
        if offline or not blamed or not pins.pop(canonicalize_name(blamed[1]), None):
            break
    errors = [line.removeprefix("ERROR: ") for line in failure.splitlines() if line.startswith("ERROR: ")]
    cause = "its index does not answer" if offline else (errors or failure.splitlines() or ["it failed"])[-1]
    advice = (
        f"Add it to {wheels}."
        if wheels
        else "Check pip's configuration, or give a folder of wheels with --wheels."
    )
    raise BundleError(f"pip cannot get the agent's libraries for {target}: {cause.rstrip('.')}. {advice}")


def unpack(wheel: Path, prefix: str) -> Files:
    files: Files = {}
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                name = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
                if not stays_inside(name):
                    raise BundleError(f"{wheel.name} holds {name!r}, which lies outside it")
                if not member.is_dir() and not re.match(r"[^/]+\.data/|[^/]+\.dist-info/RECORD", name):
                    executable = bool(member.external_attr >> 16 & 0o100)
                    files[f"{prefix}/{name}"] = File(archive.read(member), executable)
    except zipfile.BadZipFile as error:
        raise BundleError(f"{wheel.name} is damaged: {error}. Get it again.") from None
    return files


def _needs(declared: Iterable[str], target: Target) -> list[Requirement]:
    needs = map(Requirement, declared)
    return [need for need in needs if not need.marker or need.marker.evaluate(target.markers)]


def _missing(wheels: Sequence[Path], target: Target) -> list[Requirement]:
    """pip judges a requirement's condition by the Python that it runs on, not by the nodes'."""
    have = {parse_wheel_filename(wheel.name)[0] for wheel in wheels}
    packages = importlib.metadata.distributions(path=[str(wheel) for wheel in wheels])
    needs = [need for package in packages for need in _needs(package.requires or [], target)]
    return [
        Requirement(f"{need.name}{need.specifier}")
        for need in needs
        if canonicalize_name(need.name) not in have
    ]


def _download(target: Target, arguments: Sequence[str], wanted: Sequence[Requirement]) -> str | None:
    """What pip said, if it failed."""
    command = [
        *_pip(),
        *("download", "--disable-pip-version-check", "--no-input", "--only-binary=:all:"),
        *("--implementation=cp", f"--python-version={target.python}"),
        *(f"--platform={platform}" for platform in target.platforms),
        *arguments,
        *map(str, wanted),
    ]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return pip.stdout + pip.stderr if pip.returncode else None


def _pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):  # uv and pipx make environments without it.
        return [program]
    raise BundleError(f"making a bundle needs pip. Install it with `{sys.executable} -m ensurepip`.")
