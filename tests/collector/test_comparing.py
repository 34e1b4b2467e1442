import math

import pytest
from scipy import stats

from benchmarks.comparison import rates
from collector.comparing import conclusion, sides
from collector.comparing.judging import compare
from collector.comparing.model import Change, Point, Side
from collector.model import Verdict
from rackproof.v1 import operator_pb2 as pb

TIME = Point("transformer", "step_time", (), "seconds", False)
RATE = Point("collective", "bus_bandwidth", (("size", "1024"),), "bytes/s", True)
STEADY = [100, 100.5, 99.5, 100.2, 99.8]
POINTS = [TIME._replace(metric=f"metric{number}") for number in range(20)]


def difference(before, after, point=TIME):
    [found] = compare("", Side("a", {point: before}), [Side("b", {point: after})]).differences
    return found


def scaled(values, factor):
    return [value * factor for value in values]


@pytest.mark.parametrize("tests", [1, 2])
def test_identical_variants_rarely_differ_and_a_change_of_5_percent_is_found(tests):
    alarms, found = rates(300, noise=0.01, tests=tests)

    assert alarms <= 0.05 and found >= 0.95


def test_the_interval_of_one_difference_is_that_of_scipys_t_test():
    before, after = [10.1, 9.8, 10.3, 10.0], [10.9, 11.2, 10.6]

    expected = stats.ttest_ind([*map(math.log, after)], [*map(math.log, before)]).confidence_interval(0.96)

    assert difference(before, after).interval == pytest.approx([math.expm1(end) for end in expected])
    assert difference(before, after).effect == pytest.approx(stats.gmean(after) / stats.gmean(before) - 1)


def test_a_difference_that_is_clear_alone_is_not_among_many():
    before, after = [100, 102, 98, 101, 99], [103, 105, 101, 104, 102]
    many = dict.fromkeys(POINTS, before)

    among = compare("", Side("a", many), [Side("b", many | {POINTS[0]: after})]).differences[0]

    assert (difference(before, after).change, among.change) == (Change.WORSE, Change.TOO_FEW)
    assert among.interval[0] < 0


@pytest.mark.parametrize(
    ("before", "after", "point", "change"),
    [
        (STEADY, scaled(STEADY, 1.05), TIME, Change.WORSE),
        (STEADY, scaled(STEADY, 1.05), RATE, Change.BETTER),
        (STEADY, scaled(STEADY, 0.95), RATE, Change.WORSE),
        (STEADY, scaled(STEADY, 1.015), TIME, Change.NONE),
        ([5, 5, 5], [5, 5, 5], TIME, Change.NONE),
        ([5, 5, 5], [6, 6, 6], TIME, Change.WORSE),
        ([80, 120, 100], [82, 121, 99], TIME, Change.TOO_FEW),
        ([100], [200], TIME, Change.TOO_FEW),
        (STEADY, [200], TIME, Change.TOO_FEW),
        ([0, 0, 0], [0, 0, 0], TIME, Change.NONE),
        ([0, 0, 0], [1, 1.1, 0.9], TIME, Change.WORSE),
        ([1, 1.1, 0.9], [0, 0, 0], TIME, Change.BETTER),
        ([0, 0, 0], [0, 0, 1], TIME, Change.TOO_FEW),
    ],
)
def test_each_difference_gets_the_word_that_its_repeats_support(before, after, point, change):
    assert difference(before, after, point).change is change


def test_the_verdict_and_the_conclusion_follow_the_worst_news():
    base = Side("a", {TIME: STEADY, RATE: STEADY})
    mixed = Side("b", {TIME: scaled(STEADY, 1.1), RATE: scaled(STEADY, 1.2)})
    broken, same = Side("c", {}, failures=["n1: rank 0 crashed"]), Side("d", {TIME: STEADY})

    everything = compare("", base, [mixed, broken, same])

    assert conclusion.sentences(everything) == [
        "b is worse than a in transformer step_time (+10.0%), "
        "and better in collective bus_bandwidth size=1KiB (+20.0%).",
        "c did not run properly: n1: rank 0 crashed.",
        "d shows no change from a in 1 metric.",
    ]
    assert everything.notes == ["a has collective bus_bandwidth size=1KiB, and d does not"]
    assert everything.verdict is Verdict.FAIL
    assert compare("", base, [same]).verdict is Verdict.PASS
    assert compare("", base, [same, broken]).verdict is Verdict.INCONCLUSIVE
    assert compare("", base, [Side("e", {TIME: [100]})]).verdict is Verdict.INCONCLUSIVE


def test_a_repeats_groups_make_one_value_and_a_repeat_with_a_failed_job_makes_none():
    run = pb.Run(id="7", steps=[pb.Step(workload="transformer", parameters='{"steps": 5}', variant="a")])
    for number, (repeat, value) in enumerate([(1, 1.0), (1, 4.0), (2, 3.0), (2, None), (3, 5.0)], start=1):
        verdict, reasons = (pb.VERDICT_PASS, []) if value else (pb.VERDICT_FAIL, ["n4: it hung"])
        run.jobs.add(
            number=number, step=1, round=1, purpose="measure", repeat=repeat, verdict=verdict, reasons=reasons
        )
        for metric in ("step_time", "step_time_p99") if value else ():
            measurement = {"metric": metric, "value": value, "unit": "seconds"}
            run.results.add(job=number, headline=metric == "step_time", measurement=measurement)

    side = sides.side("a", [(run, "a")])

    assert side.values == {TIME: pytest.approx([2, 5])}
    assert (side.failures, side.fingerprint["params.steps"]) == (["n4: it hung"], "5")
    assert len(sides.side("a", [(run, "a")], every_point=True).values) == 2


def test_a_side_that_missed_its_expect_is_noted_with_its_own_reason():
    def run(number, *variants, **more):
        steps = [
            pb.Step(workload="gemm", parameters="{}", variant=v, verdict=pb.VERDICT_FAIL) for v in variants
        ]
        return pb.Run(id=number, steps=steps, **more)

    experiment = run("7", "a", "b", reasons=["variant a, gemm: a is low", "variant b, gemm: b is low"])
    slow = run("8", "", nodes=[{"name": "n2", "verdict": pb.VERDICT_FAIL, "reasons": ["flops is low."]}])
    crashed = run("9", "")
    crashed.jobs.add(step=1, round=1, purpose="measure", verdict=pb.VERDICT_FAIL, reasons=["it crashed"])
    found = [sides.side("b", [(experiment, "b")]), sides.side("run 8-9", [(slow, ""), (crashed, "")])]

    assert list(conclusion.misses(found)) == [
        "b failed its own checks, which this verdict leaves out: b is low",
        "run 8-9 failed its own checks in run 8, which this verdict leaves out: n2: flops is low",
    ]


def test_a_repeat_that_lacks_a_group_which_was_in_use_makes_no_value():
    run = pb.Run(steps=[pb.Step(workload="transformer", parameters="{}")])
    for number, (repeat, value) in enumerate([(1, 1.0), (1, 4.0), (2, 1.0), (2, None)], start=1):
        verdict = pb.VERDICT_PASS if value else pb.VERDICT_SKIPPED
        run.jobs.add(number=number, step=1, round=1, purpose="measure", repeat=repeat, verdict=verdict)
        if value:
            measurement = {"metric": "step_time", "value": value, "unit": "seconds"}
            run.results.add(job=number, headline=True, measurement=measurement)

    assert sides.side("a", [(run, "")]).values == {TIME: pytest.approx([2])}


def test_nothing_is_said_of_the_fingerprint_of_a_side_that_has_none():
    traces, run = Side("traces", {TIME: STEADY}), Side("run", {TIME: STEADY}, fingerprint={"torch": "2"})

    assert compare("", traces, [traces, run]).changes == {}
    assert compare("", run, [run]).changes == {"run": []}
