"""The command line's side of --slurm."""

import grpc

from collector import wording
from collector.cli.client import TIMEOUT
from collector.cli.options import Failure
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.fleet_pb2 import VerifyRequest
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

_OPTIONS = ("partition", "account", "qos", "reservation", "wait", "time")


def slurm_options(wanted: bool, *values: str | None) -> pb.SlurmOptions | None:
    """`values` are the options, in the order in which `SlurmOptions` has them."""
    given = {name: value for name, value in zip(_OPTIONS, values, strict=True) if value is not None}
    return pb.SlurmOptions(**given) if wanted or given else None


def insist_on_slurm(stub: OperatorServiceStub, request: pb.ScheduleRequest | VerifyRequest) -> None:
    """An older collector would skip the field that it does not know, and run beside the tenants."""
    if not request.HasField("slurm"):
        return
    try:
        features = list(stub.ListFeatures(pb.ListFeaturesRequest(), timeout=TIMEOUT).features)
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
            raise
        features = []
    if "slurm" not in features:
        raise Failure("the collector is too old for --slurm, so nothing was queued. Upgrade it.")


def described(terms: pb.SlurmTerms) -> str:
    parts = [f"{name} {getattr(terms, name)}" for name in _OPTIONS[:4] if getattr(terms, name)]
    if terms.time_limit_seconds:
        parts.append(f"for up to {wording.duration(terms.time_limit_seconds)}")
    return ", ".join([*parts, f"waiting up to {wording.duration(terms.wait_seconds)}"])


def status(run: pb.Run) -> list[str]:
    lines = [f"It is {run.slurm.waiting}."] if run.slurm.waiting else []
    granted = [each for each in run.slurm.allocations if each.node_range]
    if jobs := [f"{each.job_id} on {each.node_range} ({each.state})" for each in granted]:
        lines.append(f"Slurm {'job' if len(jobs) == 1 else 'jobs'}: {wording.listed(jobs)}")
    return lines
