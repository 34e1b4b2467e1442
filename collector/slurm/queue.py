"""Our jobs in Slurm's queue: submitting, seeing and cancelling them.

An allocation is a batch job that sleeps. Unlike salloc's, it needs no process on the collector's host,
so it outlives a restart.
"""

import math
import string
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ClusterShell.RangeSet import RangeSet

from collector import ranges
from collector.plans.model import SlurmTerms
from collector.slurm.allocation import Ask
from collector.slurm.commands import Unreachable, slurm
from collector.slurm.survey import Survey

PREFIX = "rackproof-run"
# Our own longest wait should end first, since we can say more of why.
_DEADLINE_MARGIN_SECONDS = 600
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "TIMEOUT": "reached its time limit, which --slurm-time sets",
    "NODE_FAIL": "ended when Slurm lost one of its nodes",
    "BOOT_FAIL": "ended when one of its nodes did not boot",
    "DEADLINE": "could not start in time",
    "FAILED": "failed; see slurmd's log on its first node",
    "OUT_OF_MEMORY": "ran out of memory",
    "COMPLETED": "ended",
    "COMPLETING": "was ended by Slurm or an administrator",
}


class QueuedJob(NamedTuple):
    id: str
    state: str
    reason: str = ""
    nodes: tuple[str, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDINGS

    @property
    def is_running(self) -> bool:
        """A prolog may reset the GPUs, so the nodes are not ours until it is over."""
        return self.state == "RUNNING" and self.reason != "Prolog"

    @property
    def fate(self) -> str:
        return _ENDINGS.get(self.state, f"is now {self.state.lower()}")


async def our_jobs() -> dict[str, list[QueuedJob]]:
    """By name, including those that ended in the last few minutes."""
    output = await slurm("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%j|%i|%T|%N|%r")
    found = defaultdict(list)
    for line in output.splitlines():
        if line.startswith(PREFIX) and line.count("|") >= 4:
            name, job_id, state, nodes, reason = line.strip().split("|", 4)
            names = tuple(ranges.expand(nodes)) if nodes else ()
            found[name].append(QueuedJob(job_id, state, "" if reason == "None" else reason, names))
    return dict(found)


async def submit(name: str, ask: Ask, terms: SlurmTerms, time_limit: float, survey: Survey) -> str:
    """Returns the job's id."""
    options = [f"--job-name={name}", *_options(ask, terms, time_limit, survey)]
    # It ends by itself even where a site lets jobs run over their limit.
    output = await slurm("sbatch", *options, input=f"#!/bin/sh\nexec sleep {math.ceil(time_limit) + 300}\n")
    job_id = (output.split() or [""])[-1].partition(";")[0]
    if not job_id.isdecimal():
        raise Unreachable(f"sbatch named no job: {output.strip()[:200]!r}")
    return job_id


async def rehearse(ask: Ask, terms: SlurmTerms, time_limit: float, survey: Survey) -> None:
    """Raises `Refused` as `submit` would, and submits nothing."""
    await slurm("sbatch", "--test-only", *_options(ask, terms, time_limit, survey), input="#!/bin/sh\n:\n")


async def cancel(job_ids: Iterable[str]) -> None:
    await slurm("scancel", "--quiet", *job_ids)


def _options(ask: Ask, terms: SlurmTerms, time_limit: float, survey: Survey) -> list[str]:
    minutes = math.ceil(time_limit / 60)
    patience = math.ceil(((terms.wait or 0) + _DEADLINE_MARGIN_SECONDS) / 60)
    # Before 23.02, Slurm can be asked for any few of some nodes only by excluding all others.
    others = survey.states.keys() - {*ask.nodes, *ask.pool} if ask.pool else ()
    chosen = {
        "partition": terms.partition,
        "account": terms.account,
        "qos": terms.qos,
        "reservation": terms.reservation,
        "nodelist": _host_list(ask.nodes),
        "exclude": _host_list(others),
    }
    return [
        *("--parsable", "--exclusive", "--no-requeue", "--chdir=/", "--output=/dev/null"),
        "--export=NIL",  # NONE would have slurmd log in as the collector's user, who has no shell.
        f"--nodes={ask.least}-{ask.most}",
        f"--time={minutes}",
        f"--deadline=now+{patience + minutes}minutes",
        *(f"--{option}={value}" for option, value in chosen.items() if value),
    ]


def _host_list(names: Iterable[str]) -> str:
    """Linux takes no argument over 128 KiB, which a large cluster's names exceed if they are spelt out.

    Only a number at the end of a name is folded, since older versions cannot read a range with a suffix.
    """
    numbers: dict[tuple[str, int], list[str]] = defaultdict(list)
    for name in sorted(names):
        stem = name.rstrip(string.digits)
        numbers[stem, len(name)].append(name.removeprefix(stem))
    return ",".join(
        f"{stem}[{RangeSet(found)}]" if len(found) > 1 else stem + found[0]
        for (stem, _), found in numbers.items()
    )
