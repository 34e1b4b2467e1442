"""`collector demo`: the whole product on one machine, with one slow node to find."""

import importlib.util
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

from collector import wording
from collector.cli import runs, starting
from collector.cli.client import TIMEOUT, connect
from collector.cli.demo.cluster import LocalCluster, local_cluster
from collector.cli.options import Exit, Failure
from collector.cli.progress import follow
from collector.cli.terminal import note
from rackproof.v1 import operator_pb2 as pb

_NODES = ("node1", "node2", "node3", "node4")
_RATE, _SLOW_RATE = 40_000_000, 16_000_000
_HERE = Path(__file__).parent


def demo(*, keep: bool, as_json: bool) -> Exit:
    if importlib.util.find_spec("torch") is None:
        raise Failure('the demo needs torch. In the project\'s folder, run: pip install ".[torch]"')
    # The cluster is taken down however the demo is ended.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    planted = random.choice(_NODES)
    note(
        f"Starting a collector and {len(_NODES)} agents on this machine's CPU.\n"
        f"Planting a fault: the kernel paces each node's sockets to {_RATE / 1e6:g} MB/s, and {planted}'s "
        f"to {_SLOW_RATE / 1e6:g} MB/s.\nThe collector is not told, and has no threshold for it.\n"
    )
    folder = Path(tempfile.mkdtemp(prefix="rackproof-demo-"))
    kept = False
    try:
        with local_cluster(folder) as cluster:
            cluster.start({name: _paced(_SLOW_RATE if name == planted else _RATE) for name in _NODES})
            run = _run(cluster, whole=as_json)
            runs.report(run, as_json=as_json)
            status = _grade(run, planted)
            if keep:
                _leave_up(cluster, planted)
                kept = True
            return status
    finally:
        if not kept:
            shutil.rmtree(folder, ignore_errors=True)


def _paced(rate: int) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(_HERE / "site"), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "RACKPROOF_DEMO_BYTES_PER_SECOND": str(rate)}


def _run(cluster: LocalCluster, *, whole: bool) -> pb.Run:
    request = pb.ScheduleRequest(plan=starting.read_file(str(_HERE / "plan.yaml"), "plan"))
    with connect(cluster.config) as stub:
        run = stub.Schedule(request, timeout=TIMEOUT).run
        follow(stub, run)
        note("")
        return runs.fetch(stub, run.id, whole=whole)


def _grade(run: pb.Run, planted: str) -> Exit:
    failed = [node.name for node in run.nodes if node.verdict == pb.VERDICT_FAIL]
    passed = [node.name for node in run.nodes if node.verdict == pb.VERDICT_PASS]
    if failed == [planted] and len(passed) == len(_NODES) - 1:
        note(f"\nFound the planted node, {planted}, from measurements alone. The others passed.")
        return Exit.OK
    blamed = wording.listed(failed) or "no node"
    note(f"\nThe demo went wrong: {planted} was planted, {blamed} failed, and {len(passed)} passed.")
    return Exit.FAIL


def _leave_up(cluster: LocalCluster, planted: str) -> None:
    pids = " ".join(str(process.pid) for process in cluster.processes.values())
    cluster.processes.clear()
    note(
        f"\nThe cluster is still up. Its fleet page is at {cluster.page_url}\n"
        f"and its metrics are at {cluster.page_url}metrics\n"
        f"  export RACKPROOF_CONFIG={cluster.config}\n"
        f"  collector explain {planted}\n"
        "  collector diagnose --set sizes=4MiB\n"
        f"Stop it with: kill {pids}\n"
        f"Its files stay in {cluster.folder} until you remove them."
    )
