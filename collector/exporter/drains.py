"""Drains in Slurm as series. There are none unless the site has turned them on."""

from collections import Counter
from collections.abc import Iterator

from collector.exporter.exposition import Sample
from collector.slurm.drain_policy import Position
from collector.slurm.drains import Drainer


def samples(drainer: Drainer) -> Iterator[Sample]:
    reachable, decision = drainer.reachable, drainer.decision
    if reachable is None:
        return
    yield Sample("rackproof_slurm_up", "Whether the latest check of drains in Slurm succeeded.", reachable)
    yield Sample("rackproof_slurm_drain_limit", "How many nodes may be drained at once.", decision.limit)
    counts = Counter(decision.positions.values())
    for position in Position:
        description = "Nodes with a finding or a drain, by what has become of them in Slurm."
        yield Sample("rackproof_slurm_drains", description, counts[position], {"state": position.value})
    for node, position in decision.positions.items():
        description = "1 for what has become of the node in Slurm."
        yield Sample("rackproof_node_slurm_drain", description, 1, {"node": node, "state": position.value})
