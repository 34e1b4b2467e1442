"""Is training converging, and at its usual speed?"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana.generator.board import Line, Panel, board
from deploy.grafana.generator.looks import NUMBER, RATIO, SECONDS, Look
from deploy.grafana.generator.panels import chart, stat
from deploy.grafana.generator.promql import chosen, spread
from deploy.grafana.generator.results import COMPUTE_TIME, NONE_RECENT, STEP_TIME, TOKENS, slow_nodes
from deploy.grafana.generator.tables import AllClear, Column, table

_LOSS, _STEP_TIME = chosen("rackproof_live_loss"), chosen("rackproof_live_step_time_seconds")
_KNOWN = chosen("rackproof_node_up")
_IDLE = "No live sample"
_SPREAD = "The spread over the nodes that report it. Choose a node to follow one job."


def build() -> Dashboard:
    live = [
        chart("Live loss", _SPREAD, spread(_LOSS, "workload"), NUMBER, missing=_IDLE),
        chart("Live step time", _SPREAD, spread(_STEP_TIME, "workload"), SECONDS, missing=_IDLE),
    ]
    return board(
        "training",
        "Loss and step time of running training jobs, and the results of finished ones.",
        chosen,
        "30m",
        Line(4, _answer()),
        Line(9, live),
        Line(8, [_running(), _gpus()]),
        "Results",
        Line(8, [STEP_TIME.against_peers(chosen)]),
        Line(8, [COMPUTE_TIME.against_peers(chosen)]),
        Line(8, [TOKENS.against_peers(chosen)]),
        Line(8, [_outcomes()]),
    )


def _answer() -> list[Panel]:
    return [
        slow_nodes(chosen, "training speed or a device's compute time", STEP_TIME, COMPUTE_TIME, TOKENS),
        STEP_TIME.worst(chosen),
        stat(
            "Highest live loss",
            "Of any running job.",
            f"max({_LOSS})",
            Look("none", 3),
            missing=_IDLE,
        ),
        stat(
            "Slowest live step",
            "Of any running job.",
            f"max({_STEP_TIME})",
            SECONDS,
            missing=_IDLE,
        ),
    ]


def _running() -> Panel:
    columns = [
        Column("Step time", f"max by (node, workload) ({_STEP_TIME})", SECONDS),
        Column("Loss", f"max by (node, workload) ({_LOSS})", NUMBER),
    ]
    description = "The slowest first. A job's last sample stays for a minute."
    return table(
        "Training now",
        description,
        ["node", "workload"],
        columns,
        clear=AllClear("Nothing is training", _KNOWN),
    )


def _gpus() -> Panel:
    busy = f"{chosen('rackproof_gpu_utilization_ratio')} and on (node) {chosen('rackproof_node_busy')} == 1"
    description = "The spread over the GPUs of nodes that hold a job."
    return chart("GPU utilisation in jobs", description, spread(busy), RATIO, missing="No GPU in a job")


def _outcomes() -> Panel:
    columns = [
        Column(title, f"max without (job, instance) ({chosen(series)})", look)
        for title, series, look in (
            ("Final loss", "rackproof_loss", NUMBER),
            ("Samples per second", "rackproof_samples_per_second", Look("short")),
            ("MFU", "rackproof_mfu_ratio", RATIO),
        )
    ]
    return table(
        "Loss and throughput",
        "Each node's latest job: the mean loss of its last fifth, and the whole group's throughput.",
        ["node", "workload", *STEP_TIME.labels],
        columns,
        missing=NONE_RECENT,
    )
