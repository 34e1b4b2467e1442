"""Records what a release stores, and what it says of that: python -m tests.released.record TREE OUT

TREE is a checkout of the release. OUT is then a fixture for `test_released.py`, and is never edited.
"""

import json
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.lab.cluster import PLUGINS, Cluster, wait_for
from tests.lab.tool_logs import nccl_log

KEPT = {
    "collector": ["collector.db", "ca.pem", "operator.yaml", "files"],
    "n1": ["credential.json", "spool.db"],
    "n3": ["credential.json", "spool.db"],
}
_EXPERIMENT = """\
name: counts
nodes: n1
variants: {usual: {params: {count: 3}}, fewer: {params: {count: 2}, env: {NCCL_ALGO: Tree}}}
repeats: 2
steps: {workload: scripted}
"""
_TOO_MUCH = "{name: strict, nodes: n2, steps: {workload: scripted, expect: {metric: index, min: 5}}}"
_QUESTIONS = [
    *(["show", str(run)] for run in range(1, 8)),
    ["logs", "1"],
    ["baseline", "show"],
    ["schedules", "list"],
    ["explain", "n2"],
]


def record(cluster, out):
    cluster.serve().join("n1", "n2", "n3", options=["--label", "rack=r1"])
    cluster.run("scripted")
    for _ in range(3):
        cluster.run("memory-copy", "--nodes", "n2", sizes="1MiB", expect=None)
    cluster.cli("baseline", "accept", "--reason", "new memory", expect=0)
    cluster.run(cluster.plan(_TOO_MUCH), expect=1)
    cluster.run(cluster.plan(_EXPERIMENT))
    (cluster.folder / "nccl.log").write_text(nccl_log())
    cluster.cli("import", "nccl.log", "--at", "2024-05-06", expect=0)
    cluster.cli("drain", "n2", "--reason", "ticket 77", expect=0)
    cluster.schedule("scripted", "--cron", "0 2 * * *", "--timezone", "Europe/Berlin", "--max-nodes", "50%")
    cluster.cli("schedules", "pause", "scripted", expect=0)
    cluster.cli("token", "revoke", "--node", "n3", expect=0)
    (out / "viewer.yaml").write_text(cluster.token("--role", "viewer") + "\n")
    answers = {" ".join(question): cluster.json(*question, expect=None) for question in _QUESTIONS}
    (out / "answers.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")

    # The last run is half in the database and half in the spool.
    cluster.await_measurements(cluster.schedule("scripted", "--nodes", "n1", count=3, gate="go"), 3)
    cluster.kill("collector", signal.SIGTERM)
    [job] = (cluster.folder / "n1" / "jobs").iterdir()
    (job / "go").touch()
    spool = sqlite3.connect(cluster.folder / "n1" / "spool.db")
    wait_for(lambda: spool.execute("SELECT 1 FROM records WHERE ending").fetchone(), "ending")
    spool.close()


def main(tree, out):
    out.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        with Cluster(folder) as cluster:
            cluster.environment["PYTHONPATH"] = os.pathsep.join(map(str, [tree, tree / "proto", PLUGINS]))
            record(cluster, out)
        for owner, names in KEPT.items():
            (out / owner).mkdir()
            for name in names:
                shutil.move(Path(folder, owner, name), out / owner)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
