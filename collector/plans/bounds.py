"""How much a plan may come to. Steps, variants, nodes and inherited settings all multiply."""

import json
from collections.abc import Iterable

from collector.plans.document import PlanError
from collector.plans.model import Step

MOST_STEPS = 5000
MOST_NODE_STEPS = 500_000
MOST_CHARACTERS = 16 * 2**20


def check_counts(source: str, steps: int, variants: int, nodes: int) -> None:
    total = steps * variants
    counted = f"{total:,} steps" + (f" ({steps:,} for each of {variants} variants)" if variants > 1 else "")
    if total > MOST_STEPS:
        raise PlanError(f"{source}: has {counted}, and a plan may have {MOST_STEPS:,}. Split it.")
    if total * nodes > MOST_NODE_STEPS:
        raise PlanError(
            f"{source}: has {counted} on {nodes:,} nodes, and steps times nodes may be "
            f"{MOST_NODE_STEPS:,}. Split it, or name fewer nodes."
        )


def taken(source: str, steps: Iterable[Step]) -> tuple[Step, ...]:
    """Each step holds its own copy of the plan's runtime, so the count is kept as they are read."""
    found, size = [], 0
    for step in steps:
        found.append(step)
        if (size := size + len(json.dumps(step, default=vars))) > MOST_CHARACTERS:
            raise PlanError(
                f"{source}: too large: with their parameters and runtimes written out, its steps have more "
                f"than {MOST_CHARACTERS >> 20} MiB of text. Split it."
            )
    return tuple(found)
