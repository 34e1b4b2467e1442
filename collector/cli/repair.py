"""Finding a fault, and seeing its repair through."""

import contextlib
import getpass
from pathlib import Path

import grpc

from collector import ranges, wording
from collector.cli import answers, documents, runs
from collector.cli.client import TIMEOUT, open_channel
from collector.cli.documents import emit
from collector.cli.explanation import print_baselines, print_explanation
from collector.cli.options import Exit, Failure
from collector.cli.slurm import insist_on_slurm
from collector.cli.terminal import note, show
from rackproof.v1 import fleet_pb2 as pb
from rackproof.v1.fleet_pb2_grpc import FleetServiceStub
from rackproof.v1.operator_pb2 import VERDICT_PASS, Run, SlurmOptions
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub


def diagnose(config: Path | None, request: pb.DiagnoseRequest, *, as_json: bool) -> Exit:
    with open_channel(config) as channel:
        insist_on_slurm(OperatorServiceStub(channel), request.schedule)
        run = _await(channel, FleetServiceStub(channel).Diagnose(request, timeout=TIMEOUT).run, whole=as_json)
    return runs.report(run, as_json=as_json)


def verify(
    config: Path | None, node: str, *, resume: bool, as_json: bool, slurm: SlurmOptions | None = None
) -> Exit:
    with open_channel(config) as channel:
        request = pb.VerifyRequest(node=node, resume=resume, slurm=slurm)
        insist_on_slurm(OperatorServiceStub(channel), request)
        run = _await(channel, FleetServiceStub(channel).Verify(request, timeout=TIMEOUT).run, whole=as_json)
    status = runs.report(run, as_json=as_json)
    if run.verdict == VERDICT_PASS:
        note(f"\n{node} has no open findings{', and is resumed' if resume else ''}.")
    return status


def _await(channel: grpc.Channel, run: Run, *, whole: bool) -> Run:
    note(f"Run {run.id} is queued on {run.node_range}.")
    return runs.await_run(OperatorServiceStub(channel), run, whole=whole)


def explain(config: Path | None, node: str, *, as_json: bool) -> None:
    with open_channel(config) as channel:
        answer = FleetServiceStub(channel).Explain(pb.ExplainRequest(node=node), timeout=TIMEOUT)
    if as_json:
        emit(documents.explanation(answer))
    else:
        print_explanation(answer)


def set_drained(config: Path | None, nodes: str, reason: str, *, drained: bool, as_json: bool) -> None:
    if not nodes:
        raise Failure("name the nodes, such as gpu007 or gpu[001-008]")
    request = pb.SetDrainedRequest(nodes=nodes, drained=drained, reason=reason, user=_user())
    with open_channel(config) as channel:
        names = FleetServiceStub(channel).SetDrained(request, timeout=TIMEOUT).nodes
    if as_json:
        emit({"nodes": list(names), "drained": drained})
    elif drained:
        show(f"Drained {ranges.fold(names)}. New runs leave out a drained node unless they name it.")
    else:
        show(f"Resumed {ranges.fold(names)}.")


def show_baselines(config: Path | None, nodes: str | None, workload: str | None, *, as_json: bool) -> None:
    wanted = pb.BaselineFilter(nodes=nodes, workload=workload)
    with open_channel(config) as channel:
        baselines = answers.baselines(FleetServiceStub(channel), wanted)
    if as_json:
        emit([documents.baseline(baseline) for baseline in baselines])
    elif baselines:
        print_baselines(baselines)
    else:
        show("No baselines yet: they are learnt from runs.")


def accept_baselines(
    config: Path | None, nodes: str | None, workload: str | None, reason: str, *, as_json: bool
) -> None:
    wanted = pb.BaselineFilter(nodes=nodes, workload=workload)
    with open_channel(config) as channel:
        request = pb.AcceptBaselinesRequest(filter=wanted, reason=reason, user=_user())
        baselines = FleetServiceStub(channel).AcceptBaselines(request, timeout=TIMEOUT).baselines
    if as_json:
        emit([documents.baseline(baseline) for baseline in baselines])
    elif baselines:
        show(f"Accepted {wording.count(len(baselines), 'baseline')}.", "")
        print_baselines(baselines)
    else:
        show("Nothing to accept: the latest results are at their baselines.")


def _user() -> str:
    with contextlib.suppress(OSError, KeyError):  # A container's user may have no name.
        return getpass.getuser()
    return ""
