"""Open findings, as alerts and dashboards read them."""

import dataclasses
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from collector.exporter import findings
from collector.exporter.exposition import Exposition
from collector.plans.model import Runtime, Step
from collector.verdicts.finding import About, Kind
from collector.verdicts.recovery import OpenFinding

CRASH = OpenFinding(
    id=1,
    about=About.NODE,
    kind=Kind.INTEGRITY,
    reason="rank 0 was killed",
    nodes=("n1",),
    subjects=(),
    step=Step("ib", {}, runtime=Runtime("nightly")),
    series=None,
    value=None,
    reference=None,
    run_id=1,
    opened_at=100,
    seen_at=100,
)


def slowdown(value, reference, metric="bandwidth", unit="bytes/s", **changes):
    series = json.dumps({"metric": metric, "unit": unit})
    fields = {"kind": Kind.PEERS, "subjects": ("n1:mlx5_0",), "series": series} | changes
    return dataclasses.replace(CRASH, value=value, reference=reference, **fields)


def exported(*found):
    exposition = Exposition()
    exposition.add(findings.samples(found, ["n1", "n2"]))
    families = text_string_to_metric_families(b"".join(exposition.pieces()).decode())
    return {f.name.removeprefix("rackproof_"): [(s.labels, s.value) for s in f.samples] for f in families}


def test_a_slowdown_has_its_size_and_both_figures_with_their_unit():
    series = exported(slowdown(26e-6, 20e-6, "latency", "seconds"))

    labels = {"node": "n1", "device": "mlx5_0", "workload": "ib", "check": "peers", "metric": "latency"}
    assert series["regression_ratio"] == [(labels, pytest.approx(0.3))]
    assert series["regression_value"] == [(labels | {"unit": "seconds"}, 26e-6)]
    assert series["regression_reference"] == [(labels | {"unit": "seconds"}, 20e-6)]
    assert series["node_findings"] == [({"node": "n1"}, 1), ({"node": "n2"}, 0)]


def test_a_crash_has_an_opening_time_and_no_size():
    series = exported(CRASH)

    assert [value for _, value in series["finding_opened_timestamp_seconds"]] == [100]
    assert [name for name in series if "regression" in name] == []


@pytest.mark.parametrize("order", [1, -1])
def test_findings_with_the_same_labels_give_the_largest_ones_figures_and_the_oldest_time(order):
    series = exported(*[slowdown(90, 100, opened_at=5), slowdown(5, 10, opened_at=9)][::order])

    names = ["regression_ratio", "regression_value", "regression_reference"]
    assert [value for name in names for _, value in series[name]] == [0.5, 5, 10]
    assert [value for _, value in series["finding_opened_timestamp_seconds"]] == [5]


@pytest.mark.parametrize(
    ("about", "subjects", "subject"),
    [
        (About.FLEET, ("n1", "n2"), ""),
        (About.SOFTWARE, ("n1", "n2"), "nightly"),
        (About.GROUP, ("n1", "n2"), "n[1-2]"),
        (About.PATH, ("n1:mlx5_0 n2:mlx5_0",), "n1:mlx5_0 n2:mlx5_0"),
        (About.SWITCH, ('leaf "2"\\\n',), 'leaf "2"\\\n'),
    ],
)
def test_a_finding_that_blames_no_node_has_a_subject_and_no_node(about, subjects, subject):
    series = exported(slowdown(8, 10, about=about, nodes=("n1", "n2"), subjects=subjects))

    [(labels, _)] = series["shared_regression_ratio"]
    assert (labels["about"], labels["subject"], "node" in labels) == (about, subject, False)
    assert [labels["about"] for labels, count in series["shared_findings"] if count] == [about]
    assert [count for _, count in series["node_findings"]] == [0, 0]
