"""What a simulated node says of itself: eight GPUs and eight RDMA ports, with 200 samples between them."""

import random

from rackproof.telemetry import Metric, Series
from rackproof.v1.agent_pb2 import Telemetry
from rackproof.v1.common_pb2 import Device

_GPUS, _PORTS = [f"gpu{n}" for n in range(8)], [f"mlx5_{n}" for n in range(8)]
_INVENTORY = [
    Device(kind=kind, name=name, model="simulated", attributes={"state": "ACTIVE"})
    for kind, names in (("gpu", _GPUS), ("nic", _PORTS))
    for name in names
]
HARDWARE = Telemetry.Hardware(
    inventory=_INVENTORY,
    fingerprint={
        f"{device.name}.{fact}": "simulated"
        for device in _INVENTORY
        for fact in ("model", "firmware", "state", "pcie_width", "pcie_speed")
    },
)

# Each series, with the bounds of its readings. Those with whole bounds are whole.
_OF_A_GPU: list[tuple[Metric, tuple[str, ...], float, float]] = [
    (Metric.GPU_TEMPERATURE_CELSIUS, ("core",), 30, 80),
    (Metric.GPU_TEMPERATURE_CELSIUS, ("memory",), 30, 80),
    (Metric.GPU_POWER_WATTS, (), 70.0, 700.0),
    (Metric.GPU_POWER_LIMIT_WATTS, (), 700, 700),
    (Metric.GPU_CLOCK_HERTZ, ("core",), 10**9, 2 * 10**9),
    (Metric.GPU_THROTTLED, ("thermal",), 0, 0),
    (Metric.GPU_MEMORY_USED_BYTES, (), 0, 80 * 2**30),
    (Metric.GPU_MEMORY_CAPACITY_BYTES, (), 80 * 2**30, 80 * 2**30),
    (Metric.GPU_UTILIZATION_RATIO, (), 0.0, 1.0),
    (Metric.GPU_ECC_ERRORS_TOTAL, ("corrected",), 0, 0),
    (Metric.GPU_ECC_ERRORS_TOTAL, ("uncorrectable",), 0, 0),
    (Metric.GPU_LINKS, ("up",), 18, 18),
    (Metric.PCIE_WIDTH_LANES, (), 16, 16),
    (Metric.PCIE_MAX_WIDTH_LANES, (), 16, 16),
]
_OF_A_PORT: list[tuple[Metric, tuple[str, ...], float, float]] = [
    (Metric.RDMA_PORT_UP, (), 1, 1),
    (Metric.RDMA_PORT_RATE_BYTES_PER_SECOND, (), 5 * 10**10, 5 * 10**10),
    (Metric.RDMA_TRANSMIT_BYTES_TOTAL, (), 0, 10**15),
    (Metric.RDMA_RECEIVE_BYTES_TOTAL, (), 0, 10**15),
    (Metric.RDMA_ERRORS_TOTAL, ("symbol_error",), 0, 0),
    (Metric.RDMA_ERRORS_TOTAL, ("link_downed",), 0, 0),
    (Metric.RDMA_ERRORS_TOTAL, ("port_rcv_errors",), 0, 0),
    (Metric.RDMA_CONGESTION_EVENTS_TOTAL, ("port_xmit_wait",), 0, 10**9),
    (Metric.PCIE_WIDTH_LANES, (), 16, 16),
    (Metric.PCIE_MAX_WIDTH_LANES, (), 16, 16),
]
_BOUNDS: dict[Series, tuple[float, float]] = {
    **{
        (metric, (device, *labels)): (low, high)
        for devices, kinds in ((_GPUS, _OF_A_GPU), (_PORTS, _OF_A_PORT))
        for device in devices
        for metric, labels, low, high in kinds
    },
    (Metric.GPU_FOREIGN_PROCESSES, ()): (0, 0),
    (Metric.HOST_CPU_BUSY_RATIO, ()): (0.0, 1.0),
    (Metric.HOST_MEMORY_AVAILABLE_BYTES, ()): (2**40, 2**41),
    (Metric.HOST_MEMORY_CAPACITY_BYTES, ()): (2**41, 2**41),
    (Metric.KERNEL_LOG_READABLE, ()): (1, 1),
    (Metric.PROBE_SUCCESS, ("gpus",)): (1, 1),
    (Metric.SPOOL_BYTES, ()): (0, 0),
    (Metric.SPOOL_FREE_BYTES, ()): (2**38, 2**39),
}
SAMPLES = len(_BOUNDS)


def readings() -> dict[Series, float]:
    return {
        series: random.randint(low, int(high)) if isinstance(low, int) else random.uniform(low, high)
        for series, (low, high) in _BOUNDS.items()
    }
