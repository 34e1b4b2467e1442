"""Checks and rank programs for the agent's tests. The ranks import this file as `programs`."""

import ctypes
import dataclasses
import json
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

from workloads.rank.errors import Unprepared
from workloads.spec import Readiness


@dataclasses.dataclass(frozen=True)
class Parameters:
    pass


def ready(_node, _parameters):
    return Readiness()


def broken_install(_node, _parameters):
    raise ValueError("libwidget.so.12 not found in the system path")


def describe_fork(_node, _parameters):
    torch = sys.modules.get("torch")
    draws = [random.random(), *([torch.rand(1).item(), sys.modules["numpy"].random.rand()] if torch else [])]
    found = {"launcher": os.getppid(), "draws": draws, "token": os.environ.get("HF_TOKEN")}
    Path("fork.json").write_text(json.dumps(found))
    return Readiness()


def measure(rank, _parameters):
    rank.measure("latency", 1)


def wait_with_the_gil_held(rank, _parameters):
    rank.waiting("a peer")
    ctypes.PyDLL(None).sleep(600)


def run_out_of_space_within_the_last_event(rank, _parameters):
    limit = Path("events/rank-0.jsonl").stat().st_size + 500
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    rank.measure("latency", 1, {"op": "x" * 1000})


def stop_the_launcher(rank, _parameters):
    rank.working("its last step")
    os.kill(os.getppid(), signal.SIGSTOP)


def stop_itself(_node, _parameters):
    os.kill(os.getpid(), signal.SIGSTOP)


def measure_for_ever(rank, _parameters):
    while True:
        rank.measure("latency", 1)
        time.sleep(0.001)


def show_life_by_samples_alone(rank, _parameters):
    rank.working("a long loop")
    for _ in range(40):
        rank.sample("latency", 1)
        time.sleep(0.1)
    rank.measure("latency", Path("events/rank-0.jsonl").read_text().count('"sample"'))


def die_of_a_bus_error(_rank, _parameters):
    os.kill(os.getpid(), signal.SIGBUS)


def give_a_very_long_reason(_rank, _parameters):
    raise Unprepared("it lacks " + "\U0001f4a5" * 300_000)
