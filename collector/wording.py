"""How values are put into words, in reasons and in tables alike."""

from collections.abc import Mapping, Sequence

from workloads.units import format_quantity, format_size

UNREADABLE = "cannot read the database"
"""How the collector begins that error, and so how the command line knows it."""


def label_value(name: str, value: str) -> str:
    return format_size(int(value)) if name == "size" and value.isdecimal() else value


def point(labels: Mapping[str, str]) -> str:
    """Such as `op=all_reduce size=1GiB`."""
    return " ".join(f"{name}={label_value(name, value)}" for name, value in sorted(labels.items()))


def distinct(value: float, reference: float, unit: str) -> tuple[str, str]:
    """Two quantities, with enough digits to tell them apart."""
    for digits in range(3, 10):
        pair = format_quantity(value, unit, digits), format_quantity(reference, unit, digits)
        if pair[0] != pair[1]:
            break
    return pair


def percent(share: float) -> str:
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def listed(names: Sequence[str], most: int = 6) -> str:
    """Such as `a, b and c`."""
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most + 1 else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
