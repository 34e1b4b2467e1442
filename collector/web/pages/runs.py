"""Runs, newest first."""

from collector.store.listing import runs_before
from collector.web import progress
from collector.web.visit import View, Visit

_RUNS = 25


def page(visit: Visit) -> View:
    # By id and not by page, so that new runs do not shift what someone is reading.
    before = visit.number("before")
    found = runs_before(visit.connection, before, _RUNS + 1)
    runs = found[:_RUNS]
    values = {
        "runs": [progress.summary(visit.core, run) for run in runs],
        "is_newest": before is None,
        "older": runs[-1].id if len(found) > _RUNS else None,
    }
    is_live = any(run.outcome is None for run in runs)
    return View("runs.html", "Runs", values, progress.LIVE_SECONDS if is_live else progress.IDLE_SECONDS)
