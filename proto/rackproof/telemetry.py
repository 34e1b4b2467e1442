"""What agents report about their nodes between jobs. The collector exports these and drops any other."""

import enum
from dataclasses import dataclass

INTERVAL_SECONDS = 15.0
MOST_SERIES = 2000
"""For one node."""


@dataclass(frozen=True)
class Declaration:
    description: str
    labels: tuple[str, ...] = ()


def _per_device(description: str, *labels: str) -> Declaration:
    return Declaration(description, ("device", *labels))


class Metric(enum.Enum):
    """Exported as `rackproof_` and the name in lower case. A name that ends in `_TOTAL` is a counter."""

    GPU_TEMPERATURE_CELSIUS = _per_device("Temperature: core, junction or memory.", "sensor")
    GPU_POWER_WATTS = _per_device("Power drawn.")
    GPU_POWER_LIMIT_WATTS = _per_device("The power limit in force.")
    GPU_CLOCK_HERTZ = _per_device("Clock rate: core or memory.", "clock")
    GPU_THROTTLED = _per_device("1 while clocks are held down: power, thermal or hardware.", "reason")
    GPU_MEMORY_USED_BYTES = _per_device("GPU memory in use.")
    GPU_MEMORY_CAPACITY_BYTES = _per_device("GPU memory fitted.")
    GPU_UTILIZATION_RATIO = _per_device("The share of time in which the GPU was busy.")
    GPU_ECC_ERRORS_TOTAL = _per_device("Memory errors: corrected or uncorrectable.", "kind")
    GPU_LINKS = _per_device("NVLink or xGMI links: up or down.", "state")
    GPU_FOREIGN_PROCESSES = Declaration("Processes on the node's GPUs that the agent did not start.")

    PCIE_WIDTH_LANES = _per_device("The negotiated width of a GPU's or NIC's PCIe link.")
    PCIE_MAX_WIDTH_LANES = _per_device("The most lanes that the device supports.")
    PCIE_SPEED_TRANSFERS_PER_SECOND = _per_device("The negotiated speed of a lane. Idle GPUs lower it.")
    PCIE_MAX_SPEED_TRANSFERS_PER_SECOND = _per_device("The highest speed that the device supports.")

    RDMA_PORT_UP = _per_device("Whether the port is active.")
    RDMA_PORT_RATE_BYTES_PER_SECOND = _per_device("The port's negotiated rate.")
    RDMA_TRANSMIT_BYTES_TOTAL = _per_device("Data sent by the port.")
    RDMA_RECEIVE_BYTES_TOTAL = _per_device("Data received by the port.")
    RDMA_ERRORS_TOTAL = _per_device("The port's error counters, by the driver's names.", "counter")
    RDMA_CONGESTION_EVENTS_TOTAL = _per_device("Pauses, marks and waits, by the driver's names.", "counter")

    HOST_CPU_BUSY_RATIO = Declaration("The share of all cores' time that was not idle.")
    HOST_MEMORY_AVAILABLE_BYTES = Declaration("Host memory that programs could still use.")
    HOST_MEMORY_CAPACITY_BYTES = Declaration("Host memory fitted.")

    KERNEL_LOG_READABLE = Declaration("Whether the agent may read the kernel's log, and so sees Xids.")
    KERNEL_ERRORS_TOTAL = _per_device("Errors in the kernel's log since the agent started.", "error")
    FATAL_ERROR_TIMESTAMP_SECONDS = _per_device(
        "When a fatal error last arose. Its part is gpu or link.", "part", "error"
    )

    PROBE_SUCCESS = Declaration("Whether the probe's latest reading worked, in time.", ("probe",))
    PROBE_DURATION_SECONDS = Declaration("How long it took, or has taken so far.", ("probe",))
    SPOOL_BYTES = Declaration("Results, logs and artifacts that the collector does not have yet.")
    SPOOL_FREE_BYTES = Declaration("Free space on the disk that holds the spool.")
    SPOOL_LIMIT_BYTES = Declaration("How much may wait before the agent refuses jobs.")
    SPOOL_DROPPING_SAMPLES = Declaration("1 while the spool is nearly full, and jobs' samples are dropped.")
    SPOOL_REFUSING_JOBS = Declaration("1 while the spool is full, and the agent refuses new jobs.")
    SPOOL_DAMAGED_TIMESTAMP_SECONDS = Declaration("When the running agent replaced a damaged spool.")

    @property
    def exported_name(self) -> str:
        return f"rackproof_{self.name.lower()}"


Series = tuple[Metric, tuple[str, ...]]
"""A metric, and a value for each of its labels."""
