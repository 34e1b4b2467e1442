"""What the probes say is wrong now."""

from deploy.grafana.generator.board import Panel
from deploy.grafana.generator.looks import BAD, DOUBTFUL, Look
from deploy.grafana.generator.promql import DAY, Scope, labelled
from deploy.grafana.generator.tables import AllClear, Column, table

SILENT = "Unknown: no telemetry"
_SEVERITY = Look("none", words={1: ("Warning", DOUBTFUL), 2: ("Fatal", BAD)})


def reporting(scope: Scope) -> str:
    return scope("rackproof_probe_success")


def faults(scope: Scope) -> str:
    """A series for each, with the label `fault`, and its severity as the value."""

    def named(query: str, text: str, label: str) -> str:
        return f'label_replace({query}, "fault", "{text}: $1", "{label}", "(.*)")'

    fatal = f"time() - {scope('rackproof_fatal_error_timestamp_seconds')} < {DAY}"
    # Reaching the power limit is how a busy GPU works.
    throttled = scope("rackproof_gpu_throttled", 'reason!="power"') + " == 1"
    uncorrectable = scope("rackproof_gpu_ecc_errors_total", 'kind="uncorrectable"') + " > 0"
    links_down = scope("rackproof_gpu_links", 'state="down"') + " > 0"
    port_down = f"{scope('rackproof_rdma_port_up')} == 0 and on (device) rackproof_rdma_port_up == 1"
    narrow = f"{scope('rackproof_pcie_width_lanes')} < {scope('rackproof_pcie_max_width_lanes')}"
    silent = f"{scope('rackproof_node_up')} == 1 unless on (node) {reporting(scope)}"
    grave = (
        named(fatal, "Fatal error", "error"),
        labelled(uncorrectable, "fault", "Uncorrectable ECC errors"),
    )
    lesser = (
        named(throttled, "Throttled", "reason"),
        named(f"{reporting(scope)} == 0", "Probe failing", "probe"),
        labelled(links_down, "fault", "NVLink or xGMI down"),
        labelled(port_down, "fault", "RDMA port down"),
        labelled(narrow, "fault", "Narrow PCIe link"),
        labelled(silent, "fault", "No telemetry"),
    )
    by, either = ", ".join(_labels(scope)), "\nor ".join
    return either((f"2 * group by ({by}) ({either(grave)})", f"group by ({by}) ({either(lesser)})"))


def _labels(scope: Scope) -> list[str]:
    return [*scope.labels, "device", "fault"]


def fault_table(scope: Scope) -> Panel:
    return table(
        "Hardware faults",
        "What the probes see now, and fatal errors of the last day. A port that is down counts only if "
        "another node's port of that name is up, which leaves out those that are never cabled.",
        _labels(scope),
        [Column("Severity", faults(scope), _SEVERITY)],
        clear=AllClear("No fault seen", reporting(scope)),
        missing=SILENT,
    )
