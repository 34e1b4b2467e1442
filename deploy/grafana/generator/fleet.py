"""Is anything wrong, and where?"""

from grafana_foundation_sdk.builders.common import ReduceDataOptions, StackingConfig
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.grafana.generator import findings, hardware, schedules
from deploy.grafana.generator.board import Line, Panel, board, link
from deploy.grafana.generator.looks import COUNT, FAULTS, GOOD, RATIO, WARNINGS, WHEN, Look
from deploy.grafana.generator.panels import chart, collector_up, stat, target, tiles
from deploy.grafana.generator.promql import DAY, chosen, how_many
from deploy.grafana.generator.states import COLOURS, KEY, STATE, State, nodes_in, state
from deploy.grafana.generator.tables import Column, table

_LAST_TESTED = f"max by (node) ({chosen('rackproof_node_last_tested_timestamp_seconds')})"
_AGE = f"time() - {_LAST_TESTED}"
_STALE = 8 * DAY
"""A weekly run, and a day to spare."""
_MOST_TILES = 5000


def build() -> model.Dashboard:
    return board(
        "fleet",
        "Which nodes are failing, offline or untested, and why.",
        chosen,
        "6h",
        Line(4, _answer()),
        Line(13, [_map(), _nodes()], [16, 8]),
        "What is wrong",
        Line(8, [findings.of_nodes(chosen)]),
        Line(5, [findings.shared()]),
        Line(9, [hardware.fault_table(chosen), schedules.overview()]),
        "Coverage",
        Line(8, [_states_over_time(), _coverage()]),
    )


def _answer() -> list[Panel]:
    faulty = how_many(f"group by (node) ({hardware.faults(chosen)})", given=hardware.reporting(chosen))
    return [
        stat(
            "Failing",
            "Nodes with an open finding, or a latest verdict of fail.",
            how_many(f"({state(chosen)}) == {State.FAILING}", given=chosen("rackproof_node_verdict")),
            FAULTS,
        ),
        stat(
            "Other findings",
            "Open findings that blame no node.",
            "sum(rackproof_shared_findings)",
            FAULTS,
            see="fabric",
        ),
        stat(
            "Faulty hardware",
            "Nodes on which a probe sees a fault, or which send no telemetry.",
            faulty,
            WARNINGS,
        ),
        stat(
            "Offline",
            "Nodes without an agent that are neither failing nor drained.",
            nodes_in(State.OFFLINE, chosen),
            WARNINGS,
            see="collector",
        ),
        stat(
            "Untested in 8 days",
            "Nodes on which nothing was measured in that time.",
            f"sum({_AGE} > bool {_STALE})",
            WARNINGS,
        ),
        schedules.failing(),
        stat(
            "Passing",
            "Connected nodes whose latest verdicts are pass.",
            nodes_in(State.PASSING, chosen),
            Look("locale", 0, {1: GOOD}),
        ),
        collector_up(see="collector"),
    ]


def _map() -> Panel:
    by_name = model.DataTransformerConfig("sortBy", options={"sort": [{"field": "node"}]})
    # Or a node named 1 would be shown, and linked to, as Passing.
    as_text = [model.DynamicConfigValue("unit", "string"), model.DynamicConfigValue("mappings", [])]
    return (
        tiles("Verdict map", f"A tile for each node, by name; click one to open it. {KEY}", STATE, "Unknown")
        .with_target(target(state(chosen)).instant().format(PromQueryFormat.TABLE))
        .with_transformation(by_name)
        .override_by_name("node", as_text)
        .reduce_options(ReduceDataOptions().calcs([]).values(True).limit(_MOST_TILES))
        .text_mode(style.BigValueTextMode.NAME)
        .data_links([link("Open this node", "node", "var-node=${__data.fields.node}")])
    )


def _nodes() -> Panel:
    columns = [Column("State", state(chosen), STATE), Column("Last tested", f"1000 * {_LAST_TESTED}", WHEN)]
    return table("Nodes", "The worst first. Sort by Last tested for the gaps in coverage.", ["node"], columns)


def _states_over_time() -> Panel:
    lines = {"{{state}}": f'count_values("state", {state(chosen)})'}
    panel = chart("Nodes by state", KEY, lines, COUNT, missing="Unknown")
    for code, colour in COLOURS.items():
        properties = [
            model.DynamicConfigValue("displayName", code.name.capitalize()),
            model.DynamicConfigValue("color", model.FieldColor(model.FieldColorModeId.FIXED, colour)),
        ]
        panel.override_by_name(str(code), properties)
    return panel.stacking(StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(60)


def _coverage() -> Panel:
    spans = {"in the last day": DAY, "in the last 8 days": _STALE}
    lines = {name: f"avg({_AGE} < bool {seconds})" for name, seconds in spans.items()}
    description = "The share of nodes on which something was measured."
    return chart("Nodes tested", description, lines, RATIO, missing="Unknown")
