"""What to ask Slurm for next, given the nodes that a run still wants. No I/O and no clock."""

from collections.abc import Callable, Sequence

from collector.slurm.allocation import Ask

_MOST_PARTNERS = 4


def next_batch(
    wanted: Sequence[str], good: Sequence[str], size: int, is_idle: Callable[[str], bool]
) -> Ask | None:
    """As many of `wanted` as Slurm can give, once it has a group's worth.

    A few idle ones are not kept waiting for the busy ones if `good` nodes can fill their group at once.
    """
    idle = [node for node in wanted if is_idle(node)]
    if 0 < len(idle) < size <= len(idle) + sum(map(is_idle, good)):
        return Ask(size, size, tuple(idle), tuple(good))
    if len(wanted) >= size:
        return Ask(size, len(wanted), pool=tuple(wanted))
    if wanted and len(wanted) + len(good) >= size:
        return Ask(size, size, tuple(wanted), tuple(good))
    return None


def partners(pool: Sequence[str]) -> Ask | None:
    return Ask(1, min(len(pool), _MOST_PARTNERS), pool=tuple(pool)) if pool else None
