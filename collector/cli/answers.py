"""Asking for what may be too large for one message. A collector that cannot page it answers whole."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import grpc

from collector import paging
from collector.cli.client import TIMEOUT
from rackproof.v1 import fleet_pb2
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.fleet_pb2_grpc import FleetServiceStub
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

T = TypeVar("T")

# For all pages together. A collector that has frozen is noticed sooner, by its unanswered pings.
_SECONDS = 5 * TIMEOUT


def run(stub: OperatorServiceStub, request: pb.GetRunRequest, *, wait_for_ready: bool = False) -> pb.Run:
    def paged() -> pb.Run:
        pages = stub.StreamRun(
            pb.StreamRunRequest(request=request),
            timeout=TIMEOUT if request.headlines_only else _SECONDS,
            wait_for_ready=wait_for_ready,
        )
        return joined(page.run for page in pages)

    return _either(paged, lambda: stub.GetRun(request, timeout=TIMEOUT).run)


def joined(pages: Iterable[pb.Run]) -> pb.Run:
    whole = pb.Run()
    for page in pages:
        whole.MergeFrom(page)
    jobs = list(paging.rejoined(whole.jobs, "number"))
    whole.ClearField("jobs")
    whole.jobs.extend(jobs)
    return whole


def runs(stub: OperatorServiceStub, limit: int) -> list[pb.Run]:
    pages = stub.StreamRuns(pb.StreamRunsRequest(limit=limit), timeout=_SECONDS)
    return _either(
        lambda: list(paging.rejoined((each for page in pages for each in page.runs), "id")),
        lambda: list(stub.ListRuns(pb.ListRunsRequest(limit=limit), timeout=TIMEOUT).runs),
    )


def nodes(stub: OperatorServiceStub, *, brief: bool = False) -> list[pb.Node]:
    pages = stub.StreamNodes(pb.StreamNodesRequest(brief=brief), timeout=TIMEOUT)
    return _either(
        lambda: [each for page in pages for each in page.nodes],
        lambda: list(stub.ListNodes(pb.ListNodesRequest(), timeout=TIMEOUT).nodes),
    )


def baselines(stub: FleetServiceStub, wanted: fleet_pb2.BaselineFilter) -> list[fleet_pb2.Baseline]:
    pages = stub.StreamBaselines(fleet_pb2.StreamBaselinesRequest(filter=wanted), timeout=_SECONDS)
    request = fleet_pb2.ListBaselinesRequest(filter=wanted)
    return _either(
        lambda: [each for page in pages for each in page.baselines],
        lambda: list(stub.ListBaselines(request, timeout=TIMEOUT).baselines),
    )


def _either(paged: Callable[[], T], whole: Callable[[], T]) -> T:
    try:
        return paged()
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
            raise
    return whole()
