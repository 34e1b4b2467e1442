"""Each kind of fault. One begins, lasts and is undone within its call, which says whether it met anything."""

import contextlib
import itertools
import math
import os
import random
import shutil
import signal
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from tests.lab.cluster import wait_for
from tests.soak import tearing
from tests.soak.fleet import PATIENCE, Fleet

_AIM_SECONDS = 15
# A collector may meet the failure only at its next write, and one that is starting takes a while to.
_AFTERMATH_SECONDS = 30
_locks = defaultdict(threading.Lock)
_twin_numbers = itertools.count(1)


@dataclass
class Blow:
    fleet: Fleet
    node: str
    seconds: float
    chance: random.Random
    phase: str = ""
    """What the node was doing when the fault began."""

    @property
    def agent(self):
        return self.fleet.agents[self.node]

    def service(self, role):
        return self.fleet.collector if role == "collector" else self.agent

    def processes(self, role):
        """The node's launchers, checks or ranks."""
        if role == "launcher":
            return self.agent.children()
        found = []
        for launcher in self.agent.children():
            with contextlib.suppress(psutil.Error, OSError):
                forks = [child for child in launcher.children() if child.name() == launcher.name()]
                found += [fork for fork in forks if _log_of(fork).name.startswith(role)]
        return found

    def aim(self, phase=None):
        """Wait a while for the node to be in a phase of a job, by default one drawn by chance."""
        phase = phase or self.chance.choice(["any", "preparing", "running", "running"])
        deadline = time.monotonic() + _AIM_SECONDS
        while phase not in ("any", self._look()) and time.monotonic() < deadline:
            time.sleep(0.03)
        if phase == "running":
            time.sleep(self.chance.uniform(0, 0.4))
        self.phase = self._look()

    def _look(self):
        try:
            logs = {path.name[:4] for path in self.agent.state.glob("jobs/*/logs/*")}
        except OSError:  # The job has just ended.
            logs = set()
        return "running" if "rank" in logs else "preparing" if logs else "idle"


def _log_of(process):
    return Path(f"/proc/{process.pid}/fd/1").readlink()


def kill_service(role, blow):
    service = blow.service(role)
    with _locks[service]:
        blow.aim()
        service.stop()
        time.sleep(blow.seconds)
        if blow.chance.random() < 0.25:  # And again as it starts.
            service.start()
            time.sleep(blow.chance.uniform(0.2, 2))
            service.stop()
        service.start()
    return True


def stop_service(role, blow):
    service = blow.service(role)
    with _locks[service]:
        blow.aim()
        service.signal(signal.SIGSTOP)
        time.sleep(blow.seconds)
        service.signal(signal.SIGCONT)
    return True


def signal_process(role, number, blow):
    blow.aim({"check": "preparing", "rank": "running"}.get(role))
    with contextlib.suppress(IndexError, psutil.Error, OSError):
        process = blow.chance.choice(blow.processes(role))
        if role == "rank":
            blow.fleet.signalled.append((blow.node, _log_of(process).parents[1].name))
        process.send_signal(number)
        if number == signal.SIGSTOP:
            time.sleep(blow.seconds)
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
        return True
    return False


@contextlib.contextmanager
def _partitioned(blow, *, up=False, down=False):
    relay = blow.fleet.relays[blow.node]
    with _locks[relay]:
        relay.up, relay.down = up, down
        yield relay
        relay.up = relay.down = True


def partition(blow):
    blow.aim()
    up, down = blow.chance.choice([(False, False), (True, False), (False, True)])
    with _partitioned(blow, up=up, down=down) as relay:
        if blow.chance.random() < 0.3:
            relay.reset()
        time.sleep(blow.seconds)
        if blow.chance.random() < 0.5:
            relay.reset()
    return True


@contextlib.contextmanager
def _unable_to_write(service):
    with _locks[service, "writing"]:
        service.may_exit_until = math.inf
        yield
        service.may_exit_until = time.monotonic() + _AFTERMATH_SECONDS


def fill_disk(role, blow):
    service = blow.service(role)
    filler = service.state / "filler"
    # Some take whatever is freed too, as a runaway log does.
    keeps_filling = blow.chance.random() < 0.5
    with _unable_to_write(service), filler.open("ab") as file:
        blow.aim()
        deadline = time.monotonic() + blow.seconds
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), file.seek(0, os.SEEK_END), shutil.disk_usage(filler).free)
            time.sleep(0.05 if keeps_filling else left)
        filler.unlink()
    return True


def stop_database(blow):
    with _unable_to_write(blow.fleet.collector):
        blow.aim()
        blow.fleet.postgres.stop()
        time.sleep(blow.seconds)
        blow.fleet.postgres.start()
    return True


def tear_spool(blow):
    """As in a power cut on a disk that had not written what it said it had."""
    agent, chance = blow.agent, blow.chance
    with _locks[agent]:
        blow.aim("running")
        with _partitioned(blow, up=chance.random() < 0.5) as relay:  # So that records wait in it.
            time.sleep(min(blow.seconds, 3))
            agent.stop()
            relay.reset()
        files = [path for name in ("spool.db", "spool.db-wal") if (path := agent.state / name).exists()]
        if files := [path for path in files if path.stat().st_size]:
            spooled = tearing.serials_in(*files)
            jobs = [path.name for path in agent.state.glob("jobs/*")]
            with contextlib.suppress(OSError):  # The disk is full too.
                touched = tearing.tear(
                    chance.choice([*files, files[-1], files[-1]]), chance.choice(tearing.WAYS), chance
                )
                blow.fleet.tears.append((agent.name, jobs, spooled, touched))
        agent.start()
    return bool(files)


def jump_clock(role, blow):
    service = blow.service(role)
    with _locks[service, "clock"]:
        blow.aim()
        service.shift_clock(blow.chance.choice([-1, 1]) * blow.chance.choice([40, 3600, 2 * 86400]))
        time.sleep(blow.seconds)
        service.shift_clock(0)
    return True


def _twin(blow):
    state = f"{blow.node}-twin{next(_twin_numbers)}"
    return blow.fleet.agent(state, blow.node, blow.fleet.address, disk=False)


def join_under_a_taken_name(blow):
    twin = _twin(blow)
    blow.aim()
    twin.start()
    if twin.process.wait(PATIENCE) != 4:
        blow.agent.crashes.append(f"{twin.name} was not refused: {twin.log.read_text()}")
    return True


def copy_an_agent(blow):
    """Its state folder runs twice. Half of the time the original loses its stream, and the copy gets it."""
    twin = _twin(blow)
    blow.aim()
    with contextlib.suppress(shutil.Error):  # Files come and go.
        left_out = shutil.ignore_patterns("filler", "*.reserve", "code")
        shutil.copytree(blow.agent.state, twin.state, ignore=left_out, dirs_exist_ok=True)
    blow.fleet.twins.append((blow.node, twin))
    twin.start()
    wait_for(lambda: "connect" in twin.log.read_text(), f"word from {twin.name}", PATIENCE)
    yields = blow.chance.random() < 0.5
    with _partitioned(blow, up=not yields, down=not yields) as relay:
        if yields:
            relay.reset()
        time.sleep(blow.seconds + 3)
    twin.stop(signal.SIGTERM)
    return True


_SIGNALS = {"kill": signal.SIGKILL, "stop": signal.SIGSTOP}
_SERVICES = ("collector", "agent")
KINDS = {
    **{f"kill {role}": partial(kill_service, role) for role in _SERVICES},
    **{f"stop {role}": partial(stop_service, role) for role in _SERVICES},
    **{
        f"{verb} {role}": partial(signal_process, role, number)
        for role in ("launcher", "check", "rank")
        for verb, number in _SIGNALS.items()
    },
    "partition": partition,
    **{f"full disk on {role}": partial(fill_disk, role) for role in _SERVICES},
    "torn spool": tear_spool,
    "database outage": stop_database,
    **{f"clock jump on {role}": partial(jump_clock, role) for role in _SERVICES},
    "taken name": join_under_a_taken_name,
    "copied agent": copy_an_agent,
}
ENDS_THE_AGENT = {"kill agent", "torn spool"}
ENDS_THE_COLLECTOR = {"kill collector", "full disk on collector"}
