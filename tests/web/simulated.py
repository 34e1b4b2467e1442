"""A real collector with SIMULATED agents, of which a few are slow, offline, drained or in trouble.

`python -m tests.web.simulated 1000` times the pages of such a fleet, and leaves it up to be looked at.
"""

import asyncio
import contextlib
import random
import resource
import signal
import statistics
import sys
import tempfile
import threading
import time

import psutil

from agent.packing import Packer
from benchmarks import simulated_node
from benchmarks.simulated_agent import SimulatedAgent, Tally
from rackproof.join_token import JoinToken
from rackproof.telemetry import Metric
from tests.lab.cluster import Cluster
from tests.web.client import fetch

RATE = 370e9
# They bring a node to 400 series.
_COUNTERS = {
    (Metric.RDMA_ERRORS_TOTAL, (f"mlx5_{i}", f"counter_{n}")): 0 for i in range(8) for n in range(25)
}


class Agent(SimulatedAgent):
    def __init__(self, number, token, fleet):
        super().__init__(number, token, fleet.tally)
        self.name, self._fleet = f"gpu{number:04}", fleet
        self.labels = {"switch": f"leaf{(number - 1) // 32 + 1:02}"}
        self._random = random.Random(number)

    def telemetry(self, *, is_first):
        if is_first:
            self._packer = Packer()
        readings = simulated_node.readings() | _COUNTERS
        readings |= {(Metric.GPU_TEMPERATURE_CELSIUS, (f"gpu{i}", "core")): 40 + i for i in range(8)}
        readings |= {(Metric.GPU_TEMPERATURE_CELSIUS, (f"gpu{i}", "memory")): 35 for i in range(8)}
        if self.name == self._fleet.erring:
            readings[Metric.FATAL_ERROR_TIMESTAMP_SECONDS, ("gpu3", "gpu", "xid_79")] = time.time() - 600
        return self._packer.pack(readings, simulated_node.HARDWARE)

    def latency(self, nodes, size):
        speed = min(self._fleet.slow.get(node, 1) for node in nodes)
        return 2e-5 * self._random.gauss(1, 0.01) + size / (RATE * speed * self._noise)

    def _obey(self, message):
        super()._obey(message)
        if message.HasField("start"):
            self._noise = self._random.gauss(1, 0.004)
            self.finish_job()


class Fleet:
    def __init__(self, cluster, count):
        def at(share):
            return f"gpu{round(count * share):04}"

        self.cluster, self.count, self.tally = cluster, count, Tally()
        self.slow = {at(0.14): 0.52, at(0.52): 0.88, at(0.83): 0.74}
        self.offline, self.drained, self.erring = [at(0.3), at(0.91)], at(0.67), at(0.41)
        self._loop, self._streams = asyncio.new_event_loop(), {}
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._do(self._disconnect(list(self._streams)))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def live_a_day(self, sizes):
        self._do(self._connect(JoinToken.decode(self.cluster.token())))
        self.run = self.cluster.run("collective", "--group", "pairs", sizes=sizes, expect=1)
        self.cluster.cli("drain", self.drained, "--reason", "waiting for a new cable", expect=0)
        self._do(self._disconnect(self.offline))
        for name in self.offline:
            self.cluster.await_log("collector", f"{name} disconnected")
        return self

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(200)

    async def _connect(self, token):
        agents = [Agent(number, token, self) for number in range(1, self.count + 1)]
        self._streams = {agent.name: asyncio.create_task(agent.run()) for agent in agents}
        for stream in self._streams.values():
            # The event loop logs what this raises. Otherwise the node would only be seen to go offline.
            stream.add_done_callback(lambda ended: ended.cancelled() or ended.result())
        while self.tally.connected < self.count:
            await asyncio.sleep(0.05)

    async def _disconnect(self, names):
        for name in names:
            self._streams[name].cancel()
        await asyncio.gather(*(self._streams[name] for name in names), return_exceptions=True)


def _time_the_pages(fleet):
    address, collector = fleet.cluster.http, psutil.Process(fleet.cluster.processes["collector"].pid)
    for path in ("/", f"/nodes/{min(fleet.slow)}", "/runs", "/runs/1", "/runs/1/jobs/1", "/metrics"):
        seconds, cpu = [], []
        for _ in range(5):
            started, before = time.perf_counter(), sum(collector.cpu_times()[:2])
            packed = len(fetch(address, path, {"Accept-Encoding": "gzip"}).body)
            seconds.append(time.perf_counter() - started)
            cpu.append(sum(collector.cpu_times()[:2]) - before)
        cost = f"{statistics.median(seconds):.2f} s (collector CPU {statistics.median(cpu):.2f} s)"
        size = len(fetch(address, path).body)
        print(f"{path:16} {cost}, {size / 1e3:,.0f} kB, {packed / 1e3:,.0f} kB with gzip", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder) as cluster,
        Fleet(cluster.serve(), int(sys.argv[1])) as fleet,
    ):
        _time_the_pages(fleet.live_a_day("8B..1GiB"))
        print(
            f"export RACKPROOF_CONFIG={cluster.config}\nhttp://{cluster.http}/ is up until Ctrl-C.",
            flush=True,
        )
        signal.pause()
