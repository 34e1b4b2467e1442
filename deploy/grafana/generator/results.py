"""The latest results, beside those of the other nodes."""

from dataclasses import dataclass

from deploy.grafana.generator.board import Panel
from deploy.grafana.generator.looks import BYTES_PER_SECOND, DOUBTFUL, FAULTS, NEUTRAL, PLAIN, SECONDS, Look
from deploy.grafana.generator.panels import chart, stat
from deploy.grafana.generator.promql import Scope, how_many
from deploy.grafana.generator.tables import Column, table
from workloads.collective import COLLECTIVE
from workloads.ib import IB
from workloads.node import MEMORY_COPY
from workloads.parameters import declared
from workloads.spec import Better, Metric, Workload
from workloads.training.dlrm import DLRM
from workloads.training.torchrec import TORCHREC
from workloads.training.torchtitan import TORCHTITAN
from workloads.training.transformer import TRANSFORMER

NONE = "No result"
NONE_RECENT = f"{NONE} in 8 days from a connected node"
_MOST_ROWS = 100
_PEERS = (
    "Peers is the median of the faster half of all results with the same labels, whatever the hardware. "
    "A group's result counts for each member, so a slow node's partners look slow too. "
    "This is no verdict: those compare within a hardware class, and retest."
)


@dataclass(frozen=True)
class Result:
    title: str
    series: str
    metric: Metric
    look: Look
    labels: tuple[str, ...]
    only: tuple[str, ...] = ()
    """Matchers, where another workload has a metric of the same name."""

    def against_peers(self, scope: Scope) -> Panel:
        own, worse_by = self._own(scope), self._worse_by(scope)
        worst = f"topk({_MOST_ROWS}, {worse_by})"
        # On a node's own dashboard, its name would only take up room.
        drop = "{}" if scope.labels else "max without (node) ({})"
        peers = f"0 * {worst} + ignoring (node, device) group_left () {self._peers()}"
        return table(
            f"{self.title} against peers",
            f"The latest results: the worst {_MOST_ROWS}. {_PEERS}",
            [*scope.labels, "workload", *self.labels],
            [
                Column("Worse by", drop.format(worst), self._shortfall(PLAIN)),
                Column("Result", drop.format(f"{own} and {worst}"), self.look),
                Column("Peers", drop.format(peers), self.look),
            ],
            missing=NONE_RECENT,
        )

    def worst(self, scope: Scope) -> Panel:
        description = f"How much worse than its peers the worst result is. {_PEERS}"
        query = f"max({self._worse_by(scope)})"
        return stat(f"{self.title}: worst gap", description, query, self._shortfall(NEUTRAL), missing=NONE)

    def history(self, scope: Scope, *by: str) -> Panel:
        worst = "min" if self.metric.better is Better.HIGHER else "max"
        legend = " ".join(f"{{{{{label}}}}}" for label in by)
        lines = {legend: f"{worst} by ({', '.join(by)}) ({scope(self.series, *self.only)})"}
        description = f"The worst of the latest results, by {', '.join(by)}. Each holds until the next run."
        return chart(f"{self.title} over time", description, lines, self.look, missing=NONE).time_from("14d")

    def _own(self, scope: Scope) -> str:
        return f"max without (job, instance) ({scope(self.series, *self.only)})"

    def _peers(self) -> str:
        # One slow node slows its whole group, so in a small fleet the plain median may be slow too.
        quartile = 0.75 if self.metric.better is Better.HIGHER else 0.25
        return f"quantile without (job, instance, node, device) ({quartile}, {self.series})"

    def _worse_by(self, scope: Scope) -> str:
        ratio = f"{self._own(scope)} / ignoring (node, device) group_left () {self._peers()}"
        return f"1 - {ratio}" if self.metric.better is Better.HIGHER else f"{ratio} - 1"

    def _shortfall(self, otherwise: str) -> Look:
        return Look("percentunit", 1, {-1000: otherwise, self.metric.minimum_effect or 0: DOUBTFUL})


def _declared(workload: Workload, name: str) -> Metric:
    return next(metric for metric in workload.metrics if metric.name == name)


def _settings(*workloads: Workload) -> tuple[str, ...]:
    """The labels that tell their results apart."""
    parameters = (item for workload in workloads for item in declared(workload.parameters).items())
    return tuple(dict.fromkeys(name for name, parameter in parameters if parameter.significant))


def slow_nodes(scope: Scope, what: str, *kinds: Result) -> Panel:
    names = "|".join(kind.metric.name for kind in kinds)
    slow = scope(
        "rackproof_regression_ratio", f'metric=~"{names}"', *(m for kind in kinds for m in kind.only)
    )
    query = how_many(
        f"group by (node) ({slow})", given=" or ".join(scope(kind.series, *kind.only) for kind in kinds)
    )
    return stat(
        "Slow nodes", f"Those with an open regression in {what}.", query, FAULTS, missing=NONE, see="fleet"
    )


_SHAPE = ("group_size", "ranks_per_node", "runtime")
_IB_SETTINGS = _settings(IB)
BUS_BANDWIDTH = Result(
    "Bus bandwidth",
    "rackproof_bus_bandwidth_bytes_per_second",
    _declared(COLLECTIVE, "bus_bandwidth"),
    BYTES_PER_SECOND,
    ("op", "size", "dtype", *_SHAPE),
)
RDMA_BANDWIDTH = Result(
    "RDMA bandwidth",
    "rackproof_bandwidth_bytes_per_second",
    _declared(IB, "bandwidth"),
    BYTES_PER_SECOND,
    ("device", "test", "size", "queue_pairs", *_SHAPE, *_IB_SETTINGS),
    (f'workload!="{MEMORY_COPY.name}"',),
)
LATENCY = Result(
    "Latency",
    "rackproof_latency_seconds",
    _declared(COLLECTIVE, "latency"),
    SECONDS,
    ("device", "test", "op", "size", "dtype", *_SHAPE, *_IB_SETTINGS),
)
STEP_TIME = Result(
    "Step time",
    "rackproof_step_time_seconds",
    _declared(TRANSFORMER, "step_time"),
    SECONDS,
    (*_SHAPE, *_settings(TRANSFORMER, DLRM, TORCHREC, TORCHTITAN)),
)
COMPUTE_TIME = Result(
    "Compute time",
    "rackproof_compute_time_seconds",
    _declared(TRANSFORMER, "compute_time"),
    SECONDS,
    ("device", *STEP_TIME.labels),
)
TOKENS = Result(
    "Tokens per second",
    "rackproof_tokens_per_second",
    _declared(TORCHTITAN, "tokens_per_second"),
    Look("short"),
    STEP_TIME.labels,
)
