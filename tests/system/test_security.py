"""Joining, roles and revocation."""

import json
import shutil
import signal
import stat
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from collector.client_config import ClientConfig
from rackproof.channel import CLIENT_OPTIONS, bearer, trusting
from rackproof.join_token import JoinToken
from rackproof.v1 import agent_pb2, agent_pb2_grpc, fleet_pb2, fleet_pb2_grpc, operator_pb2, operator_pb2_grpc
from tests.lab.cluster import BIN, Cluster, wait_for


@pytest.fixture
def channel(fleet):
    config = ClientConfig.read(fleet.config)
    with grpc.secure_channel(config.address, trusting(config.ca_certificate), CLIENT_OPTIONS) as opened:
        yield opened


def status_of(call, request, secret):
    with pytest.raises(grpc.RpcError) as raised:
        list(call(request, metadata=bearer(secret)))  # A stream fails only when it is read.
    return raised.value.code()


def agent_secret(cluster, name):
    return json.loads((cluster.folder / name / "credential.json").read_text())["secret"]


def test_the_standard_health_service_answers_without_a_credential(channel):
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())

    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_every_operator_call_refuses_strangers_agents_and_join_tokens(fleet, channel):
    join = JoinToken.decode(fleet.token()).secret
    calls = [
        (getattr(stub(channel), method.name), getattr(messages, method.input_type.name)())
        for messages, stub in [
            (operator_pb2, operator_pb2_grpc.OperatorServiceStub),
            (fleet_pb2, fleet_pb2_grpc.FleetServiceStub),
        ]
        for service in messages.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]
    for call, request in calls:
        assert status_of(call, request, "wrong") == grpc.StatusCode.UNAUTHENTICATED
        assert status_of(call, request, join) == grpc.StatusCode.PERMISSION_DENIED
        assert status_of(call, request, agent_secret(fleet, "n1")) == grpc.StatusCode.PERMISSION_DENIED


def test_a_viewer_can_look_and_not_act_until_revoked(fleet, tmp_path):
    viewer = tmp_path / "viewer.yaml"
    made = fleet.json("token", "create", "--role", "viewer")
    viewer.write_text(made["token"])
    run = fleet.run("scripted", "--nodes", "n1")

    fleet.cli("--config", viewer, "show", run["id"], expect=0)
    for command in (
        ["schedule", "scripted"],
        ["cancel", run["id"]],
        ["token", "create"],
        ["token", "list"],
        ["diagnose"],
        ["verify", "n1"],
        ["drain", "n1"],
        ["baseline", "accept"],
    ):
        assert "needs the role operator" in fleet.cli(*command, "--config", viewer, expect=4).stderr
    assert made["id"] in fleet.cli("token", "list").stdout
    fleet.cli("token", "revoke", made["id"], expect=0)
    assert "revoked" in fleet.cli("nodes", "--config", viewer, expect=4).stderr


def test_a_node_uploads_only_to_its_own_jobs_and_only_inside_them(fleet, channel):
    before = set((fleet.config.parent / "files").glob("*/*"))
    fleet.cli("logs", fleet.run("scripted", "--nodes", "n1")["id"])
    [folder] = set((fleet.config.parent / "files").glob("*/*")) - before
    job = agent_pb2.JobKey(id=folder.name.partition("-")[0], attempt=1)
    upload = agent_pb2_grpc.AgentServiceStub(channel).Upload

    request = agent_pb2.UploadRequest(job=job, name="logs/rank-0.log", data=b"x")
    assert status_of(upload, request, agent_secret(fleet, "n2")) == grpc.StatusCode.NOT_FOUND
    request.name = "logs/../../n2/logs/rank-0.log"
    assert status_of(upload, request, agent_secret(fleet, "n1")) == grpc.StatusCode.INVALID_ARGUMENT


def test_secrets_are_private_on_disk_and_only_hashed_in_the_store(fleet):
    state = fleet.config.parent
    for path in (fleet.config, state / "ca.pem", *state.glob("*.db"), fleet.folder / "n1/credential.json"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    stored = fleet.stored()
    assert b"operator" in stored
    assert agent_secret(fleet, "n1").encode() not in stored
    assert ClientConfig.read(fleet.config).secret.encode() not in stored


def test_a_token_is_needed_once_and_restarts_keep_every_credential(cluster):
    cluster.join("n1").kill("n1", signal.SIGTERM)
    operator = cluster.config.read_text()
    assert cluster.kill("collector", signal.SIGTERM) == 0

    cluster.start_agent("n1", environment={"https_proxy": "http://127.0.0.1:9"})
    cluster.await_log("n1", "retrying")
    cluster.serve().await_states(n1="ready")

    assert cluster.config.read_text() == operator
    assert "Traceback" not in cluster.log("collector") + cluster.log("n1")


def test_an_expired_cut_or_missing_token_is_refused_with_its_cause(cluster):
    for options, status, message in [
        (["--join", cluster.token("--ttl", "1ms")], 4, "has expired"),
        (["--join", cluster.token()[:-9]], 2, "damaged or cut short"),
        ([], 2, "has not joined"),
    ]:
        state = f"state-{len(message)}"
        assert cluster.start_agent("n1", *options, state=state).wait(60) == status
        assert message in cluster.log(state)
    assert cluster.states() == {}


def test_a_name_is_taken_until_its_credential_is_revoked(cluster):
    token = cluster.token()
    first = cluster.start_agent("n1", "--join", token)
    cluster.await_states(n1="ready")

    assert cluster.start_agent("n1", "--join", token, state="reimaged").wait(60) == 4
    assert "the name n1 is taken" in cluster.log("reimaged")

    cluster.cli("token", "revoke", "--node", "n1", expect=0)
    assert first.wait(60) == 4
    assert cluster.start_agent("n1", "--join", token).wait(60) == 4, "the old token undid the revocation"
    cluster.start_agent("n1", "--join", token, state="reimaged")
    cluster.await_states(n1="ready")


def test_a_revoked_node_joins_again_with_a_new_token(cluster):
    cluster.join("n1").cli("token", "revoke", "--node", "n1", expect=0)
    assert cluster.processes["n1"].wait(60) == 4

    assert cluster.join("n1").states() == {"n1": "ready"}


def test_a_copied_credential_cannot_take_over_a_live_stream(cluster):
    cluster.join("n1")
    (cluster.folder / "clone").mkdir()
    shutil.copy(cluster.folder / "n1/credential.json", cluster.folder / "clone")

    cluster.start_agent("n1", state="clone")

    cluster.await_log("clone", "another agent is connected as n1")
    assert "disconnected" not in cluster.log("collector")


def test_an_agent_trusts_only_the_collector_in_its_token(cluster, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("other")) as other:
        cluster.start_agent("n1", "--join", cluster.token(), "--collector", other.serve().address)

        wait_for(lambda: "handshake" in cluster.log("n1").lower(), "failed handshake")
        assert other.states() == {}


def test_a_second_collector_shares_neither_state_nor_port(fleet, tmp_path):
    def serve(state, listen, http):
        command = [BIN / "collector", "serve", "--state", state, "--listen", listen, "--http", http]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 2
        return done.stderr

    assert "another collector is using" in serve(fleet.config.parent, "127.0.0.1:0", "127.0.0.1:0")
    assert "Choose another --listen" in serve(tmp_path, fleet.address, "127.0.0.1:0")
    assert "Choose another --http" in serve(tmp_path, "127.0.0.1:0", fleet.http)
