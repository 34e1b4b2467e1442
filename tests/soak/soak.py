"""Two fleets, one on SQLite and one on PostgreSQL, under a seeded series of overlapping faults."""

import contextlib
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab.postgres import Server
from tests.soak import evidence, faults
from tests.soak.fleet import PATIENCE, Fleet

_AT_ONCE = 8
_SECONDS_APART = 2.5
# Beyond the 25 s for which a collector waits for a silent node.
_LONG_SECONDS = 32


def plan(chance, fleets, count, longest):
    """Every kind in turn. Some processes are spared, so that a leak in them has time to show."""
    kinds = []
    while len(kinds) < count:
        kinds += chance.sample(list(faults.KINDS), len(faults.KINDS))
    # Outages come early, and after them no fault ends PostgreSQL's collector.
    kinds, (sqlite, postgres) = kinds[:count], fleets
    early = range(count // 2)
    for late in (n for n in range(count // 2, count) if kinds[n] == "database outage"):
        other = chance.choice([n for n in early if kinds[n] != "database outage"] or [late])
        kinds[late], kinds[other] = kinds[other], kinds[late]
    for number, kind in enumerate(kinds):
        fleet = postgres if kind == "database outage" else chance.choice(fleets)
        if kind in faults.ENDS_THE_COLLECTOR and number not in early:
            fleet = sqlite
        node = chance.choice(list(fleet.agents)[kind in faults.ENDS_THE_AGENT :])
        seconds = chance.uniform(0.2, 8) if chance.random() < 0.85 else chance.uniform(12, _LONG_SECONDS)
        yield kind, faults.Blow(fleet, node, min(seconds, longest), random.Random(chance.random()))


def _strike(kind, blow, began, deadline):
    while time.monotonic() < deadline:
        if faults.KINDS[kind](blow):
            what = f"{kind}, {blow.seconds:.1f} s, {blow.node} {blow.phase}"
            sys.stderr.write(f"{time.monotonic() - began:5.0f} s  after {what}\n")
            return kind, blow.phase
    return None


def _settle(unsettled, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while (found := unsettled()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return found


def soak(folder, *, seed, count, nodes, minutes, longest):
    """Call it in namespaces of its own. Returns the evidence."""
    source = Path(__file__).with_name("clock.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "clock.so", source, "-ldl"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with Server() as postgres:
        fleets = [
            Fleet(folder / "lite", 7001, nodes, seed),
            Fleet(folder / "pg", 7002, nodes, seed, postgres),
        ]

        def unsettled():
            return [what for fleet in fleets for what in fleet.unsettled()]

        for fleet in fleets:
            fleet.join()
        assert not (waiting := _settle(unsettled)), waiting
        began = time.monotonic()
        struck = _strike_all(fleets, plan(random.Random(seed), fleets, count, longest), began + 60 * minutes)
        healed = time.monotonic()
        waiting = _settle(unsettled)
        settled = time.monotonic()
        last_runs = [fleet.schedule(fleet.agents, "all") for fleet in fleets]
        services = [service for fleet in fleets for service in fleet.services]
        found = {
            "seed": seed,
            "faults": struck,
            "seconds": healed - began,
            "seconds_to_settle": settled - healed,
            "unsettled": waiting or _settle(unsettled),
            "strays": _settle(lambda: evidence.strays(services, postgres), 10),
            "lives": [(service.name, list(life)) for service in services for life in service.lives],
            "crashes": [crash for service in services for crash in service.crashes],
            "fleets": [],
        }
        for fleet, last_run in zip(fleets, last_runs, strict=True):
            fleet.empty_the_twins()
            found["fleets"].append(evidence.of_fleet(fleet) | {"last_run": last_run})
        for service in reversed(services):
            service.stop(signal.SIGTERM)
    found["strays"] += _settle(lambda: evidence.strays([], None), 10)
    return found


def _strike_all(fleets, planned, deadline):
    began, futures = time.monotonic(), []
    with contextlib.ExitStack() as stack:
        for fleet in fleets:
            fleet.busy = True
            stack.callback(setattr, fleet, "busy", False)
        pool = stack.enter_context(ThreadPoolExecutor(_AT_ONCE))
        for kind, blow in planned:
            time.sleep(_SECONDS_APART * (time.monotonic() < deadline))
            futures.append(pool.submit(_strike, kind, blow, began, deadline))
    return [struck for future in futures if (struck := future.result())]
