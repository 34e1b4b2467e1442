"""One command on many hosts, with the hosts that answered alike in one group."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from collector import ranges
from collector.ssh.hosts import Host
from collector.ssh.pool import Options, Pool, Remote, Result, SshError, TimedOut

INTERRUPTED = "interrupted before it finished."


@dataclasses.dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    sudo: bool
    timeout: float | None
    stdin: bytes | Path
    limit: int


@dataclasses.dataclass
class Group:
    result: Result | None
    """With an error, what it had printed when its time ran out."""
    error: str | None
    names: list[str] = dataclasses.field(default_factory=list)

    @property
    def status(self) -> int | None:
        return self.result.status if self.result and not self.error else None


class Folding:
    """Keeps one copy of each distinct answer, so a thousand hosts that agree cost no more than one."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        self._groups: dict[object, Group] = {}
        self.waiting = {host.name for host in hosts}

    async def run(self, options: Options, command: Command, progress: Callable[[], None]) -> None:
        def add(host: Host, result: Result | None, error: SshError | None) -> None:
            cause = str(error) if error else None
            key = cause, result and (result.status, result.digest)
            self._groups.setdefault(key, Group(result, cause)).names.append(host.name)
            self.waiting.remove(host.name)
            progress()

        async def visit(remote: Remote) -> None:
            try:
                result = await remote.run(
                    command.argv,
                    stdin=command.stdin,
                    sudo=command.sudo,
                    timeout=command.timeout,
                    limit=command.limit,
                    interruptible=True,
                )
            except TimedOut as error:
                # Whether it had to be killed is no reason to tell two hosts apart.
                add(remote.host, dataclasses.replace(error.result, status=0), error)
            else:
                add(remote.host, result, None)

        async with Pool(options) as pool:
            await pool.each(
                self._hosts, visit, on_error=lambda host, error: add(host, None, error), hang_up=True
            )

    def groups(self) -> list[Group]:
        """Successes first and the largest first, so that the odd ones end up in view."""
        groups = list(self._groups.values())
        if self.waiting:
            groups.append(Group(None, INTERRUPTED, list(self.waiting)))
        for group in groups:
            group.names = ranges.in_order(group.names)
        return sorted(
            groups,
            key=lambda group: (
                group.result is None,
                group.status != 0,
                -len(group.names),
                ranges.natural(group.names[0]),
            ),
        )
