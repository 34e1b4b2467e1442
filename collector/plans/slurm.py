"""The --slurm options."""

from collector.plans.document import PlanError
from collector.plans.model import SlurmTerms
from rackproof.v1.fleet_pb2 import VerifyRequest
from rackproof.v1.operator_pb2 import ScheduleRequest
from workloads.units import parse_duration

_LONGEST_NAME = 200
_LONGEST_SECONDS = 365 * 86400


def read_terms(request: ScheduleRequest | VerifyRequest) -> SlurmTerms | None:
    """Only what the request says, without the site's defaults. Raises `PlanError`."""
    if not request.HasField("slurm"):
        return None
    options = request.slurm
    return SlurmTerms(
        partition=_name("partition", options.partition),
        account=_name("account", options.account),
        qos=_name("qos", options.qos),
        reservation=_name("reservation", options.reservation),
        wait=_seconds("wait", options.wait) if options.HasField("wait") else None,
        time_limit=_seconds("time", options.time) if options.HasField("time") else None,
    )


def _name(option: str, text: str) -> str:
    name = text.strip()
    if not name.isprintable() or len(name) > _LONGEST_NAME:
        raise PlanError(f"--slurm-{option}: {name[:50]!r} is not a name")
    return name


def _seconds(option: str, text: str) -> float:
    # Slurm would read a bare number as minutes, and a plan as seconds.
    if ":" in text or not text.rstrip()[-1:].isalpha():
        raise PlanError(f"--slurm-{option}: write {text[:50]!r} with a unit, as in 90s, 30m or 2h")
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise PlanError(f"--slurm-{option}: {error}") from None
    if seconds > _LONGEST_SECONDS:
        raise PlanError(f"--slurm-{option}: {text[:50]!r} is more than a year")
    return seconds
