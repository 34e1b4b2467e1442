"""Running a deploy to its end or its interruption, and reporting on it."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

import grpc
from rich.text import Text

from collector import ranges
from collector.cli.client import open_channel
from collector.cli.documents import emit
from collector.cli.options import Exit
from collector.cli.terminal import note, show
from collector.rollout import outcome, releases
from collector.rollout.bundle import Bundle
from collector.rollout.fleet import Fleet
from collector.rollout.machine import Machine
from collector.rollout.outcome import Outcome, State
from collector.rollout.plan import Wish
from collector.rollout.rollout import Pace, Rollout
from collector.ssh.hosts import Host
from collector.ssh.pool import Options, Pool
from rackproof.join_token import JoinToken

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROGRESS_SECONDS = 10
_COLOURS = {State.READY: "green", State.REMOVED: "green", State.REVOKED: "green", State.FAILED: "bold red"}


@dataclasses.dataclass(frozen=True)
class Request:
    hosts: Sequence[Host]
    ssh: Options
    wish: Wish
    pace: Pace
    bundles: Sequence[Bundle]
    uninstall: bool
    revoke: bool
    has_collector: bool


def run(request: Request, config: Path | None, *, as_json: bool) -> Exit:
    pool = Pool(request.ssh)
    with contextlib.ExitStack() as stack:
        fleet, ours = None, None
        if request.has_collector:
            fleet = Fleet(stack.enter_context(open_channel(config)))
            ours = fleet.whereabouts()
        rollout = Rollout([Machine(pool, host) for host in request.hosts], fleet, request.pace, _tell)
        outcomes = list(rollout.outcomes.values())
        try:
            with _tidying(fleet):
                has_ended = asyncio.run(_until_signalled(request, pool, rollout, ours))
        finally:  # Also if the collector has failed, since hosts may have changed by then.
            if as_json:
                emit(_document(outcomes, dry_run=request.pace.dry_run))
            else:
                _print(outcomes)
    if not has_ended:
        return Exit.INTERRUPTED
    return Exit.OK if all(one.is_good for one in outcomes) else Exit.FAIL


async def _until_signalled(request: Request, pool: Pool, rollout: Rollout, ours: JoinToken | None) -> bool:
    async with pool:
        work = asyncio.create_task(_work(request, rollout, ours))
        for number in _ENDINGS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        told = 0
        while not (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
            ended = [one for one in rollout.outcomes.values() if one.state is not State.INTERRUPTED]
            if len(ended) > told:
                told = len(ended)
                _tell(f"{outcome.tally(ended)}; {len(rollout.outcomes) - told} to go.")
        if not work.cancelled():
            work.result()
        return not work.cancelled()


async def _work(request: Request, rollout: Rollout, ours: JoinToken | None) -> None:
    if request.uninstall:
        await rollout.uninstall(request.wish)
    if request.revoke:
        await rollout.revoke()
    if ours and not (request.uninstall or request.revoke):
        source = releases.Releases(request.bundles, releases.default_cache(), _tell)
        await rollout.deploy(request.wish, source, ours)


@contextlib.contextmanager
def _tidying(fleet: Fleet | None) -> Iterator[None]:
    try:
        yield
    finally:
        if fleet:
            handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _ENDINGS}
            try:
                fleet.tidy()
            except grpc.RpcError:
                if fleet.held:
                    left = ranges.fold(fleet.held)
                    _tell(f"Still drained: {left}. Deploy again, or run `collector resume '{left}'`.")
                raise
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)


def _tell(message: str) -> None:
    with contextlib.suppress(OSError):  # A terminal that has gone must not stop a deploy midway.
        note(message)


def _print(outcomes: Sequence[Outcome]) -> None:
    """Not a table: a few scattered failures make a large fleet's range wider than the screen."""
    warnings = [(Text("warning", "yellow"), text, hosts) for text, hosts in outcome.by_warning(outcomes)]
    causes = [
        (Text(state, _COLOURS.get(state, "yellow")), text, hosts)
        for state, text, hosts in outcome.by_cause(outcomes)
    ]
    lines: list[Text | str] = []
    for state, text, hosts in [*warnings, *causes]:
        size = f" ({len(hosts)} hosts)" if len(hosts) > 1 else ""
        lines += [Text.assemble((ranges.fold(hosts), "bold"), size, ": ", state), f"  {text}"]
    show(*lines, "", outcome.tally(outcomes))


def _document(outcomes: Sequence[Outcome], *, dry_run: bool) -> dict[str, object]:
    return {
        "summary": outcome.tally(outcomes),
        "dry_run": dry_run,
        "hosts": [dataclasses.asdict(one) for one in outcomes],
    }
