"""Reading a runtime's `build`: a source, the commands that build it, and what results."""

import dataclasses
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any

from collector.plans.document import PlanError, Value, duration
from collector.plans.environment import read_environment
from collector.plans.model import Build, Plan
from rackproof.runtimes import PREFIX
from workloads import parameters as p

# Neither a host nor a user may begin with a dash, which ssh would read as an option.
_GIT_URL = re.compile(
    r"(https?|git|ssh)://([^-/][^/]*@)?[\w\[]\S*|(file://)?/.+|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)\S+"
)
_ARCHIVE_URL = re.compile(r"https?://[^/\s]\S*|(file://)?/.+")


def _url(pattern: re.Pattern[str], examples: str) -> Callable[[p.Written], str]:
    def read(written: p.Written) -> str:
        url = p.text(written)
        if not (url.isprintable() and pattern.fullmatch(url)):
            # It is not quoted, since it may hold a password.
            raise ValueError(f"takes {examples}, or an absolute path on the collector's host")
        return url

    return read


def _ref(written: p.Written) -> str:
    ref = p.text(written)
    if not ref.isprintable() or re.search(r"^[-+]|[\s~^:?*\[\\]|\.\.|@\{", ref):
        raise ValueError(f"{ref[:100]!r} is not a branch, a tag or a commit's hash")
    return ref


def _sha256(written: p.Written) -> str:
    digest = p.text(written).lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError("takes the 64 hexadecimal digits that sha256sum prints")
    return digest


def _listed(written: p.Written) -> list[str]:
    return list(dict.fromkeys(p.items(written))) if written else []


def _folders(written: p.Written) -> tuple[str, ...]:
    for folder in _listed(written):
        # The loader and the shell part their paths at colons, and the loader expands a dollar sign.
        if not folder.isprintable() or re.search(r"^/|(^|/)\.\.(/|$)|[:;$]", folder):
            raise ValueError(
                f"{folder!r} is not a folder in the source, such as build/lib, or under {PREFIX}"
            )
    return tuple(map(posixpath.normpath, _listed(written)))


def _file_names(written: p.Written) -> tuple[str, ...]:
    if odd := [name for name in _listed(written) if not re.fullmatch(r"\w[\w.+-]*", name, re.ASCII)]:
        raise ValueError(f"{odd[0]!r} is not a library's file name without its folder, such as librccl.so")
    return tuple(_listed(written))


_READERS: Mapping[str, Callable[[p.Written], Any]] = {
    "git": _url(_GIT_URL, "an https, http, git or ssh URL, USER@HOST:PATH"),
    "ref": _ref,
    "submodules": p.switch,
    "archive": _url(_ARCHIVE_URL, "an https or http URL"),
    "sha256": _sha256,
    "libraries": _folders,
    "programs": _folders,
    "preload": _file_names,
    "timeout": duration,
}


def is_no_build(value: Value | None) -> bool:
    return bool(value and not (value.is_mapping or value.is_list) and value.text().strip().lower() == "none")


def read_build(value: Value | None, inherited: Build | None) -> Build | None:
    """It may be incomplete, for a later override to finish. `check_builds` follows."""
    if value is None or value.is_empty:
        return inherited
    if is_no_build(value):
        return None
    build = inherited or Build()
    keys = value.entries([*_READERS, "commands", "env"])
    if "git" in keys and "archive" in keys:
        raise value.error("has one source: `git` or `archive`")
    own = {key: keys[key].read(read) for key, read in _READERS.items() if key in keys}
    if "git" in keys and build.archive:
        build = dataclasses.replace(build, archive="", sha256="")
    if "archive" in keys and build.git:
        build = dataclasses.replace(build, git="", ref=Build.ref)
    if "commands" in keys:
        own["commands"] = tuple(map(_command, keys["commands"].items()))
    environment = {**build.environment, **read_environment(keys.get("env"))}
    return dataclasses.replace(build, environment=environment, **own)


def _command(value: Value) -> tuple[str, ...]:
    if not value.is_list:
        raise value.error("each command is a list of arguments: [make, -j]. For a shell, [sh, -c, '…']")
    if braces := next((item for item in value.items() if item.is_mapping), None):
        raise braces.error("an argument with braces, or with a colon and a space, needs quotes")
    # To YAML `~` and `null` are nothing, and to a command they are text.
    arguments = tuple(item.text() or str(item.node.value) for item in value.items())
    if not arguments or not arguments[0] or any("\0" in argument for argument in arguments):
        raise value.error("is not a command")
    return arguments


def check_builds(plan: Plan) -> None:
    """Raises `PlanError` for a build that is incomplete after all of its overrides."""
    for step in plan.steps:
        if (build := step.runtime.build) and (lack := _lack(build)):
            variant = f" in the variant {step.variant}" if step.variant else ""
            raise PlanError(f"the build of {step.workload}{variant} {lack}")


def _lack(build: Build) -> str:
    if not (build.git or build.archive):
        return "needs a source: `git` or `archive`"
    if bool(build.archive) != bool(build.sha256):
        return "needs `archive` and `sha256` together"
    if build.archive and build.ref != Build.ref:
        return "has a `ref`, which means nothing to an `archive`"
    if not (build.libraries or build.programs):
        return "needs `libraries` or `programs`: the folders that result"
    return "has `preload` and no `libraries`" if build.preload and not build.libraries else ""
