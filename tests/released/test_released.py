"""What a release stored must open whole in every later one. `record.py` makes the folders beside this file.

The keys and secrets in them belong to no real collector.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.lab.cluster import Cluster, values

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


def lost(then, now, path=""):
    """Where `now` lacks or changes what `then` had. It may add keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [place for key in then for place in lost(then[key], now.get(key, ...), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [place for i, item in enumerate(then) for place in lost(item, now[i], f"{path}[{i}]")]
    return [] if then == now else [f"{path}: {then!r} is now {now!r}"]


def test_the_comparison_allows_only_added_keys():
    assert not lost({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3})
    assert lost({"a": [{"b": None}]}, {"a": [{}]})
    assert lost({"a": [1]}, {"a": [1, 1]})


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_the_database_credentials_and_spool_of_a_release_open_whole(stored, tmp_path):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    with Cluster(tmp_path) as cluster:
        cluster.serve()
        cluster.start_agent("n1", "--collector", cluster.address)
        revoked = cluster.start_agent("n3", "--collector", cluster.address)

        # Half of its measurements, and its end, were waiting in the spool.
        cluster.await_measurements({"id": 8}, 6)
        interrupted = cluster.json("show", 8, "--wait")
        assert values(interrupted, "index") == [0, 1, 2, 3, 4, 5]
        assert revoked.wait(60) == 4

        viewer = tmp_path / "viewer.yaml"
        viewer.write_text(re.sub("address: .*", f"address: {cluster.address}", viewer.read_text()))
        for question, answer in json.loads((tmp_path / "answers.json").read_text()).items():
            now = cluster.json(*question.split(), "--config", viewer, expect=None)
            if question.startswith("explain"):
                now |= {key: answer[key] for key in ("state", "last_seen")}
            assert lost(answer, now, question) == []

        assert cluster.run("scripted", "--nodes", "n1")["id"] == "9"
