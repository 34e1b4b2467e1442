"""What an import must satisfy. A dry run is held to the same."""

import math
import re
from collections.abc import Sequence

from rackproof.names import check_node_name
from rackproof.v1.imports_pb2 import LoggedJob
from rackproof.v1.operator_pb2 import VERDICT_FAIL, VERDICT_INCONCLUSIVE, VERDICT_PASS

CLOCK_SLACK_SECONDS = 300
MOST_BYTES = 64 * 2**20
# They enter the store in one transaction, which all other changes wait for.
_MOST_JOBS, _MOST_MEASUREMENTS = 5000, 100_000
# Each measurement lists its nodes.
_MOST_MENTIONS = 2_000_000


def check(jobs: Sequence[LoggedJob], now: float) -> None:
    """Raises ValueError."""
    if not jobs:
        raise ValueError("there is nothing to import")
    sizes = {
        "runs of a tool": (len(jobs), _MOST_JOBS),
        "measurements": (sum(len(job.measurements) for job in jobs), _MOST_MEASUREMENTS),
        "measurements times nodes": (
            sum((len(j.measurements) + 10) * len(j.nodes) for j in jobs),
            _MOST_MENTIONS,
        ),
    }
    for what, (size, most) in sizes.items():
        if size > most:
            raise ValueError(f"one import holds at most {most:,} {what}, not {size:,}. Import it in parts.")
    for job in jobs:
        try:
            _check_job(job, now)
        except ValueError as error:
            raise ValueError(f"{job.source[:200]}: {error}") from None


def _check_job(job: LoggedJob, now: float) -> None:
    if not re.fullmatch("[0-9a-f]{64}", job.identity) or not job.workload or not job.source:
        raise ValueError("its identity, workload or source is missing")
    if len(set(map(check_node_name, job.nodes))) < len(job.nodes):
        raise ValueError("it names a node twice")
    if not 0 <= job.at <= now + CLOCK_SLACK_SECONDS:
        raise ValueError("its time is in the future or before 1970. Check --at, its zone, and the clocks.")
    if not all(math.isfinite(m.value) for m in job.measurements):
        raise ValueError("a measurement is not a finite number")
    if job.verdict not in (VERDICT_PASS, VERDICT_FAIL, VERDICT_INCONCLUSIVE):
        raise ValueError("its verdict must be pass, fail or inconclusive")
    if not (job.measurements if job.verdict == VERDICT_PASS else job.reasons):
        raise ValueError("a pass needs a measurement, and any other verdict a reason")
