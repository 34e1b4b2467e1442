"""Reading a plan's `runtime`: where ranks run."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from collector.plans.builds import read_build
from collector.plans.document import Value, duration, name_in
from collector.plans.environment import VARIABLE, read_environment
from collector.plans.model import Runtime
from rackproof.runtimes import ENGINES, NO_IMAGE, PULL_POLICIES, Mount, check_image
from workloads import parameters as p


def _image(written: p.Written) -> str:
    image = p.text(written)
    return NO_IMAGE if image.lower() == NO_IMAGE else check_image(image)


_OVERRIDES: Mapping[str, Callable[[p.Written], Any]] = {
    "python": p.text,
    "against": p.text,
    "image": _image,
    "engine": p.one_of(ENGINES),
    "pull": p.one_of(PULL_POLICIES),
    "pull_timeout": duration,
}


def read_runtime(value: Value | None, inherited: Runtime) -> Runtime:
    if value is None:
        return inherited
    keys = value.entries(["name", "env", "mounts", "secrets", "build", *_OVERRIDES])
    own = {key: keys[key].read(read) for key, read in _OVERRIDES.items() if key in keys}
    if own.get("image", inherited.image) != inherited.image:
        own.setdefault("python", "")  # A path in one image, or on the host, means nothing in another.
    runtime = dataclasses.replace(
        inherited,
        name=name_in(keys) or inherited.name,
        environment={**inherited.environment, **read_environment(keys.get("env"))},
        mounts=_with(inherited.mounts, keys.get("mounts"), _mounts),
        secrets=_with(inherited.secrets, keys.get("secrets"), _secrets),
        build=read_build(keys.get("build"), inherited.build),
        **own,
    )
    if runtime.against == runtime.name:
        raise value.error(
            f"a canary needs a `name` other than {runtime.name!r}, whose baselines it is judged by"
        )
    if both := [name for name in runtime.secrets if name in runtime.environment]:
        raise value.error(f"{both[0]} is in `secrets`, which each node supplies. Remove it from `env`")
    return runtime


def _with(
    inherited: tuple[str, ...], value: Value | None, read: Callable[[Value], list[str]]
) -> tuple[str, ...]:
    entries = [] if value is None or value.is_empty else value.items() if value.is_list else [value]
    return tuple(dict.fromkeys([*inherited, *(text for entry in entries for text in read(entry))]))


def _mounts(entry: Value) -> list[str]:
    if entry.is_mapping:
        raise entry.error("write a mount without spaces after its colons: /on/node:/in/image:ro")
    return [str(entry.read(lambda written: Mount.read(p.text(written))))]


def _secrets(entry: Value) -> list[str]:
    # What stands here by mistake may be the secret itself, so it is never quoted.
    names = [] if entry.is_mapping else entry.text().replace(",", " ").split()
    if not names or not all(VARIABLE.fullmatch(name) and name.isupper() for name in names):
        raise entry.error("takes only names in capitals, such as [HF_TOKEN]. Each node supplies the values")
    return names
