import json

import pytest

from collector.plans.document import PlanError, parse
from collector.plans.loader import load
from collector.plans.model import Plan, Runtime, Step
from collector.plans.runtimes import read_runtime
from rackproof.v1.operator_pb2 import ScheduleRequest


def read(*texts):
    """Each overrides the one before, as a step's runtime does the plan's."""
    runtime = Runtime()
    for text in texts:
        runtime = read_runtime(parse("plan.yaml", text.encode()), runtime)
    return runtime


def test_a_step_adds_mounts_and_secrets_and_the_result_survives_the_store():
    runtime = read(
        "{image: team/torch:2, engine: Docker, pull_timeout: 1h, mounts: /data/:ro, secrets: 'A, B'}",
        "{mounts: ['/my models:/m:rw', /data:ro], secrets: [C, A]}",
    )
    plan = Plan("p", ("n1",), (Step("collective", {}, runtime=runtime),))

    assert runtime == Runtime(
        image="team/torch:2",
        engine="docker",
        pull_timeout=3600,
        mounts=("/data:/data:ro", "/my models:/m"),
        secrets=("A", "B", "C"),
    )
    assert Plan.from_json(json.loads(json.dumps(plan.to_json()))) == plan


def test_an_interpreter_is_inherited_only_with_its_image():
    first = "{image: a, python: /opt/python}"

    assert [read(first, step).python for step in ("{name: b}", "{image: b}", "{image: None}")] == [
        "/opt/python",
        "",
        "",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("image: --privileged", "neither an image's name"),
        ("image: torch.sif", "SIF file's absolute path"),
        ("engine: dokcer", "did you mean 'docker'"),
        ("mounts: [data:/data]", "absolute paths"),
        ("mounts: [/data: /data]", "without spaces"),
        ("mounts: [/data:/]", "replace the whole image"),
        ("secrets: {HF_TOKEN: hf_hidden}", "only names"),
        ("secrets: [HF_TOKEN=hf_hidden]", "only names"),
        ("secrets: [hf_hidden]", "only names"),
        ("{secrets: [HF_TOKEN], env: {HF_TOKEN: hf_hidden}}", "Remove it from `env`"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_quotes_no_secret(text, words):
    with pytest.raises(PlanError, match=rf"plan\.yaml:1: .*{words}") as refusal:
        read(text)

    assert "hf_hidden" not in str(refusal.value)


def test_a_variants_ref_gives_no_build_to_a_step_that_goes_without():
    text = b"""
    runtime: {build: {git: /src/rccl, libraries: lib}}
    variants:
      next: {runtime: {build: {ref: next}}}
      fork: {runtime: {build: {git: /src/fork, libraries: lib}}}
    steps: [{workload: collective}, {workload: gemm, runtime: {build: none}}]
    """

    plan = load(ScheduleRequest(plan={"name": "plan.yaml", "content": text}), None)

    sources = [build and (build.git, build.ref) for build in (step.runtime.build for step in plan.steps)]
    assert sources == [("/src/rccl", "next"), None, ("/src/fork", "HEAD"), ("/src/fork", "HEAD")]
