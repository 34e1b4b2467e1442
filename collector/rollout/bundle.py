"""The agent and all that it needs, in one file that runs where it is unpacked.

bundle.json           what it is
bin/rackproof-agent   runs ./python
lib/                  the agent, the workloads, plug-ins and libraries
python                a link to the interpreter: the carried one, or else for whoever unpacks it to make
interpreter/          the carried one, if any
"""

import dataclasses
import gzip
import hashlib
import importlib.metadata
import json
import os
import re
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from collector.rollout import bundle_archive, bundle_launcher, bundle_plugins, bundle_wheels
from collector.rollout.bundle_archive import File, Files, Link
from collector.rollout.bundle_interpreter import Interpreter
from collector.rollout.bundle_target import BundleError, Target

__all__ = ["Bundle", "BundleError", "build"]

MANIFEST = "bundle.json"
PACKAGES = ("agent", "rackproof", "workloads")
_FORMAT = 1
_METADATA = "lib/rackproof.dist-info/METADATA"


@dataclasses.dataclass(frozen=True)
class Bundle:
    path: Path
    version: str
    """Rackproof's, without the id."""
    id: str
    """From the content: bundles with one id are the same."""
    python: str
    """Such as 3.12. The agent runs on no other."""
    machine: str
    """As `uname -m` prints it."""
    glibc: str
    """The oldest that a node may have."""
    carries_interpreter: bool
    libraries: Mapping[str, str]
    plugins: Sequence[str]
    sha256: str
    """Of the file, to check a copy by."""

    @property
    def platform(self) -> str:
        return Target(self.python, self.machine, self.glibc).platforms[0]

    @property
    def agent_version(self) -> str:
        """What an agent from this bundle reports."""
        return _stamped(self.version, self.id)

    @classmethod
    def read(cls, path: Path) -> "Bundle":
        """Checks all of the content. Raises BundleError."""
        again = "Copy it again, or make one with `collector bundle`."
        try:
            fingerprints, content = bundle_archive.scan(path, MANIFEST)
        except (gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError, ValueError) as error:
            cause = "it is cut short" if isinstance(error, EOFError) else error
            raise BundleError(f"{path} is damaged or is not a bundle: {cause}. {again}") from None
        except OSError as error:
            raise BundleError(f"cannot read the bundle {path}: {error.strerror}") from None
        if content is None:
            raise BundleError(
                f"{path} is not a bundle: it has no {MANIFEST}. Make one with `collector bundle`."
            )
        try:
            facts = json.loads(content)
            if facts["format"] > _FORMAT:
                raise BundleError(f"{path} is from a newer Rackproof. Upgrade the collector.")
            claimed = facts.pop("id")
            stamp = bundle_archive.fingerprint(_metadata(facts["version"], claimed))
            intact = fingerprints.pop(_METADATA) == stamp and _identify(facts, fingerprints) == claimed
            # These become names of folders on the nodes.
            if intact and re.fullmatch(r"\w[\w.+!]*", facts["version"], re.ASCII):
                return cls._of(path, facts, claimed)
        except BundleError:
            raise
        except (KeyError, TypeError, ValueError, RecursionError):
            pass
        raise BundleError(f"{path} is damaged: its content does not match its id. {again}")

    @classmethod
    def _of(cls, path: Path, facts: Mapping[str, Any], identity: str) -> "Bundle":
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(path=path, id=identity, sha256=sha256, **{key: facts[key] for key in names & set(facts)})


def build(
    out: Path,
    *,
    python: str | None = None,
    platform: str | None = None,
    glibc: str | None = None,
    interpreter: Path | None = None,
    plugins: Sequence[Path] = (),
    wheels: Path | None = None,
) -> Bundle:
    """Writes a bundle to `out`, or into it if it is a folder. Raises BundleError.

    The Python version and the platform default to those of `interpreter`, or else to the collector's own.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="rackproof-bundle-") as scratch:
            carried = Interpreter.find(interpreter, Path(scratch)) if interpreter else None
            target = _target(python, platform, glibc, carried)
            if not os.access(folder := out if out.is_dir() else out.parent, os.W_OK):
                raise BundleError(f"cannot write in {folder}. Make that folder, or choose another.")
            if out.exists() and not (out.is_dir() or out.is_file()):  # Renaming would replace /dev/null.
                raise BundleError(f"{out} is not a file or a folder. Give --out one that is.")
            extras = bundle_plugins.gather(plugins, target, "lib")
            libraries = bundle_wheels.fetch(target, wheels, Path(scratch))
            files = _contents(target, libraries, extras, carried)
            facts = {
                "format": _FORMAT,
                "version": importlib.metadata.version("rackproof"),
                **dataclasses.asdict(target),
                "carries_interpreter": carried is not None,
                "libraries": {
                    name: str(version)
                    for name, version, *_ in (parse_wheel_filename(w.name) for w in libraries)
                },
                "plugins": sorted(extras),
            }
            return _write(out, files, facts)
    except OSError as error:
        raise BundleError(f"cannot make the bundle: {error.filename or out}: {error.strerror}") from None


def _target(
    python: str | None, platform: str | None, glibc: str | None, carried: Interpreter | None
) -> Target:
    own_python = carried.python if carried else f"{sys.version_info.major}.{sys.version_info.minor}"
    own_machine = carried.machine if carried else os.uname().machine
    target = Target.parse(python or own_python, platform or own_machine, glibc)
    if carried and (target.python, target.machine) != (own_python, own_machine):
        raise BundleError(
            f"the interpreter is Python {own_python} for {own_machine}, "
            f"not {target.python} for {target.machine}. Give another, or leave the version and platform out."
        )
    if carried and (needed := carried.glibc) > target.glibc:
        if glibc:
            raise BundleError(f"the interpreter needs glibc {needed}, not {glibc}. Give one built for older.")
        return dataclasses.replace(target, glibc=needed)
    return target


def _contents(
    target: Target, libraries: Sequence[Path], plugins: Mapping[str, Files], carried: Interpreter | None
) -> Files:
    files = bundle_launcher.files(target)
    for name in PACKAGES:
        # An installer drops the modes that a checkout has, and both should give one bundle.
        ours = bundle_plugins.package(name, "lib").items()
        files |= {path: File(file.content) for path, file in ours if isinstance(file, File)}
    for wheel in libraries:
        files |= bundle_wheels.unpack(wheel, "lib")
    for name, extra in plugins.items():
        if clash := min(extra.keys() & files.keys(), default=None):
            raise BundleError(f"the plug-in {name} would replace {clash}. Leave it out, or rename that.")
        files |= extra
    if carried:
        files |= carried.files("interpreter") | {"python": Link(f"interpreter/{carried.program}")}
    return files


def _write(out: Path, files: Files, facts: Mapping[str, Any]) -> Bundle:
    identity = _identify(facts, {name: bundle_archive.fingerprint(entry) for name, entry in files.items()})
    manifest = json.dumps({**facts, "id": identity}, indent=2, sort_keys=True) + "\n"
    files = files | {MANIFEST: File(manifest.encode()), _METADATA: _metadata(facts["version"], identity)}
    if out.is_dir():
        version = _stamped(facts["version"], identity)
        out /= f"rackproof-agent-{version}-py{facts['python']}-{facts['machine']}.tar.gz"
    draft = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            bundle_archive.write(files, stream)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    return Bundle._of(out, facts, identity)


def _identify(facts: Mapping[str, Any], fingerprints: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps([facts, fingerprints], sort_keys=True).encode()).hexdigest()
    return digest[:12]


def _stamped(version: str, identity: str) -> str:
    return f"{version}{'.' if '+' in version else '+'}{identity}"


def _metadata(version: str, identity: str) -> File:
    return File(f"Metadata-Version: 2.1\nName: rackproof\nVersion: {_stamped(version, identity)}\n".encode())
