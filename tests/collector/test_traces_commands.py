"""`collector trace summary` and `collector trace merge`."""

import gzip
import json
from collections import defaultdict

import pytest
from typer.testing import CliRunner

from collector.cli.options import Failure
from collector.cli.trace_commands import app
from tests.lab.traces import ALL_REDUCE, BASE, document, kernel, launched, write, write_job


def trace(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def merged(folder, *options):
    """The events, each with the name of its process."""
    trace("merge", folder, "-o", folder / "all.json.gz", *options)
    events = json.loads(gzip.decompress((folder / "all.json.gz").read_bytes()))["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    return [event | {"process": names[event["pid"]]} for event in events]


def test_the_json_has_the_keys_that_scripts_rely_on(tmp_path):
    found = json.loads(trace("summary", write_job(tmp_path, steps=2, straggler=3), "--json").stdout)

    expected = {"file": str(tmp_path / "rank0.json.gz"), "rank": 0, "total": 3290e-6, "busy": 3240e-6}
    expected |= {"idle": 50e-6, "compute": 2000e-6, "communication": 1400e-6}
    expected |= {"exposed_communication": 1200e-6, "exposed_memcpy": 40e-6}
    assert expected.items() <= found["ranks"][0].items()
    assert (found["straggler"], found["ranks"][0]["overlap"]) == (3, pytest.approx(1 / 7))


def test_the_summary_opens_with_its_conclusions_and_names_cannot_steer_the_terminal(tmp_path):
    write_job(tmp_path, 5, straggler=0)
    for rank in (2, 3):
        (tmp_path / f"rank{rank}.json.gz").unlink()
    write(tmp_path / "rank4.json.gz", document([kernel(0, 9000, "[bold]\x1b]0;x")], 4, 5))

    text = trace("summary", tmp_path).stdout

    assert text.startswith("Straggler: rank 0, last to reach 3 of 3 collectives.\nMissing 2 of 5 ranks: 2-3.")
    assert "4.00 MiB" in text and "[bold]]0;x" in text


@pytest.mark.parametrize("command", ["summary", "merge"])
def test_a_truncated_trace_is_bad_input_and_nothing_is_written(tmp_path, command):
    cut = write_job(tmp_path / "in") / "rank2.json.gz"
    cut.write_bytes(cut.read_bytes()[:-30])

    with pytest.raises(Failure, match=r"rank2\.json\.gz is truncated") as raised:
        trace(command, cut.parent, *(["-o", tmp_path / "out.json"] if command == "merge" else []))

    assert raised.value.status == 2 and list(tmp_path.iterdir()) == [cut.parent]


def test_a_merge_labels_the_ranks_and_keeps_each_flow_within_its_own(tmp_path):
    events = merged(write_job(tmp_path, 3, steps=2))

    slices = {(e["pid"], e["tid"], e["ts"]): e for e in events if e["ph"] == "X"}
    flows = defaultdict(list)
    for event in events:
        if event["ph"] in "sf":
            flows[event["id"]].append(slices[event["pid"], event["tid"], event["ts"]])
    assert len(slices) == 2 * len(flows) == 3 * 2 * 3 * 2
    assert all(call["args"]["correlation"] == work["args"]["correlation"] for call, work in flows.values())
    assert {(call["process"], work["process"]) for call, work in flows.values()} == {
        (f"rank {rank}: CPU", f"rank {rank}: GPU 0") for rank in range(3)
    }


@pytest.mark.parametrize(("options", "spread"), [((), 5000.25), (("--align",), 0)])
def test_clocks_are_aligned_on_the_ends_of_collectives_only_on_request(tmp_path, options, spread):
    events = merged(write_job(tmp_path, steps=1, straggler=1, clocks={0: 5000, 2: -0.25}), *options)

    ends = [event["ts"] + event["dur"] for event in events if event["name"] == ALL_REDUCE]
    assert max(ends) - min(ends) == spread
    assert {e["ts"] for e in events if e["ph"] == "f"} == {e["ts"] for e in events if e.get("tid") in (7, 20)}


def test_old_and_odd_ids_stay_paired_and_bases_are_reconciled(tmp_path):
    for rank in (0, 1):
        events = [*launched(kernel(10, 1, tid="stream 7"), "0xa"), *launched(kernel(20, 1, pid="0"), 2**62)]
        write(tmp_path / f"{rank}.json", document(events, rank, 2, base=BASE + rank * 1500))

    events = merged(tmp_path)

    starts, ends = ([event["id"] for event in events if event["ph"] == phase] for phase in "sf")
    assert starts == ends and len(set(starts)) == 4 and max(starts) < 2**53
    assert [event["ts"] for event in events if event.get("cat") == "kernel"] == [10, 20, 11.5, 21.5]
    assert [e["args"]["name"] for e in events if e["name"] == "thread_name"] == ["stream 7"] * 2


def test_a_merge_is_never_read_as_a_rank_and_never_replaces_one(tmp_path):
    assert merged(write_job(tmp_path, 2)) == merged(tmp_path)

    with pytest.raises(Failure, match="is a merged trace"):
        trace("summary", tmp_path / "all.json.gz")
    with pytest.raises(Failure, match="is one of the traces to merge"):
        trace("merge", tmp_path, "-o", tmp_path / "rank0.json.gz")
