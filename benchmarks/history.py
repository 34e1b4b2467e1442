"""One SIMULATED fleet with 1 and with 10 million stored measurements, each served by a real collector."""

import contextlib
import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import history_store
from benchmarks.figures import Figure, Skipped, timed
from benchmarks.scale_rig import Rig, cpu_seconds
from collector.cli import answers
from collector.cli.client import open_channel
from collector.scheduling.advance import conclude
from collector.scheduling.memory import Memory
from collector.store.knowledge import BaselineStore, FindingStore
from collector.store.runs import RunStore
from collector.verdicts.baselines import STEADY_RUNS
from rackproof.v1.fleet_pb2 import ExplainRequest
from rackproof.v1.fleet_pb2_grpc import FleetServiceStub
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from workloads.catalogue import catalogue

_NODES, _SIZES = 128, (10**6, 10**7)
_NODE = "simulated00007"
_STEP = ("schedule", "collective", "--group", "pairs", "--set", "sizes=8B..1GiB", "--wait", "--json")
_TURNS, _MOST_GROWTH = 5, 2
# The kernel counts CPU time in hundredths of a second.
_CALLS = 20
_DISK_BYTES = 6 * 2**30


def run(folder: Path, sizes: Sequence[int] = _SIZES) -> Iterator[Figure]:
    if shutil.disk_usage(folder).free < _DISK_BYTES:
        raise Skipped(f"needs {_DISK_BYTES // 2**30} GiB in {folder.parent}")
    with contextlib.ExitStack() as stack:
        sites = []
        for size in sizes:
            (folder / str(size)).mkdir()
            sites.append(stack.enter_context(_Site(folder / str(size), _NODES)))
            yield sites[-1].fill(size)
        yield from _compared(sites, _Site.judge_again, "judging a run: baselines to commit")
        yield from _compared(
            sites, _Site.start_and_stop, "start-up: time", "start-up: collector CPU", target=False
        )
        for site in sites:
            site.start()
        for site in sites:
            site.fleet.await_connected()
        yield from _compared(sites, _Site.new_run, "a new run: schedule --wait", "a new run: collector CPU")
        yield from _compared(
            sites, _Site.explain, "explain: the command", "explain: the call", "explain: collector CPU"
        )
        yield from _compared(sites, _Site.runs, "runs: the command", "runs: the call", "runs: collector CPU")
        yield from sites[-1].prune_a_tenth()


def _compared(
    sites: Sequence["_Site"], measure: Callable[["_Site"], Sequence[float]], *names: str, target: bool = True
) -> Iterator[Figure]:
    """The stores take turns, so that whatever else the machine does falls on both."""
    turns = [[measure(site) for site in sites] for _ in range(_TURNS)]
    for index, name in enumerate(names):
        small, large = (statistics.median(turn[side][index] for turn in turns) for side in (0, 1))
        value = f"{small * 1000:,.1f} ms, then {large * 1000:,.1f} ms: {large / small:.2f} times"
        yield (
            Figure(name, value, f"at most {_MOST_GROWTH}", large <= _MOST_GROWTH * small)
            if target
            else Figure(name, value)
        )


class _Site(Rig):
    @property
    def _database(self) -> Path:
        return Path(self.cluster.config.with_name("collector.db"))

    def fill(self, measurements: int) -> Figure:
        """It leaves the collector stopped."""
        self.fleet.grow_to(_NODES)
        for _ in range(STEADY_RUNS + 1):
            self.new_run()
        self.stop()
        self._runs, stored = history_store.lengthen(self._database, measurements)
        size = self._database.stat().st_size
        return Figure(
            f"{_NODES} nodes, {self._runs} runs", f"{stored:,} measurements in {size / 10**6:,.0f} MB"
        )

    def start(self, *options: str) -> tuple[float, float]:
        return timed(lambda: self.cluster.serve(*options))[0], cpu_seconds(self.pid)

    def stop(self) -> None:
        self.cluster.processes["collector"].terminate()
        self.cluster.processes["collector"].wait()

    def start_and_stop(self) -> tuple[float, float]:
        with contextlib.ExitStack() as stack:
            stack.callback(self.stop)
            return self.start()

    def judge_again(self) -> tuple[float]:
        """The collector's own code in this process, since in a whole run storing the results hides it."""
        with history_store.opened(self._database) as connection:
            last = RunStore(connection).get(self._runs)
            assert last
            memory, started = Memory(BaselineStore(connection), FindingStore(connection)), time.process_time()
            conclusion = conclude(last.plan, last.jobs, catalogue(), memory.baselines_for(last.plan))
            memory.record(last, conclusion, time.time())
            connection.commit()
            return (time.process_time() - started,)

    def new_run(self) -> tuple[float, float]:
        def schedule() -> None:
            command, environment = self.cluster.command(*_STEP), self.cluster.environment
            with subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as cli:
                self.fleet.await_running(_NODES)
                self.fleet.finish_jobs()
                assert json.loads(cli.communicate()[0])["verdict"] == "pass"

        cost, _ = self.cost(schedule)
        return cost.seconds, cost.cpu

    def explain(self) -> tuple[float, float, float]:
        with open_channel(self.cluster.config) as channel:
            stub = FleetServiceStub(channel)
            return self._ask(lambda: stub.Explain(ExplainRequest(node=_NODE)), "explain", _NODE)

    def runs(self) -> tuple[float, float, float]:
        with open_channel(self.cluster.config) as channel:
            return self._ask(lambda: answers.runs(OperatorServiceStub(channel), 50), "runs")

    def _ask(self, call: Callable[[], object], *command: str) -> tuple[float, float, float]:
        call()
        cost, _ = self.cost(lambda: [call() for _ in range(_CALLS)])
        return self.command(*command)[0].seconds, cost.seconds / _CALLS, cost.cpu / _CALLS

    def prune_a_tenth(self) -> Iterator[Figure]:
        self.stop()
        age = (self._runs - self._runs // 10) * history_store.SECONDS_BETWEEN_RUNS
        self.start("--keep-runs", f"{age}s")
        with self.pulse() as trips:
            cost = self.cost(lambda: self.cluster.await_log("collector", "pruned "))[0]
        yield Figure("pruning the oldest tenth", str(cost))
        slow = f"median {statistics.median(trips) * 1000:.0f} ms, longest {max(trips) * 1000:.0f} ms"
        yield Figure("an agent's round trip meanwhile", slow)
        self.fleet.await_connected()
        before = self._database.stat().st_size
        for _ in range(_TURNS):
            self.new_run()
        self.stop()
        growth = self._database.stat().st_size - before
        yield Figure(f"growth of the file in {_TURNS} more runs", f"{growth:,} bytes", "none", growth == 0)
