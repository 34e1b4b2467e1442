"""Every run's lease, and the allocations that Slurm may still have, whether or not their runs have ended."""

import dataclasses
from collections.abc import Mapping

from collector.model import Run
from collector.scheduling.fleet import Node
from collector.scheduling.lease import Lease
from collector.slurm.allocation import Allocation
from collector.store.allocations import AllocationStore


class Leases:
    def __init__(self, fleet: Mapping[str, Node], store: AllocationStore) -> None:
        self._fleet, self._store = fleet, store
        self.of_run: dict[int, Lease] = {}
        self.in_slurm = {each.name: each for each in store.left_in_slurm()}

    def open(self, run: Run) -> None:
        if terms := run.plan.slurm:
            self.in_slurm |= {each.name: each for each in run.allocations if not each.gone}
            self.of_run[run.id] = Lease(run, terms, self._fleet, self.save)

    def close(self, run: Run, now: float) -> None:
        if lease := self.of_run.pop(run.id, None):
            lease.give_up(now)
            run.waiting = ""

    def save(self, allocation: Allocation) -> None:
        self.in_slurm[allocation.name] = allocation
        self._store.save(allocation)

    def forget(self, allocation: Allocation) -> None:
        # A thousand names for each of hundreds of batches would be most of the run's size in the store.
        allocation.gone, allocation.ask = True, dataclasses.replace(allocation.ask, pool=())
        self._store.save(allocation)
        del self.in_slurm[allocation.name]

    def unreleased(self, run_id: int) -> list[str]:
        """Slurm's ids."""
        return [
            each.job_id
            for each in self.in_slurm.values()
            if each.run_id == run_id and each.job_id and not each.is_cancelled
        ]

    def releasable(self, now: float) -> list[Allocation]:
        """Those that were given up, once no rank of ours can be left for a tenant to meet."""

        def lingers(node: Node | None) -> bool:
            return bool(node and not node.is_lost(now) and (node.stopped_at or not node.connected))

        return [
            each
            for each in self.in_slurm.values()
            if each.given_up_at is not None and not any(lingers(self._fleet.get(n)) for n in each.nodes)
        ]
