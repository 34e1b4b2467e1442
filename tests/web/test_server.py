"""The server in this process, where a test can set the collector's state and hold up its threads."""

import asyncio
import contextlib
import re
import socket
import threading
import time

import pytest
from aiohttp import web

from collector.exporter.exporter import Exporter
from collector.exporter.telemetry import Decoder
from collector.model import Judgement, Outcome, RunState, Verdict
from collector.plans.model import Plan, Step
from collector.scheduling.fleet import Node
from collector.server.core import Core
from collector.store.credentials import Role
from collector.store.database import open_database
from collector.store.knowledge import BaselineStore
from collector.verdicts.finding import About, Kind
from collector.verdicts.fingerprints import since_baseline
from collector.verdicts.recovery import OpenFinding
from collector.web import health
from collector.web.delivery import Deliveries, Reply
from collector.web.server import serve_http
from rackproof.names import split_address
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import Series, Telemetry
from tests.lab.simulation import World, names
from tests.web.client import fetch
from tests.web.samples import SETTING

STEP = Step("collective", {})


class Site:
    def __init__(self, core, address):
        self.core, self.address = core, address

    async def get(self, path):
        return await asyncio.to_thread(fetch, self.address, path)

    async def answer(self):
        return re.search(r"<h1>.*</i>(.*)</h1>", (await self.get("/")).body.decode())[1]

    def enrol(self, *nodes):
        with self.core.change() as now:
            for name in nodes:
                self.core.fleet[name] = Node(name, outlet=lambda _: None)
                self.core.credentials.add(Role.AGENT, name, name, now)

    def finish_run(self, **verdicts):
        nodes = {name: Verdict(verdict) for name, verdict in verdicts.items()}
        with self.core.change() as now:
            run = self.core.runs.create(Plan("nightly", tuple(nodes), (STEP,)), "me", now)
            whole, judgements = Verdict.of_whole(nodes.values()), {n: Judgement(v) for n, v in nodes.items()}
            run.state, run.finished_at = RunState.FINISHED, now
            run.outcome = Outcome(whole, (), judgements, (whole,), (nodes,))
            self.core.runs.save_run(run)
            self.core.series.add_verdicts(run)

    def open_finding(self, about, reason, *nodes):
        now, found = time.time(), self.core.memory.open
        found[reason] = OpenFinding(
            len(found), about, Kind.HISTORY, reason, nodes, nodes, STEP, None, None, None, 1, now, now
        )


@pytest.fixture
def serving(tmp_path):
    def run(scenario, host="127.0.0.1"):
        async def main():
            with contextlib.closing(Core(open_database(tmp_path / "collector.db"), tmp_path)) as core:
                async with serve_http((host, 0), core) as listening:
                    await scenario(Site(core, listening.address))

        asyncio.run(main())

    return run


def test_an_empty_collector_says_what_to_do_next(serving):
    async def scenario(site):
        assert "collector token create" in (await site.get("/")).text
        assert "collector diagnose" in (await site.get("/runs")).text
        assert "No open findings" in (await site.get("/findings")).text

    serving(scenario)


def test_no_data_is_never_a_pass(serving):
    async def scenario(site):
        site.enrol("a", "b")
        assert await site.answer() == "No node in service has a recent verdict"
        site.finish_run(a="pass", b="skipped")
        assert await site.answer() == "1 of 2 nodes pass, and none is failing"
        site.finish_run(b="inconclusive")
        assert await site.answer() == "b could not be judged"
        site.finish_run(b="pass")
        assert await site.answer() == "All 2 nodes pass"

    serving(scenario)


def test_a_shared_finding_blames_no_node_and_hides_the_environment(serving):
    async def scenario(site):
        site.enrol("a", "b")
        site.finish_run(a="pass", b="pass")
        change = since_baseline([({"kernel": "6.1"}, {"env.NCCL_ALGO": SETTING, "kernel": "6.5"})])
        site.open_finding(About.FLEET, f"all are slower. {change}", "a", "b")

        assert await site.answer() == "A check fails across the fleet"
        for path in ("/", "/findings", "/nodes/a"):
            page = await site.get(path)
            assert "env.NCCL_ALGO differs, kernel 6.1 → 6.5." in page.text
            assert SETTING.encode() not in page.body
        assert "No open finding blames this node." in page.text

    serving(scenario)


@pytest.mark.parametrize(
    ("age", "part", "is_up", "counts"),
    [(600, "gpu", 1, True), (7200, "gpu", 0, False), (7200, "link", 1, False), (7200, "link", 0, True)],
)
def test_a_fatal_error_counts_for_an_hour_or_while_its_link_is_down(serving, age, part, is_up, counts):
    async def scenario(site):
        site.enrol("a")
        series = [
            Series(id=0, metric="FATAL_ERROR_TIMESTAMP_SECONDS", labels=["d0", part, 'an "error" \\n']),
            Series(id=1, metric="RDMA_PORT_UP", labels=["d0"]),
        ]
        message = Telemetry(series=series, ids=[0, 1], values=[time.time() - age, is_up])
        site.core.series.telemetry["a"] = Decoder().decode(message, time.time())

        assert (await site.answer() == "a has hardware errors") is counts
        assert 'd0 ! fatal: an "error" \\n' in (await site.get("/nodes/a")).text

    serving(scenario)


def test_a_nodes_results_are_set_against_its_baseline(serving):
    world = World(names(2), noise=0)
    for _ in range(5):
        world.run()
    world.slow_down(["n1", "n2"], 0.2)
    world.run()

    async def scenario(site):
        site.enrol("n1")
        await site.core.committed()
        learnt = [(key, *entry) for key, subjects in world.baselines.items() for entry in subjects.items()]
        await site.core.read(lambda connection: (BaselineStore(connection).save(learnt), connection.commit()))

        page = await site.get("/nodes/n1")
        assert "80.0 GB/s 100 GB/s -20.0%" in page.text
        points = re.search(r'<polyline points="(.*?)"', page.body.decode())[1].split()
        *steady, latest = (float(point.partition(",")[2]) for point in points)
        assert len(steady) == 5 and latest > max(steady)

    serving(scenario)


def test_a_run_that_was_pruned_says_so(serving):
    async def scenario(site):
        site.enrol("a")
        site.finish_run(a="pass")
        with site.core.change():
            site.core.runs.pruning.mark_run(1, 86400)

        assert "Run 1 was pruned on 1970-01-02" in (await site.get("/runs/1")).text

    serving(scenario)


def test_a_retired_node_leaves_the_fleet_and_keeps_its_page(serving):
    async def scenario(site):
        site.enrol("a", "b")
        site.finish_run(a="pass", b="fail")
        site.open_finding(About.NODE, "it is slow", "b")
        assert await site.answer() == "b is failing"
        with site.core.change() as now:
            site.core.credentials.revoke(site.core.credentials.of_node("b"), now)

        assert await site.answer() == "The only node passes"
        assert "retired" in (await site.get("/nodes/b")).text

    serving(scenario)


def test_pages_of_runs_do_not_shift_when_a_run_is_added(serving):
    def ids(page):
        return [int(number) for number in re.findall(r"(\d+) nightly", page.text)]

    async def scenario(site):
        for _ in range(30):
            site.finish_run(a="pass")
        first = await site.get("/runs")
        site.finish_run(a="pass")
        second = await site.get("/runs" + re.search(r'rel="next" href="(.*?)"', first.body.decode())[1])

        assert ids(first) + ids(second) == list(range(30, 0, -1))
        assert "Older" not in second.text

    serving(scenario)


@pytest.mark.parametrize(
    ("owner", "name", "slow", "other"),
    [(Exporter, "render", "/metrics", "/runs"), (health, "of_fleet", "/", "/metrics")],
)
def test_slow_rendering_holds_up_neither_the_loop_nor_its_threads(
    serving, monkeypatch, owner, name, slow, other
):
    started, release, real = threading.Event(), threading.Event(), getattr(owner, name)

    def held(*arguments, **options):
        started.set()
        assert release.wait(60)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, held)

    async def scenario(site):
        # More than any pool of threads, which uploads share.
        clients = [await asyncio.open_connection(*split_address(site.address)) for _ in range(40)]
        for _, writer in clients:
            writer.write(f"GET {slow} HTTP/1.0\r\n\r\n".encode())
        try:
            async with asyncio.timeout(30):
                await asyncio.to_thread(started.wait, 30)
                assert (await site.get(other)).status == 200
        finally:
            release.set()
        for reader, writer in clients:
            assert b" 200 " in await reader.readline()
            writer.close()

    serving(scenario)


def test_a_client_that_does_not_read_is_dropped_for_one_that_does():
    size = 32 * 2**20
    deliveries, reply = Deliveries(most_bytes=size * 3 // 2), Reply(bytes(size), "text/plain")

    async def main():
        runner = web.ServerRunner(web.Server(lambda request: deliveries.send(request, reply)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        host, port = runner.addresses[0]
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        await reader.readline()

        assert len((await asyncio.to_thread(fetch, f"{host}:{port}", "/")).body) == size
        assert len(await reader.read()) < size
        writer.close()
        await runner.cleanup()

    asyncio.run(main())


def test_it_listens_on_ipv6(serving):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback")

    async def scenario(site):
        assert site.address.startswith("[::1]:")
        assert (await site.get("/")).status == 200

    serving(scenario, "::1")


def test_a_port_in_use_is_named(serving):
    async def scenario(site):
        message = f"cannot listen on {site.address}: Address already in use. Choose another --http."
        with pytest.raises(StateError, match=re.escape(message)):
            async with serve_http(split_address(site.address), site.core):
                pass

    serving(scenario)
