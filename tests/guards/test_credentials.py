"""Every RPC and every page, against every kind of caller. A new RPC fails here until it has its roles."""

import importlib
import pkgutil
import re

import pytest
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

import rackproof.v1
from collector.web import server
from collector.web.access import PROXY_HOST
from rackproof.channel import bearer
from rackproof.v1 import agent_pb2, builds_pb2, imports_pb2
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.builds_pb2_grpc import BuildServiceStub
from rackproof.v1.common_pb2 import CAUSE_COMPLETED, Measurement
from rackproof.v1.imports_pb2_grpc import ImportServiceStub
from tests.guards.callers import PATIENCE, Line, Outbox, Puppet, outcome
from tests.lab.cluster import Cluster
from tests.web.client import fetch

ROLES = ("join", "agent", "viewer", "operator")
READERS = ("viewer", "operator")
RUN = {"workload": "scripted", "nodes": "n1"}
LOG = {"identity": "0" * 64, "workload": "ib", "source": "a", "verdict": pb.VERDICT_FAIL, "reasons": ["b"]}
# Who may make each call, and requests that would change or reveal something if they were let through.
RPCS = {
    "Enrol": (["join"], {"name": "stranger", "secret": "s" * 40}),
    "Connect": (["agent"], {"hello": {"labels": {"let": "in"}}}),
    "Upload": (["agent"], {"name": "logs/let-in"}),
    "Claim": (["agent"], {}),
    "Download": (["agent"], {}),
    "Deliver": (["agent"], {}),
    "CreateToken": (["operator"], {"role": pb.ROLE_OPERATOR}),
    "ListTokens": (["operator"], {}),
    "RevokeToken": (["operator"], {"node": "n1"}),
    "Schedule": (["operator"], RUN),
    "CancelRun": (["operator"], {"id": "1"}),
    "Diagnose": (["operator"], {"schedule": {"nodes": "n[1-2]"}}),
    "Verify": (["operator"], {"node": "n1"}),
    "SetDrained": (["operator"], {"nodes": "n1", "drained": True}),
    "AcceptBaselines": (["operator"], {}),
    "CreateSchedule": (["operator"], {"cron": "@yearly", "run": RUN}),
    "SetPaused": (["operator"], {"name": "kept", "paused": True}),
    "RemoveSchedule": (["operator"], {"name": "kept"}),
    "Import": (["operator"], {"job": LOG}, {"complete": True}),
    "Explain": (READERS, {"node": "n1"}),
    "StreamRun": (READERS, {"request": {"id": "1"}}),
    **dict.fromkeys(["GetRun", "WatchRun", "ReadFiles"], (READERS, {"id": "1"})),
    **dict.fromkeys(["ListNodes", "ListRuns", "ListBaselines", "ListSchedules"], (READERS, {})),
    **dict.fromkeys(["StreamNodes", "StreamRuns", "StreamBaselines"], (READERS, {})),
    **dict.fromkeys(["ListWorkloads", "ListFeatures"], (READERS, {})),
}
METHODS = [
    method
    for module in pkgutil.iter_modules(rackproof.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"rackproof.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("guarded")) as started:
        yield started.serve()
        assert "Traceback" not in started.log("collector")


@pytest.fixture(scope="module")
def line(cluster):
    opened = Line(cluster)
    with opened.channel:
        yield opened


@pytest.fixture(scope="module")
def nodes(cluster, line):
    """n1 and n2 have not connected, so run 1 waits for them and nothing changes by itself."""
    joined = {name: Puppet(line, name) for name in ("n1", "n2")}
    cluster.schedule("scripted", "--nodes", "n1", "--cron", "@yearly", "--name", "kept")
    line.operator.Schedule(pb.ScheduleRequest(**RUN), **line.as_operator)
    line.operator.CancelRun(pb.CancelRunRequest(id="1"), **line.as_operator)
    return joined


@pytest.fixture(scope="module")
def in_force(line, nodes):
    return {role: nodes["n2"].secret if role == "agent" else line.token(role).secret for role in ROLES}


@pytest.fixture(scope="module")
def refused(line):
    """Each header, with a word that its refusal must have."""
    found = {None: "credential", "Bearer ": "not one of", "Bearer guess": "not one of"}
    for role in ("join", *READERS):
        found[f"Bearer {line.token(role, ttl=1e-6).secret}"] = "has expired"
        revoked = line.token(role)
        line.revoke(id=revoked.token.id)
        found[f"Bearer {revoked.secret}"] = "was revoked"
    found[f"Bearer {Puppet(line, 'gone').secret}"] = "was revoked"
    line.revoke(node="gone")
    return found


def attempt(line, method, header, requests):
    kind = "_".join(
        "stream" if each else "unary" for each in (method.client_streaming, method.server_streaming)
    )
    call = getattr(line.channel, kind)(f"/{method.containing_service.full_name}/{method.name}")
    sent = [GetMessageClass(method.input_type)(**fields).SerializeToString() for fields in requests]
    metadata = [("authorization", header)] if header else []
    return outcome(
        lambda: call(iter(sent) if method.client_streaming else sent[0], metadata=metadata, timeout=PATIENCE)
    )


def everything(cluster):
    commands = ("nodes", "runs", "token list", "schedules list", "baseline show")
    files = sorted(cluster.config.parent.glob("files/**/*"))
    return [cluster.json(*command.split()) for command in commands], files


def test_every_rpc_has_its_roles_here():
    assert sorted(method.name for method in METHODS) == sorted(RPCS)


def test_every_rpc_refuses_all_other_callers_and_nothing_changes(cluster, line, in_force, refused):
    before = everything(cluster)

    for method in METHODS:
        roles, *requests = RPCS[method.name]
        for header, why in refused.items():
            status, details = attempt(line, method, header, requests)
            assert (status, why in details) == (StatusCode.UNAUTHENTICATED, True), (method.name, details)
        for role in set(ROLES).difference(roles):
            status, details = attempt(line, method, f"Bearer {in_force[role]}", requests)
            assert status is StatusCode.PERMISSION_DENIED, (method.name, role, details)
            assert f"needs the role {' or '.join(roles)}" in details

    assert everything(cluster) == before


def test_a_viewer_may_make_every_call_that_only_reads(line, in_force):
    for method in METHODS:
        roles, *requests = RPCS[method.name]
        if "viewer" in roles:
            assert attempt(line, method, f"Bearer {in_force['viewer']}", requests) == (StatusCode.OK, "")


def test_every_page_needs_a_reader_and_takes_no_change(cluster, in_force, refused, monkeypatch):
    monkeypatch.setattr(server, "Exporter", lambda _core: None)
    router = server._Site(None, "localhost", is_wide=True).application().router
    paths = {re.sub(r"\{\w+}", "1", each.canonical.replace("{node}", "n1")) for each in router.resources()}
    assert {route.method for route in router.routes()} == {"GET", "HEAD"}
    assert {"/", "/metrics", "/runs/1/jobs/1"} < paths

    def status(path, header, method="GET"):
        headers = {"Host": PROXY_HOST} | ({"Authorization": header} if header else {})
        return fetch(cluster.http, path, headers, method).status

    strangers = [*refused, *(f"Bearer {in_force[role]}" for role in ("join", "agent"))]
    for path in (path for path in paths if not path.startswith("/static/")):
        assert {status(path, each, method) for each in strangers for method in ("GET", "HEAD")} == {401}, path
        assert {status(path, f"Bearer {in_force[role]}") for role in READERS} <= {200, 302, 404}, path
        assert status(path, f"Bearer {in_force['operator']}", "POST") == 405, path


def start(line, *names):
    """A run of one job on new nodes, which has started."""
    puppets = [Puppet(line, name).connect() for name in names]
    request = pb.ScheduleRequest(workload="scripted", nodes=",".join(names))
    run = line.operator.Schedule(request, **line.as_operator).run
    for puppet in puppets:
        puppet.offer(puppet.hear("prepare").job)
    return run, puppets[0].hear("start").job, puppets


def upload(puppet, job, name):
    request = agent_pb2.UploadRequest(job=job, name=name, data=b"x")
    return outcome(lambda: puppet.stub.Upload(request, **puppet.as_itself))[0]


def test_a_node_reports_and_uploads_only_for_itself(cluster, line, nodes):
    run, job, (first, second) = start(line, "a1", "a2")
    outsider = Puppet(line, "outsider").connect()
    before = cluster.show({"id": run.id})

    def measure(puppet, *names, of=job):
        puppet.record(of, measurement=Measurement(metric="index", value=1, unit="1", nodes=names))

    outsider.offer(job)
    outsider.say(samples=agent_pb2.Samples(job=job, activity="meddling"))
    outsider.record(job, ending=agent_pb2.Ending(message="a1 is broken", files={"logs/a": 1}))
    for puppet, *names in [
        (outsider, "a1"),
        (outsider, "outsider"),
        (first, "a2"),
        (first, "a1", "n1"),
        (first,),
    ]:
        measure(puppet, *names)
    stale = agent_pb2.JobKey(id=job.id, attempt=job.attempt + 1)
    measure(first, "a1", of=stale)
    for puppet, key in [(outsider, job), (first, stale), (first, agent_pb2.JobKey(id="../..", attempt=1))]:
        assert upload(puppet, key, "logs/a") is StatusCode.NOT_FOUND
    claim = builds_pb2.ClaimRequest(need=builds_pb2.Need(job=job))
    assert outcome(lambda: BuildServiceStub(line.channel).Claim(claim, **outsider.as_itself))[0] is (
        StatusCode.NOT_FOUND
    )
    assert cluster.show({"id": run.id}) == before

    outside = ["", "a", "logs", "logs/", "logs//a", "logs/./a", "logs/a\0", "logs/a\n", "logs/" + "a" * 256]
    outside += ["../a2/logs/a", "logs/../../a2/logs/a", f"{cluster.folder}/escaped", "artifacts/.."]
    assert {upload(first, job, name) for name in outside} == {StatusCode.INVALID_ARGUMENT}
    assert upload(first, job, "artifacts/own") is StatusCode.OK
    measure(first, "a1", "a2")
    declared = dict.fromkeys([*outside, "artifacts/../../../../../ca.pem", "artifacts/own"], 1)
    first.record(job, ending=agent_pb2.Ending(cause=CAUSE_COMPLETED, files=declared))
    second.record(job, ending=agent_pb2.Ending(cause=CAUSE_COMPLETED))

    assert [m["nodes"] for m in cluster.show({"id": run.id})["measurements"]] == [["a1", "a2"]]
    cluster.cli("artifacts", run.id, "--out", "fetched", expect=0)
    for folder in (cluster.folder / "fetched", cluster.config.parent / "files"):
        assert [path.name for path in folder.rglob("*") if path.is_file()] == ["own"]
    assert not (cluster.folder / "escaped").exists()


@pytest.mark.parametrize("end", ["was revoked", "has expired"])
def test_an_idle_stream_ends_with_its_token(cluster, line, nodes, end):
    run, job, (first, _) = start(line, *(f"{end[0]}{number}" for number in (1, 2)))
    first.record(job, ending=agent_pb2.Ending(cause=CAUSE_COMPLETED, files={"logs/never-sent": 1}))
    runs = len(cluster.json("runs"))
    made = line.token("operator", ttl=1 if end == "has expired" else None)
    as_it = {"metadata": bearer(made.secret), "timeout": PATIENCE}
    outbox = Outbox(imports_pb2.ImportRequest(job=LOG))
    importing = ImportServiceStub(line.channel).Import.future(outbox.messages(), **as_it)
    reading = line.operator.ReadFiles(pb.ReadFilesRequest(id=run.id), **as_it)
    watching = line.operator.WatchRun(pb.WatchRunRequest(id=run.id), **as_it)
    if end == "was revoked":
        next(watching)
        line.revoke(id=made.token.id)

    for call in (importing.result, lambda: reading, lambda: watching):
        status, details = outcome(call)
        assert (status, end in details) == (StatusCode.UNAUTHENTICATED, True), details
    outbox.put(None)
    assert len(cluster.json("runs")) == runs


def test_a_nodes_streams_end_when_it_is_revoked(line, nodes):
    puppet, outbox = Puppet(line, "leaving").connect(), Outbox()
    delivering = BuildServiceStub(line.channel).Deliver.future(outbox.messages(), **puppet.as_itself)
    puppet.record(agent_pb2.JobKey())

    line.revoke(node="leaving")

    for call in (lambda: puppet.stream, delivering.result):
        assert outcome(call) == (StatusCode.UNAUTHENTICATED, "the credential was revoked.")
    outbox.put(None)
