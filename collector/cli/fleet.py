"""Listing nodes and workloads, and managing who may join."""

import time
from collections import Counter, defaultdict
from pathlib import Path

from collector import ranges, wording
from collector.cli import answers, documents
from collector.cli.client import TIMEOUT, NotConfigured, connect
from collector.cli.documents import emit, word
from collector.cli.options import Failure
from collector.cli.terminal import Row, note, show, styled, table, when
from collector.client_config import ClientConfig
from rackproof.join_token import JoinToken
from rackproof.v1 import operator_pb2 as pb
from workloads.units import parse_duration

# In a larger fleet, nodes that would have equal rows share one.
_MOST_ROWS = 32


def nodes(config: Path | None, *, as_json: bool) -> None:
    with connect(config) as stub:
        fleet = answers.nodes(stub, brief=not as_json)
    if as_json:
        emit([documents.node(node) for node in fleet])
        return
    if not fleet:
        show("No node has joined. Pass a token from `collector token create` to an agent's --join.")
        return
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in fleet:
        away = node.state == pb.NODE_STATE_OFFLINE and node.HasField("last_seen")
        key = (
            node.name if len(fleet) <= _MOST_ROWS else "",
            word(node, "state"),
            f"{wording.duration(max(0, time.time() - node.last_seen))} ago" if away else "",
            *(_devices(node, kind) for kind in ("gpu", "nic", "cpu")),
            " ".join(f"{key}={value}" for key, value in sorted(node.labels.items())),
        )
        alike[key].append(node.name)
    rows: list[Row] = [[ranges.fold(names), styled(key[1]), *key[2:]] for key, names in alike.items()]
    show(table(["NODE", "STATE", "LAST SEEN", "GPUS", "RDMA PORTS", "CPU", "LABELS"], rows))


def _devices(node: pb.Node, kind: str) -> str:
    models = Counter({each.model: each.count for each in node.device_counts if each.kind == kind})
    models.update(
        device.model for device in node.inventory if device.kind == kind
    )  # From an older collector.
    return ", ".join(model if kind == "cpu" else f"{count} × {model}" for model, count in models.items())


def workloads(config: Path | None, *, as_json: bool) -> None:
    try:
        with connect(config) as stub:
            listed = list(stub.ListWorkloads(pb.ListWorkloadsRequest(), timeout=TIMEOUT).workloads)
    except NotConfigured:
        from collector import views
        from workloads.catalogue import catalogue

        listed = [views.workload(workload) for workload in catalogue().values()]
    if as_json:
        emit([documents.workload(workload) for workload in listed])
        return
    for workload in listed:
        parameters = [[f"  {p.name}", p.default, p.description] for p in workload.parameters]
        metrics = [[f"  {m.name}", m.unit, m.better, m.description] for m in workload.metrics]
        show(
            *([""] if workload is not listed[0] else []),
            f"{workload.name}: {workload.summary}",
            table(["  PARAMETER", "DEFAULT", "MEANING"], parameters),
            table(["  METRIC", "UNIT", "BETTER", "MEANING"], metrics),
        )


def create_token(config: Path | None, role: str, ttl: str | None, name: str, *, as_json: bool) -> None:
    try:
        seconds = None if ttl is None else parse_duration(ttl)
    except ValueError as error:
        raise Failure(f"--ttl: {error}") from None
    request = pb.CreateTokenRequest(
        role=pb.Role.Value(f"ROLE_{role.upper()}"), ttl_seconds=seconds, name=name
    )
    with connect(config) as stub:
        made = stub.CreateToken(request, timeout=TIMEOUT)
    if made.token.role == pb.ROLE_JOIN:
        text = JoinToken(made.address, made.ca_certificate, made.secret).encode()
    else:
        text = ClientConfig(made.address, made.secret, made.ca_certificate).to_yaml().rstrip()
    if as_json:
        emit(documents.token(made.token) | {"token": text})
        return
    print(text)
    if made.token.role != pb.ROLE_JOIN:
        note("Save that to a file that only its user can read, and name the file with --config.")


def list_tokens(config: Path | None, *, as_json: bool) -> None:
    with connect(config) as stub:
        tokens = stub.ListTokens(pb.ListTokensRequest(), timeout=TIMEOUT).tokens
    if as_json:
        emit([documents.token(token) for token in tokens])
        return
    rows = [
        [t.id, word(t, "role"), t.name, when(t.created_at), when(t.expires_at) if t.expires_at else "never"]
        for t in tokens
    ]
    show(table(["ID", "ROLE", "NAME", "CREATED", "EXPIRES"], rows))


def revoke(config: Path | None, token_id: str | None, node: str | None) -> None:
    if (token_id is None) == (node is None):
        raise Failure("give either a token's ID or --node NAME")
    request = pb.RevokeTokenRequest(id=token_id or "") if node is None else pb.RevokeTokenRequest(node=node)
    with connect(config) as stub:
        stub.RevokeToken(request, timeout=TIMEOUT)
    show(f"Revoked {token_id}." if node is None else f"Revoked the credential of {node}. Its name is free.")
