"""Running `collector exec`, and printing what the hosts said."""

import asyncio
import collections
import contextlib
import itertools
import json
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.text import Text

from collector import ranges, wording
from collector.cli import prompts, terminal
from collector.cli.options import Exit, Failure
from collector.ssh.folding import INTERRUPTED, Command, Folding, Group
from collector.ssh.hosts import Host
from collector.ssh.options import Options
from workloads.units import Unit, parse_quantity

__all__ = ["Command", "execute", "output_limit", "read_input"]

_ALL_OUTPUT = 64 << 20
_LEAST_OUTPUT = 4 << 10
_NOT_FOUND = 127


def read_input(file: Path | None) -> bytes | Path:
    if file is None:
        return b""
    if file == Path("-"):
        return sys.stdin.buffer.read()
    try:
        with file.open("rb") as stream:
            return file if file.is_file() else stream.read()  # A pipe can be read only once.
    except OSError as error:
        raise Failure(f"--stdin: cannot read {file}: {error.strerror}") from None


def output_limit(written: str | None, hosts: int) -> int:
    if written is None:
        return max(_LEAST_OUTPUT, _ALL_OUTPUT // hosts)
    try:
        return max(0, int(parse_quantity(written, Unit.BYTES)))
    except ValueError as error:
        raise Failure(f"--max-output: {error}") from None


def execute(hosts: Sequence[Host], options: Options, command: Command, *, as_json: bool) -> Exit:
    folding = Folding(hosts)

    async def run(progress: Callable[[], None]) -> None:
        task = asyncio.create_task(folding.run(options, command, progress))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        await task

    with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError), _progress(folding) as progress:
        asyncio.run(run(progress))
    groups = folding.groups()
    tally = collections.Counter[str]()
    for group in groups:
        tally[_outcome(group)] += len(group.names)
    if as_json:
        document = {"command": command.argv, "groups": [*map(_document, groups)]}
        json.dump(document, sys.stdout, indent=2)
        print()
    else:
        for group in groups:
            _show(group)
        terminal.note(", ".join(f"{n} {outcome}" for outcome, n in tally.items()).replace("no ", "with no "))
        if " " in command.argv[0] and any(group.status == _NOT_FOUND for group in groups):
            terminal.note(
                "The whole command was taken as a program's name. To have a shell read it, add --shell."
            )
    if tally["interrupted"]:
        return Exit.INTERRUPTED
    if tally["failed"] or tally["timed out"]:
        return Exit.FAIL
    if tally["no result"]:
        return Exit.INCONCLUSIVE if tally["ok"] else Exit.UNREACHABLE
    return Exit.OK


@contextlib.contextmanager
def _progress(folding: Folding) -> Iterator[Callable[[], None]]:
    console = terminal.console(stderr=True)

    def draw() -> None:
        if (count := len(folding.waiting)) and not prompts.asking.is_set():
            names = f": {ranges.fold(folding.waiting)}" if count <= 32 else ""
            line = f"waiting for {wording.count(count, 'host')}{names}"[: console.width - 1]
            print(f"\r\x1b[K{line}\r", end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield lambda: None
        return
    try:
        yield draw
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _outcome(group: Group) -> str:
    if group.error == INTERRUPTED:
        return "interrupted"
    if group.error:
        return "timed out" if group.result else "no result"
    return "failed" if group.status else "ok"


def _document(group: Group) -> dict[str, object]:
    result = group.result
    return {
        "hosts": group.names,
        "range": ranges.fold(group.names),
        "outcome": _outcome(group),
        "status": group.status,
        "error": group.error,
        "stdout": result.stdout if result else "",
        "stderr": result.stderr if result else "",
        "dropped_bytes": result.dropped if result else 0,
    }


def _show(group: Group) -> None:
    heading = Text(ranges.fold(group.names), "bold")
    if len(group.names) > 1:
        heading.append(f" ({len(group.names)} hosts)")
    if group.status != 0:
        heading.append(f": {terminal.harmless(group.error or f'exit {group.status}')}", "red")
    terminal.console().print(heading, soft_wrap=True)
    if result := group.result:
        # Every line is indented, so that no host can write a heading.
        lines = itertools.chain(_lines("  ", result.stdout), _lines("  stderr: ", result.stderr))
        sys.stdout.writelines(lines)
        if result.dropped:
            print(f"  [{result.dropped:,} more bytes. See --max-output.]")
    sys.stdout.flush()


def _lines(prefix: str, text: str) -> Iterator[str]:
    for line in re.finditer(r".*\n|.+", text):  # Not a list, which may be 50 times the text.
        yield f"{prefix}{terminal.harmless(line[0]).rstrip()}\n"
