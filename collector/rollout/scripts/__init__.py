"""The bash programs that run on nodes, which may have no Python."""

import functools
import shlex
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files

_MARK = "@rackproof "


def program(*names: str, **given: str | Sequence[str]) -> str:
    """The scripts of these names with their variables. Nothing happens unless all of it arrives."""
    variables = [
        f"{name}={shlex.quote(value) if isinstance(value, str) else f'({shlex.join(value)})'}"
        for name, value in given.items()
    ]
    return "\n".join([*map(_source, ("common", *names)), *variables, "{ main; }", ""])


def report(output: str) -> dict[str, list[str]]:
    """What a program has said with `say`."""
    said = defaultdict(list)
    for line in output.split("\n"):
        if _MARK in line:
            key, _, value = line.partition(_MARK)[2].partition(" ")
            said[key].append(value.strip())
    return dict(said)


@functools.cache
def _source(name: str) -> str:
    return files(__name__).joinpath(f"{name}.sh").read_text()
