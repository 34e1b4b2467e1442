"""The order of a deploy: look at every host, change a canary, then change the rest."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import grpc

from collector import ranges, wording
from collector.rollout import plan
from collector.rollout.facts import Facts, Problem
from collector.rollout.fleet import DRAIN_REASON, Fleet, Member
from collector.rollout.machine import BadChange, Machine
from collector.rollout.outcome import Outcome, State
from collector.rollout.plan import Plan, Wish
from collector.rollout.releases import Releases
from rackproof.join_token import JoinToken

# Packages are installed between the making of a token and its use.
_TOKEN_SECONDS = 15 * 60


@dataclass(frozen=True)
class Pace:
    at_once: int
    job_wait: float
    start_wait: float
    canaries: Collection[str] = ()
    dry_run: bool = False


@dataclass(frozen=True)
class _Host:
    machine: Machine
    outcome: Outcome
    facts: Facts

    @property
    def name(self) -> str:
        return self.outcome.node


class Rollout:
    def __init__(
        self, machines: Sequence[Machine], fleet: Fleet | None, pace: Pace, tell: Callable[[str], None]
    ) -> None:
        """Only `uninstall` can do without the fleet."""
        self._machines, self._optional_fleet, self._pace, self._tell = machines, fleet, pace, tell
        self._slots = asyncio.Semaphore(pace.at_once)
        self.outcomes = {machine.name: Outcome(machine.name) for machine in machines}
        """Filled in as it goes, so that an interrupted deploy has them too."""

    @property
    def _fleet(self) -> Fleet:
        assert self._optional_fleet
        return self._optional_fleet

    async def deploy(self, wish: Wish, releases: Releases, ours: JoinToken) -> None:
        async def examine(machine: Machine) -> Facts:
            assumed = wish.collector or ours.address
            facts = await machine.survey(wish, assumed)
            if (address := plan.collector_address(wish, facts, ours)) != assumed:
                facts = await machine.survey(wish, address)
            plan.check_host(wish, facts, address)
            return facts

        hosts = await self._survey(wish, examine)
        members = await self._fleet.members()
        due: list[tuple[_Host, Plan]] = []
        for host in hosts:
            self._resume_forgotten(host, members.get(host.name))
            with self._failing(host.outcome):
                release = await releases.for_node(host.facts)
                made = plan.make(wish, host.name, host.facts, members.get(host.name), release, ours)
                host.outcome.version, host.outcome.warnings = release.agent_version, list(made.warnings)
                if not made.steps:
                    host.outcome.end(State.READY)
                elif self._pace.dry_run:
                    host.outcome.steps = made.steps
                    host.outcome.end(State.PLANNED)
                else:
                    due.append((host, made))
        if due:
            await self._roll_out(due)

    async def uninstall(self, wish: Wish) -> None:
        hosts = await self._survey(wish, lambda machine: machine.survey(wish))
        members = await self._fleet.members() if self._optional_fleet else {}
        await asyncio.gather(*(self._remove(host, members.get(host.name)) for host in hosts))

    async def revoke(self) -> None:
        """Needs no answer from the hosts. After `uninstall`, it takes those that that could not reach."""
        members = await self._fleet.members()
        for outcome in self.outcomes.values():
            if outcome.is_good:
                continue
            left, guesses = outcome.cause, (outcome.node, outcome.host, plan.named_after(outcome.host))
            with self._failing(outcome):
                name = next((guess for guess in guesses if guess in members), "")
                if not name:
                    raise Problem(left or "no node of that name has a credential. See `collector nodes`.")
                if not self._pace.dry_run:
                    await self._fleet.revoke(name)
                outcome.node, outcome.steps = name, ["revoke its credential"]
                outcome.warnings += [f"its agent is still installed: {left}"] if left else []
                outcome.end(State.PLANNED if self._pace.dry_run else State.REVOKED)

    async def _survey(self, wish: Wish, examine: Callable[[Machine], Awaitable[Facts]]) -> list[_Host]:
        async def one(machine: Machine) -> _Host | None:
            outcome = self.outcomes[machine.name]
            with self._failing(outcome):
                async with self._slots:
                    facts = await examine(machine)
                outcome.node = plan.node_name(wish, machine.name, facts)
                return _Host(machine, outcome, facts)
            return None

        self._tell(f"Checking {wording.count(len(self._machines), 'host')}.")
        hosts: list[_Host] = []
        machines: dict[str, str] = {}
        names: dict[str, str] = {}
        found = filter(None, await asyncio.gather(*map(one, self._machines)))
        # A name belongs to the host that is connected under it, or else to the first.
        for host in sorted(found, key=lambda host: not host.facts.is_connected):
            listed = host.machine.name
            with self._failing(host.outcome):
                if (other := machines.setdefault(host.facts.boot, listed)) != listed:
                    host.outcome.node = ""
                    raise Problem(f"it is the same machine as {other}.")
                if (other := names.setdefault(host.name, listed)) != listed:
                    host.outcome.node = ""
                    raise Problem(
                        f"it would have the same node name as {other}. Set `name` in its agent.yaml and, "
                        "if it is a clone that has joined, give --rejoin."
                    )
                hosts.append(host)
        return hosts

    async def _roll_out(self, due: list[tuple[_Host, Plan]]) -> None:
        at_risk: dict[str, list[tuple[_Host, Plan]]] = defaultdict(list)
        for host, made in due if len(due) > 1 else ():
            if made.restart and host.facts.is_connected:
                at_risk[made.release.id].append((host, made))
        broken = list(filter(None, await asyncio.gather(*map(self._try_canary, at_risk.values()))))
        rest = [(host, made) for host, made in due if host.outcome.state is State.INTERRUPTED]
        if broken:
            for host, _ in rest:
                host.outcome.end(State.HELD_BACK, f"not changed, since the canary {broken[0]} failed.")
        elif rest:
            self._tell(f"Changing {wording.count(len(rest), 'host')}.")
            await asyncio.gather(*(self._change(host, made) for host, made in rest))

    async def _try_canary(self, candidates: list[tuple[_Host, Plan]]) -> str:
        """The host whose agent did not return, if any. One that fails for another reason is passed over."""
        deadline, passed_over = time.monotonic() + self._pace.job_wait, 0
        while candidates:
            members = await self._fleet.members()
            candidates.sort(key=lambda candidate: self._unfitness(candidate, members))
            # More at a time as they fail, or a fault that all share would be met one host after another.
            size = 1 + passed_over // 2
            tried, candidates = candidates[:size], candidates[size:]
            self._tell(f"Trying {ranges.fold(host.machine.name for host, _ in tried)} first.")
            were_bad = await asyncio.gather(*(self._change(host, made, deadline) for host, made in tried))
            if any(were_bad):
                return tried[were_bad.index(True)][0].machine.name
            if any(host.outcome.is_good for host, _ in tried):
                break
            passed_over += size
        return ""

    def _unfitness(self, candidate: tuple[_Host, Plan], members: Mapping[str, Member]) -> tuple[bool, ...]:
        host, made = candidate
        is_busy = host.name in members and bool(members[host.name].busy_with)
        return host.machine.name not in self._pace.canaries, host.facts.current == made.release.id, is_busy

    async def _change(self, host: _Host, made: Plan, deadline: float | None = None) -> bool:
        """Whether it may have been the change itself that failed."""
        outcome = host.outcome
        with self._failing(outcome):
            try:
                if made.upload:
                    async with self._slots:
                        await host.machine.upload(made)
                async with self._idle(host, deadline), self._token(host, made) as token:
                    await self._apply(host, made, token)
            except BadChange as problem:
                outcome.end(State.FAILED, str(problem))
                return True
        return False

    async def _apply(self, host: _Host, made: Plan, token: JoinToken | None) -> None:
        outcome = host.outcome
        outcome.cause = "the node finishes the change, or rolls back, by itself."
        outcome.doctor = await host.machine.apply(host.facts, made, token, self._pace.start_wait)
        outcome.steps = made.steps
        outcome.warnings += _findings(outcome.doctor)
        member = (await self._fleet.members()).get(host.name)
        if not (member and member.is_connected):
            raise BadChange("its agent runs, but this collector does not see it. Check its drop-ins.")
        outcome.end(State.READY)

    async def _remove(self, host: _Host, member: Member | None) -> None:
        facts, outcome = host.facts, host.outcome
        is_installed = facts.unit_state or facts.releases or facts.has_state or facts.settings.content
        # One that is connected while this host's agent is not is another machine, whatever its name.
        is_member = member is not None and (facts.is_connected or not member.is_connected)
        steps = {
            "remove the agent, its settings, state and user": is_installed,
            "revoke its credential": is_member,
        }
        with self._failing(outcome):
            if is_installed and not self._pace.dry_run:
                async with self._idle(host) if is_member else self._slots:
                    outcome.cause = "the node finishes by itself. Run this again to revoke its credential."
                    await host.machine.uninstall(plan.state_folder(facts))
            if is_member and not self._pace.dry_run:
                await self._fleet.revoke(host.name)
            outcome.steps = [step for step, due in steps.items() if due]
            outcome.end(State.PLANNED if self._pace.dry_run and outcome.steps else State.REMOVED)

    @contextlib.asynccontextmanager
    async def _idle(self, host: _Host, deadline: float | None = None) -> AsyncIterator[None]:
        """Holds a slot, and the node with no run on it. A node that has to wait gives its slot to another."""
        try:
            while True:
                async with self._slots:
                    member = await self._fleet.hold(host.name)
                    if not (member and member.is_connected and member.busy_with):
                        yield
                        return
                self._tell(f"{host.machine.name} waits for {member.busy_with}.")
                deadline = deadline or time.monotonic() + self._pace.job_wait
                while (member := (await self._fleet.members()).get(host.name)) and member.busy_with:
                    if time.monotonic() >= deadline:
                        raise Problem(
                            f"not changed: it is still busy with {member.busy_with}. "
                            "Cancel that, or raise --job-wait."
                        )
        finally:
            await self._fleet.release(host.name)

    @contextlib.asynccontextmanager
    async def _token(self, host: _Host, made: Plan) -> AsyncIterator[JoinToken | None]:
        if not made.join:
            yield None
            return
        if made.revoke_first:
            member = (await self._fleet.members()).get(host.name)
            if member and member.is_connected:
                raise Problem("another agent has connected under its name since the deploy began.")
            await self._fleet.revoke(host.name)
        token_id, token = await self._fleet.issue_token(_TOKEN_SECONDS + self._pace.start_wait)
        try:
            yield token
        finally:
            await self._fleet.withdraw_token(token_id)

    def _resume_forgotten(self, host: _Host, member: Member | None) -> None:
        """A deploy that was killed could not. `Fleet.tidy` resumes all of them at once."""
        if member and member.drained_for == DRAIN_REASON and not self._pace.dry_run:
            self._fleet.held.add(host.name)

    @contextlib.contextmanager
    def _failing(self, outcome: Outcome) -> Iterator[None]:
        """Ends one host, and no other."""
        try:
            yield
        except Problem as problem:
            outcome.end(State.FAILED, str(problem))
        except grpc.RpcError as error:
            outcome.end(State.FAILED, f"the collector failed meanwhile: {error.details()}")


def _findings(checks: Sequence[Mapping[str, str]]) -> list[str]:
    if not checks:
        return ["doctor gave no report. See `journalctl -u rackproof-doctor`."]
    return [
        f"{check['name']}: {check['detail'].rstrip('.')}. {check['fix']}".rstrip()
        for check in checks
        if check["status"] == "problem"
    ]
