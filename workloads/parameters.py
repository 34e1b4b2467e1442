"""Typed parameters: how a workload declares them, and how text from a plan becomes them."""

import dataclasses
import difflib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from workloads.units import Unit, format_size, parse_duration, parse_quantity, parse_size

T = TypeVar("T")

# What a plan gives: text, or a list of texts. The parameter decides what the text means, so YAML's
# own guesses (1e-4 is a string, `no` is false, 010 is eight) never apply.
Written = str | Sequence[str]
Reader = Callable[[Written], T]
MOST_LISTED = 10_000
"""The values that one parameter's ranges may come to."""


@dataclass(frozen=True)
class Parameter:
    read: Reader[Any]
    description: str
    significant: bool
    """Whether results that differ in it cannot be compared, although their labels are equal."""
    write: Callable[[Any], str]


def _write(value: object) -> str:
    return "" if value is None else str(value)


def parameter(
    default: T,
    read: Reader[T],
    description: str,
    *,
    significant: bool = False,
    write: Callable[[Any], str] = _write,
) -> T:
    """Declare a field of a workload's parameters. Values are JSON scalars, or tuples of them.

    A default of None is for the `__post_init__` to replace, and its description says with what.
    """
    return dataclasses.field(
        default=default, metadata={Parameter: Parameter(read, description, significant, write)}
    )


def declared(parameters: Any) -> dict[str, Parameter]:
    return {field.name: field.metadata[Parameter] for field in dataclasses.fields(parameters)}


def significant(parameters: Any, values: Mapping[str, Any]) -> dict[str, str]:
    """Those of `values` that change the result, as a plan would write them."""
    return {
        name: each.write(values[name])
        for name, each in declared(parameters).items()
        if each.significant and name in values
    }


def restore(parameters_type: Callable[..., T], values: Mapping[str, Any]) -> T:
    """The inverse of `dataclasses.asdict`, after a trip through JSON."""
    return parameters_type(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items()})


def unknown_name(what: str, name: str, valid: Iterable[str]) -> str:
    """Say that `name` is not a valid `what`, and which valid name is nearest."""
    names = list(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    if not names or len(names) > 20:
        return f"unknown {what} {name!r}"
    return f"unknown {what} {name!r}; choose from {', '.join(names)}"


def text(written: Written) -> str:
    if not isinstance(written, str):
        raise ValueError("takes one value, not a list")
    if not written.strip():
        raise ValueError("has no value")
    return written.strip()


def items(written: Written) -> list[str]:
    """The members of a list, or of text with commas."""
    if isinstance(written, str) and re.search(r"(?<![\w.])\d{1,3},0\d\d(?!\d)", written):
        raise ValueError(f"{written!r} could be one number or a list: write numbers without commas")
    parts = text(written).split(",") if isinstance(written, str) else written
    found = [part.strip() for part in parts if part.strip()]
    if not found:
        raise ValueError("has no value")
    return found


def integer(minimum: int, maximum: int = 10**9) -> Reader[int]:
    def read(written: Written) -> int:
        value = parse_quantity(text(written), Unit.NUMBER)
        if not value.is_integer() or not minimum <= value <= maximum:
            raise ValueError(f"{written!r} is not a whole number from {minimum} to {maximum:,}")
        return int(value)

    return read


def positive_number(written: Written) -> float:
    value = parse_quantity(text(written), Unit.NUMBER)
    if value <= 0:
        raise ValueError(f"{written!r} is not above zero")
    return value


def number(minimum: float, below: float = math.inf) -> Reader[float]:
    def read(written: Written) -> float:
        value = parse_quantity(text(written), Unit.NUMBER)
        if not minimum <= value < below:
            limit = f", and below {below:g}" if below < math.inf else ""
            raise ValueError(f"{written!r} must be at least {minimum:g}{limit}")
        return value

    return read


def duration(written: Written) -> float:
    return parse_duration(text(written))


def write_duration(seconds: float) -> str:
    return f"{seconds:g}s"


def one_of(choices: Iterable[str], aliases: Mapping[str, str] | None = None) -> Reader[str]:
    spellings = {**{choice: choice for choice in choices}, **(aliases or {})}

    def read(written: Written) -> str:
        name = text(written)
        if name.lower() not in spellings:
            raise ValueError(unknown_name("value", name, dict.fromkeys(spellings.values())))
        return spellings[name.lower()]

    return read


DTYPE_WORDS = {
    "fp32": "float32",
    "float": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
}
dtype = one_of(["float32", "float16", "bfloat16"], DTYPE_WORDS)

SWITCH_WORDS = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}


def switch(written: Written) -> bool:
    return one_of(["on", "off"], SWITCH_WORDS)(written) == "on"


def write_switch(value: bool) -> str:
    return "on" if value else "off"


def some_of(choices: Iterable[str], aliases: Mapping[str, str] | None = None) -> Reader[tuple[str, ...]]:
    """One choice, a list of them, or `all`."""
    every = tuple(choices)
    read_one = one_of(every, aliases)

    def read(written: Written) -> tuple[str, ...]:
        return every if written == "all" else tuple(dict.fromkeys(map(read_one, items(written))))

    return read


def absolute_path(written: Written) -> str:
    path = text(written)
    if not path.startswith("/") or "\0" in path:
        raise ValueError(f"{path!r} is not an absolute path")
    return path


def names(written: Written) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items(written)))


def sizes(written: Written) -> tuple[int, ...]:
    """One size, a list, or a doubling range such as 8B..1GiB; in ascending order."""
    found: set[int] = set()
    for item in items(written):
        first, dots, last = item.partition("..")
        size = parse_size(first)
        end = parse_size(last) if dots else size
        if end < size:
            raise ValueError(f"the range {item!r} runs backwards")
        while size < end:
            found.add(size)
            size *= 2
        found.add(end)
        if len(found) > MOST_LISTED:
            raise ValueError(f"has more than {MOST_LISTED:,} sizes")
    return tuple(sorted(found))


def write_sizes(value: int | Sequence[int]) -> str:
    values = [value] if isinstance(value, int) else list(value)
    if len(values) > 2 and all(b == 2 * a for a, b in itertools.pairwise(values)):
        return f"{format_size(values[0])}..{format_size(values[-1])}"
    return ",".join(map(format_size, values))


def write_list(value: object) -> str:
    """A list with commas, or one member by itself."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return _write(value)
