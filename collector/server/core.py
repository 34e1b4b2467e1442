"""The collector's state, and the rule that nothing is said until it is stored.

All changes happen on the event loop, inside `Core.change`. Those of one turn of the loop share a
commit, which lets a thousand agents report at once on one disk's fsync rate.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from collector import ranges
from collector.exporter.series import RESULT_SECONDS, Series
from collector.model import Job, Note, Run, RunKind, Verdict
from collector.scheduling import fleet, rotation
from collector.scheduling.clock import Clock
from collector.scheduling.fleet import Node
from collector.scheduling.memory import Memory
from collector.scheduling.scheduler import Scheduler
from collector.scheduling.selection import Selector
from collector.scheduling.timetable import Timetable
from collector.server.traces import Summariser
from collector.slurm.broker import Broker
from collector.slurm.drains import Drainer
from collector.slurm.site import Site
from collector.store import database
from collector.store.credentials import CredentialStore
from collector.store.files import FileStore
from collector.store.imports import ImportStore
from collector.store.knowledge import BaselineStore, FindingStore
from collector.store.nodes import NodeStore
from collector.store.runs import RunStore
from collector.store.schedules import ScheduleStore
from collector.store.turns import TurnStore
from collector.traces.digest import Digest, TraceFiles
from collector.wording import UNREADABLE

T = TypeVar("T")

_TICK_SECONDS = 0.25
_LAST_SEEN_SECONDS = 60
_RELEASE_SECONDS = 5.0
_LEAP_SECONDS = 10.0

log = logging.getLogger(__name__)


class Core:
    def __init__(self, engine: Engine, state: Path, slurm: Site | None = None) -> None:
        self._engine, self._connection = engine, database.writer(engine)
        self.state, self.slurm = state, slurm or Site()
        self.credentials = CredentialStore(self._connection)
        self.nodes = NodeStore(self._connection)
        self.runs = RunStore(self._connection)
        self.imports = ImportStore(self._connection, self.runs)
        self.files = FileStore(state / "files")
        self._summariser = Summariser(self.files, self._on_digest)
        self.store_bytes = database.size(self._connection)
        self.series = Series()
        for run in self.runs.headlines_since(time.time() - RESULT_SECONDS):
            for job in run.jobs:
                self.series.add_results(run, job)
            self.series.add_verdicts(run)
        self.memory = Memory(BaselineStore(self._connection), FindingStore(self._connection))
        now = time.time()  # After the loading, which must not use up the time that nodes have to return.
        self._clock, self._saved_at = Clock(now), now
        self.fleet = fleet.restore(self.nodes.all(), now)
        self._reconnection = fleet.Reconnection(self.fleet, now)
        self.scheduler = Scheduler(self.fleet, self.runs, self.memory, self, now, self.slurm)
        self._turns = TurnStore(self._connection)
        self.selector = Selector(self.fleet, self.credentials.of_node, self._turns, self.scheduler.runs)
        self.timetable = Timetable(ScheduleStore(self._connection), self.scheduler, self.selector, now)
        loop = asyncio.get_running_loop()
        self.failure: asyncio.Future[Exception] = loop.create_future()
        """Set if a change or a commit fails. Memory is then ahead of the store, so we must restart."""
        self._next_commit: asyncio.Future[None] = loop.create_future()
        self._commit_is_due = False
        self._held_back: list[Callable[[], None]] = []
        self.drainer = Drainer(self)

    def enrolled(self) -> list[str]:
        return ranges.in_order(name for name in self.fleet if self.credentials.of_node(name))

    def now(self) -> float:
        """The wall clock, with every deadline made to fit it. Call it on the event loop only."""
        now = time.time()
        if missed := self._clock.missed(now):
            self.scheduler.postpone(missed)
            self._reconnection.ends_at += missed
            if abs(missed) > _LEAP_SECONDS:
                log.warning("the clock jumped, or the collector stood still, by %+.0f s", missed)
            if missed > _LEAP_SECONDS:
                self._reconnection = fleet.Reconnection(self.fleet, now)
        return now

    def expect_back(self, node: Node, seconds: float) -> None:
        """Its stream has closed."""
        until = self.now() + seconds  # First, since that may begin a new reconnection.
        self._reconnection.expect(node, until)

    def greet(self, node: Node, now: float) -> None:
        """Its stream has opened."""
        self.drainer.greet(node)
        if self._reconnection.on_hello(node.name, now):
            self.timetable.renew_patience()

    def set_drained(self, name: str, note: Note | None) -> None:
        self.fleet[name].drained = note
        self.nodes.save(self.fleet[name])

    def traces_declared(self, job: Job, traces: TraceFiles) -> None:
        self._summariser.start(job, traces)

    def _on_digest(self, job: Job, digest: Digest) -> None:
        with self.change() as now:
            self.scheduler.on_digest(job, digest, now)

    def job_finished(self, run: Run, job: Job) -> None:
        self._summariser.cancel(job.id)
        if run.kind is RunKind.EXPERIMENT:
            return
        self.series.add_results(run, job)
        tested = [self.fleet[name] for name in set().union(*{m.nodes for m in job.measurements})]
        for node in tested:
            node.last_tested = job.finished_at
        self.nodes.save_last_tested(tested)

    def run_ended(self, run: Run) -> None:
        self.timetable.run_ended(run)
        self.series.count(run)
        if run.kind is RunKind.EXPERIMENT:
            return
        rotation.record(run, self._turns)
        self.series.add_verdicts(run)
        if run.plan.resume and run.outcome and run.outcome.verdict is Verdict.PASS:
            self.set_drained(run.plan.target, None)

    @contextlib.contextmanager
    def change(self) -> Iterator[float]:
        """Gives the time. Check input before this, and never await inside it."""
        try:
            yield self.now()
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
            raise
        if not self._commit_is_due:
            self._commit_is_due = True
            asyncio.get_running_loop().call_soon(self._commit)

    def after_commit(self, effect: Callable[[], None]) -> None:
        self._held_back.append(effect)

    async def committed(self) -> None:
        """Wait until every change so far is stored."""
        if self._commit_is_due:
            await asyncio.shield(self._next_commit)

    async def until(self, condition: Callable[[], bool], timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await asyncio.shield(self._next_commit)
        await self.committed()

    async def released(self, run: Run) -> None:
        """Wait a moment for Slurm to have an ended run's nodes back, so that its end means that too."""
        await self.until(lambda: not self.scheduler.leases.unreleased(run.id), _RELEASE_SECONDS)

    async def read(self, query: Callable[[Connection], T]) -> T:
        """Run a long query off the event loop, on what is committed. Raises `StateError`."""

        def run() -> T:
            with database.explained(UNREADABLE), self._engine.connect() as connection:
                return query(connection)

        await self.committed()
        return await asyncio.to_thread(run)

    async def keep_time(self) -> None:
        await asyncio.gather(self._keep_ticking(), Broker(self).run())

    def tick(self) -> None:
        with self.change() as now:
            self.scheduler.tick(now)
            self.timetable.tick(now)
            if abs(now - self._saved_at) > _LAST_SEEN_SECONDS:
                self._saved_at = now
                self.nodes.save_last_seen(node for node in self.fleet.values() if node.connected)
                self.series.expire(now)
                self.store_bytes = database.size(self._connection)

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self.tick()

    def close(self) -> None:
        self._summariser.close()
        # The database's server may have gone. Nothing has been said of a change that is not committed.
        with contextlib.suppress(DBAPIError), self._connection:
            if self.failure.cancel():
                self._store()
        self._engine.dispose()

    def _store(self) -> None:
        self.nodes.save_cursors()
        self._connection.commit()

    def _commit(self) -> None:
        if self.failure.done():
            return
        with contextlib.suppress(Exception), self.change() as now:  # `change` has recorded it.
            self.scheduler.dispatch(now)
            self._store()
        if self.failure.done():
            return
        self._commit_is_due = False
        effects, self._held_back = self._held_back, []
        for effect in effects:
            effect()
        self._next_commit.set_result(None)
        self._next_commit = asyncio.get_running_loop().create_future()
