"""Ever more SIMULATED agents, to find where the bounds that `scale` sets for 4,096 are broken."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.scale_rig import MOST_CPU, MOST_MEBIBYTES, NODES_SECONDS, SCRAPE_SECONDS, Rig

_SIZES = range(4096, 16_385, 4096)


def run(folder: Path) -> Iterator[Figure]:
    """Prometheus would need more memory for these series than the collector, so a plain client scrapes."""
    with Rig(folder, _SIZES[-1]) as rig:
        passed: dict[str, int] = {}
        for size in _SIZES:
            rig.fleet.grow_to(size)
            time.sleep(SCRAPE_SECONDS / 3)
            cost, scrape = rig.cost(lambda: _one_interval(rig))
            nodes = statistics.median(rig.command("nodes")[0].seconds for _ in range(3))
            memory, lost = rig.mebibytes(), rig.fleet.tally().streams_lost
            yield Figure(
                f"{size:,} agents",
                f"{cost.share:.0%} of a core, {memory:.0f} MiB, a scrape in {scrape:.1f} s, "
                f"nodes in {nodes:.1f} s, {lost} streams lost",
            )
            bounds = {
                f"{NODES_SECONDS} s for `collector nodes`": nodes > NODES_SECONDS,
                f"{MOST_CPU:.0%} of a core": cost.share > MOST_CPU,
                f"{MOST_MEBIBYTES:,} MiB": memory > MOST_MEBIBYTES,
                "every stream kept": lost > 0,
            }
            passed = {bound: size for bound, is_passed in bounds.items() if is_passed} | passed
            if lost:
                break
        for bound in bounds:
            yield Figure(bound, f"broken at {passed[bound]:,}" if bound in passed else f"holds at {size:,}")


def _one_interval(rig: Rig) -> float:
    seconds = rig.cost(lambda: rig.scrape("gzip"))[0].seconds
    time.sleep(max(0, SCRAPE_SECONDS - seconds))
    return seconds
