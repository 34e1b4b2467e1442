"""Pruning old runs and their files, for an operator who asks for it."""

import asyncio
import collections
import contextlib
import functools
import itertools
import logging
import shutil
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from collector import wording
from collector.server.core import Core
from collector.store import evidence
from collector.store.fingerprints import FingerprintStore
from collector.store.pruning import PruningStore

_HOUR = 3600
# Pruning then has at most a quarter of the event loop's time.
_REST_PER_SECOND, _LONGEST_REST = 3, 1.0
_FOLDERS_AT_ONCE, _FINGERPRINTS_AT_ONCE, _MARKS_AT_ONCE = 1000, 200, 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retention:
    """How many seconds after a run's end things are kept. `None` is for ever."""

    runs: float | None = None
    files: float | None = None

    @property
    def shortest(self) -> float | None:
        """How long files last, since they go with their run."""
        return min((age for age in (self.runs, self.files) if age is not None), default=None)


async def prune_regularly(core: Core, retention: Retention) -> None:
    """Every hour, until cancelled. Returns at once if everything is to be kept."""
    if retention.shortest is None:
        return
    # A clock that leaps ahead is believed only after a day, or a wrong date would prune everything.
    offsets: collections.deque[float] = collections.deque(maxlen=24)
    while True:
        offsets.append(time.time() - time.monotonic())
        await prune(core, retention, time.monotonic() + min(offsets))
        await asyncio.sleep(_HOUR)


async def prune(core: Core, retention: Retention, now: float) -> None:
    """One pass. It also finishes what an earlier one left, wherever that was stopped."""
    if retention.shortest is None:
        return
    store = core.runs.pruning
    runs, files, spared = await core.read(functools.partial(_due, retention=retention, now=now))
    for mark, ids in ((store.mark_run, runs), (store.mark_files, files)):
        for start in range(0, len(ids), _MARKS_AT_ONCE):
            async with _step(core):
                for run_id in ids[start : start + _MARKS_AT_ONCE]:
                    mark(run_id, now)
    await _remove_files(core, now - retention.shortest)
    for run_id in await core.read(lambda connection: PruningStore(connection).marked_runs()):
        is_gone = False
        while not is_gone:
            async with _step(core):
                is_gone = store.remove_some(run_id)
    await _remove_fingerprints(core)
    if runs or files:
        counts = (wording.count(len(each), "run") for each in (runs, files, spared))
        log.info("pruned %s, and the files of %s; kept %s still in use", *counts)


def _due(connection: Connection, retention: Retention, now: float) -> tuple[list[int], list[int], set[int]]:
    """The runs to prune, the others whose files to prune, and those that are as old and must stay."""
    store = PruningStore(connection)
    runs = [] if retention.runs is None else store.ended_before(now - retention.runs)
    files = (
        [] if retention.shortest is None else store.ended_before(now - retention.shortest, with_files=True)
    )
    if not runs and not files:
        return [], [], set()
    # A run becomes evidence only in the commit that ends it, so this stays true of those that have ended.
    needed = evidence.needed(connection)
    spared = needed.runs.intersection(runs) | needed.with_files.intersection(files)
    runs = [run_id for run_id in runs if run_id not in needed.runs]
    settled = needed.with_files.union(runs)
    return runs, [run_id for run_id in files if run_id not in settled], spared


async def _remove_files(core: Core, strays_before: float) -> None:
    """Goes by what is on disk, which also finds an upload that came late."""

    def sweep(connection: Connection, folders: list[tuple[str, Path]]) -> None:
        marked = PruningStore(connection).files_are_marked({job_id for job_id, _ in folders})
        connection.rollback()  # A slow disk must not hold the database's log open.
        for job_id, folder in folders:
            try:
                # The store may lack a job only because it is from a backup, so strays get their time too.
                if marked[job_id] if job_id in marked else folder.stat().st_mtime < strays_before:
                    shutil.rmtree(folder)
                    if job_id not in marked:
                        log.warning("pruned %s, which belongs to no job in the database", folder)
            except OSError as error:
                log.warning("cannot prune %s, and will try again: %s", folder, error.strerror or error)

    everything = core.files.job_folders()
    while folders := await asyncio.to_thread(lambda: list(itertools.islice(everything, _FOLDERS_AT_ONCE))):
        await core.read(functools.partial(sweep, folders=folders))


async def _remove_fingerprints(core: Core) -> None:
    writers = core.runs.fingerprints, core.memory.fingerprints
    for writer in writers:
        writer.forget()
    unused = await core.read(lambda connection: FingerprintStore(connection).unused())
    for start in range(0, len(unused), _FINGERPRINTS_AT_ONCE):
        async with _step(core):
            # Any that has come back into use since that reading went through one of these.
            used = set().union(*(writer.handed_out() for writer in writers))
            core.runs.fingerprints.remove(set(unused[start : start + _FINGERPRINTS_AT_ONCE]) - used)


@contextlib.asynccontextmanager
async def _step(core: Core) -> AsyncIterator[None]:
    """A change with its commit, and then a rest."""
    started = time.monotonic()
    with core.change():
        yield
    await core.committed()
    await asyncio.sleep(min(_REST_PER_SECOND * (time.monotonic() - started), _LONGEST_REST))
