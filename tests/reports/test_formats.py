"""What reports say, read back by other libraries than those that wrote them."""

import dataclasses
import io
import json
import zipfile

import openpyxl
import pytest
from markdown_it import MarkdownIt

from collector.cli import reporting
from collector.cli.options import Failure
from collector.comparing import judging
from collector.comparing.model import Side
from collector.model import Measurement
from collector.reports import html, markdown, of_comparison, of_run, ranks, workbook
from collector.reports.model import Report, Section, Sheet, Table
from rackproof.v1 import operator_pb2 as pb
from tests.reports import samples
from tests.web.samples import MARKUP
from workloads import spec
from workloads.units import Unit

FORMULAS = [
    "=1+1",
    "+1",
    "-1",
    "@SUM(A1)",
    "{=A1}",
    "http://example.com",
    "007",
    "<r></r></is><f>1</f><is><r></r>",
]
MARKDOWN = [
    MARKUP,
    "a|b \\| `c` *d* _e_ __f__ ~~g~~ [h](i) ![j](k) &amp; <!-- \\",
    "# one",
    "- one",
    "1. one",
    "1.5 s",
    "+3%",
    "---",
    "> one",
    "`@team`|@you www.example.com https://example.com/*a* :fire: #12 $x$",
]


def plain_report(sentences=(), rows=(), sheet=()):
    section = Section("Part", [Table(["A", "B"], rows)])
    return Report("t", "pass", "h", sentences, {}, [section], [Sheet("Data", ["a"], sheet)])


def opened(report):
    return openpyxl.load_workbook(io.BytesIO(workbook.render(report)))


def records(sheet):
    headings, *rows = sheet.values
    return [dict(zip(headings, row, strict=True)) for row in rows]


def test_a_comparison_is_written_in_four_formats_that_agree(tmp_path):
    line = reporting.write_comparison(samples.comparison(), tmp_path / "new" / "out")

    out = tmp_path / "new" / "out"
    assert str(out / "report.html") in line
    assert {path.name for path in out.iterdir()} == {
        f"report.{end}" for end in ("html", "xlsx", "md", "json")
    }
    book = openpyxl.load_workbook(out / "report.xlsx")
    assert book["Summary"]["B3"].value == "tree is worse than base"
    found = {row["test"]: row for row in records(book["Effects"]) if row["metric"] == "bus_bandwidth"}
    assert {name: row["change"] for name, row in found.items()} == {
        "tuned": "better",
        "tree": "worse",
        "same": "no change",
    }
    tree = found["tree"]
    assert tree["interval_low"] < tree["effect"] == pytest.approx(-0.25, abs=0.01)
    assert tree["value"] == pytest.approx(300e9, rel=0.02) and tree["effect"] < tree["interval_high"]
    assert {row["size"] for row in records(book["Measurements"])} == {None, *samples.SIZES}
    document = json.loads((out / "report.json").read_text())
    assert document["verdict"] == "fail"
    assert document["differences"][1]["effect"] == pytest.approx(tree["effect"])
    summary = (out / "report.md").read_text()
    assert summary.startswith("## ❌ fail: tree is worse than base\n")
    assert "env.NCCL_ALGO Ring → tree" in summary


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(Failure, match="out is a file, and a folder is needed"):
        reporting.write_comparison(samples.comparison(), tmp_path / "out")


def test_text_in_a_workbook_never_becomes_a_formula_a_number_or_a_link():
    report = plain_report(FORMULAS, sheet=[[text] for text in [*FORMULAS, float("inf"), "\x1b[1mb\udcff"]])

    cells = opened(report)["Data"]["A"][1:]

    assert [cell.value for cell in cells] == [*FORMULAS, "inf", "b?"]
    assert all(cell.data_type == "s" and cell.quotePrefix and not cell.hyperlink for cell in cells)
    with zipfile.ZipFile(io.BytesIO(workbook.render(report))) as parts:
        assert not any(b"<f>" in parts.read(name) for name in parts.namelist())


def test_rows_beyond_a_sheet_go_on_the_next(monkeypatch):
    monkeypatch.setattr(workbook, "MOST_ROWS", 2)
    book = opened(plain_report(sheet=[[number] for number in range(5)]))
    found = {sheet.title: [row["a"] for row in records(sheet)] for sheet in book.worksheets[1:]}
    assert found == {"Data": [0, 1], "Data 2": [2, 3], "Data 3": [4]}


@pytest.mark.parametrize("text", MARKDOWN)
def test_text_in_markdown_stays_text(text):
    source = markdown.render(plain_report([text], [[text, "end"]])).decode()

    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)

    spans = [token.children for token in tokens if token.type == "inline"]
    assert ["".join(part.content for part in span) for span in spans].count(text) == 2
    assert {part.type for span in spans for part in span} <= {"text", "code_inline"}
    outside_code = "".join(part.content for span in spans for part in span if part.type == "text")
    assert not any(active in outside_code for active in ("@", "www.", "://", ":fire:", "#12", "$"))


def test_markdown_fits_in_a_github_comment_and_keeps_the_conclusion():
    source = markdown.render(plain_report(["the answer"], [["é" * 5000, "é" * 5000]] * 500)).decode()
    assert len(source.encode()) < 65_536 and "the answer" in source and "cut short" in source


def blocks(report, kind):
    return [block for section in report.sections for block in section.blocks if block.kind == kind]


def test_the_heat_map_picks_out_the_straggler_and_not_the_noise():
    report = of_comparison.report(samples.comparison())

    compute = next(each for each in blocks(report, "heat") if each.metric == "trace_compute")
    marked = [(strip.name, cell.name) for strip in compute.strips for cell in strip.cells if cell.shade]
    assert marked == [("tree", "rank 5")]
    (steady, *_) = ranks.heat_maps("", {"a": samples.side("a").measurements["collective"][0]}, "collective")
    assert {cell.shade for cell in steady.strips[0].cells} == {0}
    (timeline,) = blocks(report, "timeline")
    assert timeline.bars[0].times == pytest.approx([0.1, 0.04, 0.004, 0.006], rel=0.02)


def test_a_time_of_each_device_has_a_heat_map_whatever_a_plug_in_calls_it(monkeypatch):
    def metric(name, unit, scope, headline):
        return spec.Metric(name, unit, spec.Better.LOWER, "", scope, headline)

    metrics = (
        metric("kernel_time", Unit.SECONDS, spec.Scope.DEVICE, spec.EVERY_POINT),
        metric("curve", Unit.SECONDS, spec.Scope.DEVICE, spec.SMALLEST_SIZE),
        metric("memory", Unit.BYTES, spec.Scope.DEVICE, spec.EVERY_POINT),
    )
    monkeypatch.setattr(
        ranks, "catalogue", lambda: {"own": spec.Workload("own", "", object, metrics, "", "")}
    )
    measured = [
        Measurement(m.name, 1.0, m.unit.value, ("n1",), devices={"n1": gpu})
        for m in metrics
        for gpu in ("gpu0", "gpu1")
    ]

    assert [each.metric for each in ranks.heat_maps("", {"": measured}, "own")] == ["kernel_time"]


def test_the_baseline_is_in_each_chart_of_many_variants():
    tests = [samples.side(f"v{number}", repeats=2) for number in range(7)]
    (drawn,) = blocks(of_comparison.report(judging.compare("", samples.side("base"), tests)), "charts")
    assert [[line.name for line in chart.lines] for chart in drawn.charts] == [
        ["base", "v0", "v1", "v2", "v3", "v4"],
        ["base", "v5", "v6"],
    ]


@pytest.mark.parametrize(
    ("test", "headline"),
    [
        (samples.side("b"), "No change from a"),
        (samples.side("b", rate=500e9), "b is better than a"),
        (samples.side("b", rate=500e9, straggler=0), "b is worse than a in some metrics"),
        (samples.side("b", rate=100e9, repeats=1), "Too few repeats to tell a change from a"),
        (Side("b", {}, failures=["it crashed"]), "b did not run properly"),
        (Side("b", {}), "Nothing can be compared with a"),
    ],
)
def test_a_comparison_opens_with_what_matters_most(test, headline):
    report = of_comparison.report(judging.compare("", samples.side("a"), [test]))
    assert report.headline == headline
    assert all(headline.encode() in render(report) for render in (html.render, markdown.render))
    assert opened(report)["Summary"]["B3"].value == headline


def test_a_side_with_nothing_in_common_is_not_called_unchanged_and_the_report_says_why():
    base = samples.side("a")
    other = Side("c", {next(iter(base.values))._replace(metric="other"): [1, 1]})

    among, alone = (
        of_comparison.report(judging.compare("", base, tests))
        for tests in ([samples.side("b"), other], [other])
    )

    assert among.headline == "c cannot be compared with a"
    assert all(b"c has collective other" in render(alone) for render in (html.render, markdown.render))


def test_a_large_run_names_its_slow_nodes_in_a_small_file():
    report = of_run.report(samples.fleet_run(1000, slow=["gpu0140", "gpu0833"]), None, {})

    assert report.headline == "gpu0140 and gpu0833 failed"
    (heat,) = blocks(report, "heat")
    assert {cell.name for cell in heat.strips[0].highest} == {"gpu0140:gpu3", "gpu0833:gpu3"}
    assert len(html.render(report)) < 500_000


def test_unlike_nodes_do_not_share_a_chart():
    classes = {f"gpu{number:04}": "old" if number <= 4 else "new" for number in range(1, 9)}
    drawn, _ = blocks(of_run.report(samples.fleet_run(8), None, classes), "charts")
    assert [len(chart.rows) for chart in drawn.charts if chart.kind == "bars"] == [2, 2]


@pytest.mark.parametrize(
    ("state", "verdict", "status", "headline"),
    [
        (pb.RUN_STATE_FINISHED, pb.VERDICT_PASS, "pass", "All 4 nodes passed"),
        (pb.RUN_STATE_FINISHED, pb.VERDICT_FAIL, "fail", "It failed, and no node is to blame"),
        (pb.RUN_STATE_CANCELLED, pb.VERDICT_INCONCLUSIVE, "inconclusive", "It was cancelled before its end"),
        (pb.RUN_STATE_RUNNING, 0, "running", "It has not ended: 3 of 3 jobs so far finished"),
    ],
)
def test_a_run_opens_with_how_it_ended(state, verdict, status, headline):
    run = samples.fleet_run(4)
    run.state, run.verdict = state, verdict
    report = of_run.report(run, None, {})
    assert (report.status, report.headline) == (status, headline)
    assert headline.encode() in html.render(report)


def test_a_better_variant_does_not_hide_a_failed_node():
    better = dataclasses.replace(samples.comparison(), differences=samples.comparison().differences[:1])
    better = dataclasses.replace(better, tests=better.tests[:1])
    report = of_run.report(samples.fleet_run(4, slow=["gpu0002"]), better, {})
    assert (better.verdict, report.status, report.headline) == ("pass", "fail", "gpu0002 failed")


def test_an_import_tells_of_each_log_once():
    run = samples.fleet_run(2)
    run.kind, run.verdict, run.jobs[1].verdict = "import", pb.VERDICT_FAIL, pb.VERDICT_FAIL
    run.jobs[0].source, run.jobs[1].source = "good.log", "bad.log"
    run.jobs[1].reasons.append("wrong values")
    run.reasons.append("bad.log: wrong values")

    report = of_run.report(run, None, {})

    assert (report.headline, report.conclusion) == ("bad.log failed", ["bad.log: wrong values"])
