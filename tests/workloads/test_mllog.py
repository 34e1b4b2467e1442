"""MLPerf logs, through `collector import`."""

import json

import pytest

from collector.cli import imports
from collector.cli.options import Failure
from tests.collector.test_imports import dry_run
from tests.lab import needs
from tests.lab.cluster import values
from tests.lab.tool_logs import KEEPINGS, nccl_log
from workloads.training.dlrm.logs import read


def log(start=1000, *, benchmark="dlrm", auc=0.81, status="success"):
    """The run takes 90.5 s."""
    events = [
        (0, "submission_benchmark", benchmark, {}),
        (1, "init_start", None, {}),
        (10, "run_start", None, {}),
        (50, "eval_accuracy", 0.7, {}),
        (100, "eval_accuracy", auc, {}),
        (100.5, "run_stop", None, {"status": status}),
    ]
    records = [
        {"time_ms": (start + at) * 1000, "key": k, "value": v, "metadata": m} for at, k, v, m in events
    ]
    return "".join(f":::MLLOG {json.dumps(record)}\n" for record in records)


def figures(job):
    return {value.metric: value.value for value in job.values}


@pytest.mark.parametrize("keeping", KEEPINGS)
def test_a_run_gives_its_last_auc_and_its_time_however_it_was_kept(tmp_path, keeping):
    (file := tmp_path / "log").write_bytes(KEEPINGS[keeping](log()))
    [job] = imports.read([str(file)], None, None)
    assert (job.workload, job.reasons) == ("dlrm", [])
    assert {m.metric: m.value for m in job.measurements} == {"auc": 0.81, "time_to_target": 90.5}


def test_runs_are_told_apart_by_time_and_not_by_the_order_of_lines():
    lines = (log() + log(5000, auc=0.9) + log(9000, benchmark="bert")).splitlines()
    first, second = read("\n".join(reversed(lines)))
    assert [figures(first)["auc"], figures(second)["auc"]] == [0.81, 0.9]
    assert first.notes == ["the log also holds a run of bert, which is not read"]


def test_an_attempt_that_died_early_adds_nothing_to_the_time():
    [job] = read("".join(log(500).splitlines(keepends=True)[:3]) + log())
    assert figures(job)["time_to_target"] == 90.5


@pytest.mark.parametrize(
    ("text", "gaps"),
    [
        (log(status="aborted"), ["the run did not reach its target: its status is aborted"]),
        (log()[:-30], ["line 6 is damaged", "the log ends before the run did"]),
    ],
)
def test_a_run_that_did_not_reach_its_target_has_no_time(text, gaps):
    [job] = read(text)
    assert (figures(job), job.gaps) == ({"auc": 0.81}, gaps)


def test_an_auc_that_is_no_number_fails():
    [job] = read(log(auc=float("nan")))
    assert job.failure == "line 5 gives an AUC of nan" and "auc" not in figures(job)


@pytest.mark.parametrize("benchmark", ["resnet", "dlrm_dcnv2"])
def test_another_benchmark_is_refused_by_name_unless_the_log_holds_more(tmp_path, benchmark):
    (file := tmp_path / "log").write_text(log(benchmark=benchmark))
    with pytest.raises(Failure, match=f"is an MLPerf log of {benchmark}. Only those of dlrm"):
        imports.read([str(file)], None, None)
    file.write_text(nccl_log() + log(benchmark=benchmark))
    assert [job.workload for job in imports.read([str(file)], None, None)] == ["nccl-tests"]


def test_intels_excerpt_gives_its_auc_and_no_time():
    run = dry_run(needs.corpus("mllog") / "intel_dlrm_16_sockets_excerpt.log")
    assert (values(run, "auc"), values(run, "time_to_target")) == ([0.8029932354924052], [])
    assert run["verdict"] == "inconclusive" and "no run_start" in run["reasons"][0]
