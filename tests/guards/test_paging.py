"""Answers far above gRPC's 4 MiB, read by commands whose channel keeps that limit."""

import csv
import io
import json
import signal
import time

import grpc
import pytest
from typer.testing import CliRunner

from collector import paging, views
from collector.cli import answers, client, documents, imports
from collector.cli.main import app
from collector.cli.options import Failure
from collector.model import Ending, Job, Order, Run
from collector.plans.model import Plan, Step
from collector.store.database import open_database
from collector.store.knowledge import BaselineStore
from collector.verdicts.baselines import Baseline
from rackproof.causes import Cause
from rackproof.v1 import fleet_pb2, imports_pb2
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.common_pb2 import Measurement
from rackproof.v1.fleet_pb2_grpc import FleetServiceStub
from rackproof.v1.imports_pb2_grpc import ImportServiceStub
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from tests.guards.callers import WITH_DEFAULT_LIMIT, Line, Outbox, Puppet
from tests.lab.cluster import Cluster

# Long values rather than many, which cost less to make.
LONG = "x" * 1000
MEASUREMENTS, RUNS, NODES, BASELINES = 4500, 3, 24, 500


def logged(number, **fields):
    fields = {"verdict": pb.VERDICT_PASS, "source": f"{number}.log"} | fields
    return imports_pb2.LoggedJob(identity=f"{number:064x}", workload="nccl-tests", at=number, **fields)


def measured(count):
    labels = {"op": "all_reduce", "placement": LONG}
    return [
        Measurement(metric="latency", value=index, unit="seconds", labels=labels | {"size": str(index)})
        for index in range(1, count + 1)
    ]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("large")) as cluster:
        cluster.serve().kill("collector", signal.SIGTERM)  # A store belongs to the collector that made it.
        engine = open_database(cluster.folder if cluster.postgres else cluster.config.parent / "collector.db")
        with engine.begin() as connection:
            series = {"workload": "gemm", "runtime": "", "metric": "flops", "unit": "flop/s", "ranks": [1]}
            key = json.dumps(series | {"group_size": 1, "parameters": [], "labels": [["shape", LONG * 10]]})
            BaselineStore(connection).save((key, f"n{n}", Baseline(value=n)) for n in range(BASELINES))
        engine.dispose()
        cluster.line = Line(cluster.serve())
        with cluster.line.channel:
            for number in range(NODES):
                Puppet(cluster.line, f"n{number}").connect(fingerprint={"a": LONG * 200}).leave()
            imports.store(cluster.config, [logged(0, nodes=["n0"], measurements=measured(MEASUREMENTS))])
            failed = [logged(n, verdict=pb.VERDICT_FAIL, reasons=[LONG] * 450) for n in range(1, 12)]
            imports.store(cluster.config, failed[:10])
            imports.store(cluster.config, failed[10:])
            yield cluster
        assert "Traceback" not in cluster.log("collector")


@pytest.fixture
def command(large):
    def run(*arguments, expect=0):
        done = CliRunner().invoke(app, ["--config", str(large.config), *map(str, arguments)])
        assert done.exit_code == expect and not isinstance(done.exception, Failure), done.exception
        return done.stdout

    return run


@pytest.fixture
def default_limit(monkeypatch):
    monkeypatch.setattr(client, "options_for", lambda _: WITH_DEFAULT_LIMIT)


class AsReleased(grpc.UnaryStreamClientInterceptor):
    """Has the collector answer as one that does not know the paged calls."""

    def intercept_unary_stream(self, continuation, details, request):
        return continuation(details._replace(method=details.method.replace("/Stream", "/Unknown")), request)


def test_none_of_the_answers_would_fit_in_one_message(large):
    with client.open_channel(large.config) as channel:
        stub = OperatorServiceStub(channel)
        whole = [
            stub.GetRun(pb.GetRunRequest(id="1")),
            stub.ListRuns(pb.ListRunsRequest()),
            stub.ListNodes(pb.ListNodesRequest()),
            FleetServiceStub(channel).ListBaselines(fleet_pb2.ListBaselinesRequest()),
        ]

    assert min(answer.ByteSize() for answer in whole) > 4 * 2**20


@pytest.mark.parametrize(
    ("arguments", "taken", "expected"),
    [
        ("show 1 --wait", lambda run: [m["value"] for m in run["measurements"]], range(1, MEASUREMENTS + 1)),
        ("runs --limit 0", lambda runs: [int(run["id"]) for run in runs], range(RUNS, 0, -1)),
        ("nodes", lambda nodes: [int(node["name"][1:]) for node in nodes], range(NODES)),
        ("baseline show", lambda baselines: [each["value"] for each in baselines], range(BASELINES)),
    ],
    ids=["show", "runs", "nodes", "baselines"],
)
def test_pages_give_what_a_released_collector_gives_whole(command, monkeypatch, arguments, taken, expected):
    with monkeypatch.context() as patch:
        patch.setattr(client, "options_for", lambda _: WITH_DEFAULT_LIMIT)
        paged = command(*arguments.split(), "--json")
    dial = grpc.secure_channel
    monkeypatch.setattr(grpc, "secure_channel", lambda *how: grpc.intercept_channel(dial(*how), AsReleased()))

    assert taken(json.loads(paged)) == list(expected)
    assert command(*arguments.split(), "--json") == paged


def test_a_large_run_is_exported_and_reported(command, default_limit, tmp_path):
    assert len(list(csv.DictReader(io.StringIO(command("show", 1, "--csv"))))) == MEASUREMENTS
    command("report", 1, "--out", tmp_path)
    [document] = tmp_path.glob("*.json")
    assert len(json.loads(document.read_text())["measurements"]) == MEASUREMENTS


def test_the_jobs_and_reasons_of_a_run_are_paged_too(large, command, default_limit):
    watched = large.line.operator.WatchRun(pb.WatchRunRequest(id="2"), **large.line.as_operator)
    run = json.loads(command("show", 2, "--json", expect=1))

    assert [job.number for message in watched for job in message.jobs] == list(range(1, 11))
    assert (len(run["reasons"]), [len(job["reasons"]) for job in run["jobs"]]) == (4500, [450] * 10)


def test_an_import_that_is_broken_off_while_it_is_stored_leaves_all_or_nothing(large, command, default_limit):
    line, job = large.line, logged(99, measurements=measured(3000))
    requests = [imports_pb2.ImportRequest(job=job), imports_pb2.ImportRequest(complete=True), None]
    stub = ImportServiceStub(line.channel)
    broken = stub.Import.future(Outbox(*requests).messages(), **line.as_operator)
    time.sleep(0.05)  # Any moment will do.
    broken.cancel()

    run = stub.Import(Outbox(*requests).messages(), **line.as_operator).run

    assert run == str(RUNS + 1)
    assert len(json.loads(command("show", run, "--json"))["measurements"]) == 3000
    assert json.loads(command("compare", 1, run, "--json", expect=3))["verdict"] == "inconclusive"


def test_a_job_on_thousands_of_nodes_is_split_and_joined_again():
    nodes = tuple(f"n{number}" for number in range(4096))
    endings = dict.fromkeys(nodes, Ending(Cause.COMPLETED, recorded={"libraries": LONG * 2}))
    jobs = [Job("", number, Order(0, nodes), endings=endings if number % 2 else {}) for number in (1, 2, 3)]
    run = Run(1, Plan("wide", nodes, (Step("collective", {}),)), 0, jobs=jobs)

    pages = list(views.run_pages(run))

    assert max(page.ByteSize() for page in pages) < 2 * paging.PAGE_BYTES
    assert answers.joined(pages) == views.run(run)


@pytest.mark.parametrize("odd", [[], {}, 1e-7, 1e22, -0.0, 2**70, "é\n\U0001f600", "\udc80", float("nan")])
def test_json_is_printed_as_the_standard_library_would(capsys, odd):
    document = {"a": [odd, {"b": odd, "c": [None, True]}], "d": odd}

    documents.emit(document)

    assert capsys.readouterr().out == json.dumps(document, indent=2) + "\n"
