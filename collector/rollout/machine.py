"""The few things that deploy does on a host, each in one round trip."""

import asyncio
import base64
import functools
import json
import math
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from collector.rollout import facts, plan, scripts
from collector.rollout.facts import Facts, Problem, Report, last
from collector.rollout.plan import Plan, Wish
from collector.ssh.hosts import Host
from collector.ssh.pool import Pool, SshError, TimedOut
from rackproof.join_token import JoinToken
from rackproof.names import split_address

_SURVEY_SECONDS = 300
_UPLOAD_SECONDS = 1800
_CHANGE_SECONDS = 3600
_PAUSES_BEFORE_RECONNECTING = (1, 5, 20)
_AFTERMATHS = {
    "returned": "Rolled back, and the earlier agent is connected again.",
    "lost": "Rolled back, but the earlier agent has not connected either. See its journal.",
    "undone": "The change was undone.",
}


class BadChange(Problem):
    """The fault may lie in what was deployed, and not in the host."""


class Machine:
    """Its methods raise `Problem`."""

    def __init__(self, pool: Pool, host: Host) -> None:
        self._pool, self._host = pool, host
        self.name = host.name

    async def survey(self, wish: Wish, collector: str = "") -> Facts:
        """Without the collector's address, it looks only at what is installed."""
        found = await self._survey(wish, collector, plan.DEFAULT_STATE)
        state = plan.state_folder(found)
        return found if state == plan.DEFAULT_STATE else await self._survey(wish, collector, state)

    async def upload(self, made: Plan) -> None:
        program = scripts.program("upload", release=made.release.id, interpreter=made.interpreter)
        report = await self._run(["bash", "-c", program], made.release.path, _UPLOAD_SECONDS)
        if "broken" in report:
            raise BadChange(f"not changed: the new agent does not load: {last(report, 'broken')}")

    async def apply(
        self, found: Facts, made: Plan, token: JoinToken | None, patience: float
    ) -> Sequence[Mapping[str, str]]:
        """Returns doctor's checks."""
        program = scripts.program(
            *("packages", "doctor", "apply"),
            release=made.release.id,
            interpreter=made.interpreter,
            unit_text=_encoded(made.unit),
            settings_text=_encoded(made.settings),
            surveyed_settings=_encoded(found.settings.content),
            state=plan.state_folder(found),
            groups=made.groups,
            subids=_flag(made.subids),
            manager=found.manager,
            packages=found.missing_packages,
            token=token.encode() if token else "",
            restart=_flag(made.restart),
            patience=str(math.ceil(patience)),
        )
        report = await self._detached(program, patience)
        try:
            checks: list[dict[str, str]] = json.loads(base64.b64decode(last(report, "doctor")))["checks"]
        except (ValueError, KeyError, TypeError):
            return []
        return checks

    async def uninstall(self, state: str) -> None:
        await self._detached(scripts.program("uninstall", state=state), leave_nothing=True)

    async def _survey(self, wish: Wish, collector: str, state: str) -> Facts:
        host, port = split_address(collector) if collector else ("", 0)
        program = scripts.program(
            "survey",
            state=state,
            collector_host=host,
            collector_port=str(port),
            groups=list(dict.fromkeys([*plan.GPU_GROUPS, *wish.groups])),
            packages=wish.packages,
            pythons=[wish.python] if wish.python.startswith("/") else [],
        )
        return facts.read(await self._script(program, _SURVEY_SECONDS))

    async def _detached(self, program: str, patience: float = 0, *, leave_nothing: bool = False) -> Report:
        seconds = _CHANGE_SECONDS + 2 * patience
        detach = functools.partial(
            scripts.program, "detach", ticket=secrets.token_hex(8), leave_nothing=_flag(leave_nothing)
        )
        try:
            report = await self._script(detach(program=program), seconds)
        except _Unanswered as problem:
            report = await self._collect(detach(program=""), seconds, problem)
        if "absent" in report:
            aftermath = _AFTERMATHS.get(last(report, "rollback"), "The rollback did not finish.")
            raise BadChange(f"{last(report, 'absent').rstrip('.')}. {aftermath}")
        if "done" not in report:
            raise BadChange(
                "the change did not finish. See `journalctl -u rackproof-deploy`, and run it again."
            )
        return report

    async def _collect(self, waiter: str, seconds: float, problem: Problem) -> Report:
        """The node goes on without us, and keeps its report."""
        for pause in _PAUSES_BEFORE_RECONNECTING:
            await asyncio.sleep(pause)
            try:
                return await self._script(waiter, seconds)
            except _Unanswered as again:
                problem = again
        # A canary that a change has cut off must stop the deploy.
        raise BadChange(f"lost during the change, which it finishes or rolls back by itself: {problem}")

    async def _script(self, program: str, seconds: float) -> Report:
        """On standard input, since it may hold a join token."""
        return await self._run(["bash", "-s"], program.encode(errors="surrogateescape"), seconds)

    async def _run(self, command: Sequence[str], stdin: bytes | Path, seconds: float) -> Report:
        try:
            remote = await self._pool.connect(self._host)
            result = await remote.run(command, stdin=stdin, sudo=True, timeout=seconds)
        except TimedOut:
            raise Problem(f"no answer in {seconds:.0f} s. Look for a hung file system.") from None
        except SshError as error:
            raise _Unanswered(str(error)) from None
        finally:
            self._pool.rest(self._host)
        report = scripts.report(result.stdout)
        if "failed" in report:
            raise Problem(last(report, "failed"))
        if result.status:
            complaint = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.status}"
            raise Problem(f"deploy's script failed: {complaint}")
        return report


class _Unanswered(Problem):
    pass


def _flag(value: bool) -> str:
    return "yes" if value else ""


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
