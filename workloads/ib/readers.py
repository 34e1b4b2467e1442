"""How the text of `ib`'s parameters is read. What perftest would refuse is refused in the plan."""

from collections.abc import Callable

from workloads import parameters as p
from workloads.ib.devices import MTUS
from workloads.units import format_size, parse_size

_LARGEST_MESSAGE = 2**30
_MOST_QUEUE_PAIRS = 1024
_LONGEST_SECONDS = 86400


def unless(word: str, read: p.Reader[int]) -> Callable[[p.Written], int | None]:
    """`word` stands for no value."""
    return lambda written: None if p.text(written).lower() == word else read(written)


def whole_seconds(written: p.Written) -> int:
    value = p.duration(written)
    if not value.is_integer() or value > _LONGEST_SECONDS:
        raise ValueError(f"{written!r} is not a whole number of seconds, up to a day")
    return int(value)


def message_sizes(written: p.Written) -> tuple[int, ...]:
    found = p.sizes(written)
    if found[-1] > _LARGEST_MESSAGE:
        raise ValueError(
            f"{format_size(found[-1])} is above the limit of {format_size(_LARGEST_MESSAGE)} for one message"
        )
    return found


def queue_pairs(written: p.Written) -> tuple[int, ...]:
    """Written like sizes, without their units."""
    for item in p.items(written):
        for count in item.split(".."):
            p.integer(1, _MOST_QUEUE_PAIRS)(count)
    return p.sizes(written)


def mtu(written: p.Written) -> int:
    size = parse_size(p.text(written))
    if size not in MTUS:
        raise ValueError(f"{written!r} is no RDMA MTU; choose from {', '.join(map(str, MTUS))}")
    return size


def folders(written: p.Written) -> tuple[str, ...]:
    return tuple(map(p.absolute_path, p.names(written)))
