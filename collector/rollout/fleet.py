"""The collector's side of a deploy: tokens, drains and revocations, none of which outlives it by mistake."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import grpc

from collector import ranges
from rackproof.join_token import JoinToken
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.fleet_pb2 import SetDrainedRequest
from rackproof.v1.fleet_pb2_grpc import FleetServiceStub
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

DRAIN_REASON = "collector deploy is at work on it"
"""Marks a drain as ours, also for the next deploy if this one is killed."""
_CALL_SECONDS = 60
_POLL_SECONDS = 0.25
_NEW_RUNS = 100
# A large fleet's whole history takes minutes to list. An older run still shows by its nodes' jobs.
_RECENT_RUNS = 1000
_UNFINISHED = (pb.RUN_STATE_QUEUED, pb.RUN_STATE_RUNNING)


@dataclass(frozen=True)
class Member:
    """A node that has a credential."""

    is_connected: bool
    version: str = ""
    drained_for: str = ""
    busy_with: str = ""
    """Such as `run 12`. A run that is between two jobs counts, since a drain does not stop its next."""


class Fleet:
    """Calls raise `grpc.RpcError`. Many hosts share each look at the fleet."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._operator, self._fleet = OperatorServiceStub(channel), FleetServiceStub(channel)
        self._tokens: set[str] = set()
        self.held: set[str] = set()
        """The nodes that are ours to resume."""
        self._looking = asyncio.Lock()
        self._members: Mapping[str, Member] = {}
        self._looked_at = self._next_look = -math.inf
        self._runs_to_list = _RECENT_RUNS

    def whereabouts(self) -> JoinToken:
        """The address and CA that agents are given, in a token that expires at once."""
        return self._create_token(1e-3)[1]

    async def members(self) -> Mapping[str, Member]:
        """As they were at some time after the call."""
        asked = time.monotonic()
        async with self._looking:
            if self._looked_at < asked:
                await asyncio.sleep(max(0, self._next_look - time.monotonic()))
                started = time.monotonic()
                self._members, self._looked_at = await asyncio.to_thread(self._look), started
                # Listing a large fleet is work for the collector, which has its agents to serve.
                self._next_look = started + max(_POLL_SECONDS, 4 * (time.monotonic() - started))
            return self._members

    async def hold(self, name: str) -> Member | None:
        """Keep new runs off the node. An operator's drain does that already, and is left as it is."""
        member = (await self.members()).get(name)
        if member and member.drained_for in ("", DRAIN_REASON):
            self.held.add(name)
            if not member.drained_for:
                await asyncio.to_thread(self._set_drained, [name], drained=True)
                return (await self.members()).get(name)
        return member

    async def release(self, name: str) -> None:
        """Like `withdraw_token`, it leaves to `tidy` what fails, so as not to hide how the host ended."""
        if name in self.held:
            with contextlib.suppress(grpc.RpcError):
                await asyncio.to_thread(self._resume, [name], await self.members())

    async def revoke(self, name: str) -> None:
        await asyncio.to_thread(self._revoke, pb.RevokeTokenRequest(node=name))

    async def issue_token(self, seconds: float) -> tuple[str, JoinToken]:
        def issue() -> tuple[str, JoinToken]:
            made = self._create_token(seconds)
            self._tokens.add(made[0])  # In the thread, which goes on if the caller is cancelled.
            return made

        return await asyncio.to_thread(issue)

    async def withdraw_token(self, token_id: str) -> None:
        with contextlib.suppress(grpc.RpcError):
            await asyncio.to_thread(self._withdraw, token_id)

    def tidy(self) -> None:
        """Undo what an interrupted deploy has left. Call it once the event loop has ended."""
        if self.held:
            self._resume(list(self.held), self._look())
        for token_id in list(self._tokens):
            self._withdraw(token_id)

    def _look(self) -> dict[str, Member]:
        # Runs first: one that is cancelled in between still shows in its nodes' states.
        runs = {name: f"run {run.id}" for run in self._unfinished() for name in ranges.expand(run.node_range)}
        return {
            node.name: Member(
                is_connected=node.state != pb.NODE_STATE_OFFLINE,
                version=node.version,
                drained_for=node.drained.reason,
                busy_with=runs.get(node.name, "a job" if node.state == pb.NODE_STATE_BUSY else ""),
            )
            for node in self._operator.ListNodes(pb.ListNodesRequest(), timeout=_CALL_SECONDS).nodes
        }

    def _unfinished(self) -> Iterator[pb.Run]:
        """Recent runs are listed once, and from then on only as far back as the oldest of these."""
        request = pb.ListRunsRequest(limit=self._runs_to_list)
        self._runs_to_list = _NEW_RUNS
        for position, run in enumerate(self._operator.ListRuns(request, timeout=_CALL_SECONDS).runs):
            if run.state in _UNFINISHED and run.node_range:
                self._runs_to_list = position + _NEW_RUNS
                yield run

    def _resume(self, names: list[str], members: Mapping[str, Member]) -> None:
        """Not those that an operator has drained since."""
        ours = [name for name in names if name not in members or members[name].drained_for == DRAIN_REASON]
        if ours:
            self._set_drained(ours, drained=False)
        self.held.difference_update(names)

    def _set_drained(self, names: Iterable[str], *, drained: bool) -> None:
        request = SetDrainedRequest(nodes=ranges.fold(names), drained=drained, reason=DRAIN_REASON)
        self._fleet.SetDrained(request, timeout=_CALL_SECONDS)

    def _create_token(self, seconds: float) -> tuple[str, JoinToken]:
        request = pb.CreateTokenRequest(role=pb.ROLE_JOIN, ttl_seconds=seconds, name="deploy")
        made = self._operator.CreateToken(request, timeout=_CALL_SECONDS)
        return made.token.id, JoinToken(made.address, made.ca_certificate, made.secret)

    def _withdraw(self, token_id: str) -> None:
        self._revoke(pb.RevokeTokenRequest(id=token_id))
        self._tokens.discard(token_id)

    def _revoke(self, request: pb.RevokeTokenRequest) -> None:
        try:
            self._operator.RevokeToken(request, timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:  # Expired, or revoked already.
                raise
