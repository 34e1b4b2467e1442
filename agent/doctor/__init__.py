"""`rackproof-agent doctor`: what this node has and lacks, with the fix for each."""

import asyncio
import threading
import time
from collections.abc import Callable
from pathlib import Path

from agent.doctor import gpus, kernel, pcie, rdma, runtime
from agent.doctor.check import Result, Status, Subject
from agent.probes import Probes
from agent.probes.bus import Bus
from agent.probes.source import KERNEL_LOG
from rackproof.telemetry import Metric

_SECONDS_FOR_A_CHECK = 20


def _probes(subject: Subject) -> Result:
    works = subject.values(Metric.PROBE_SUCCESS)
    if failing := {name: subject.problems_of(name) for name, success in works.items() if not success}:
        detail = "; ".join(f"{name} fails: {problems[0]}" for name, problems in failing.items())
        fix = "Mend the problems above. If a probe gives no answer, a driver has hung: see dmesg, and reboot."
        return Result(Status.PROBLEM, detail, fix)
    working = [name for name in works if name != KERNEL_LOG or subject.facts.log_read]
    return Result(Status.OK, ", ".join(working))


# None where the check has no bearing on this node.
CHECKS: dict[str, Callable[[Subject], Result | None]] = {
    "gpus": gpus.present,
    "gpu_driver": gpus.driver,
    "gpu_tools": gpus.tools,
    "gpu_memory": gpus.memory,
    "gpu_links": gpus.links,
    "torch": runtime.torch,
    "image": runtime.image,
    "rdma_ports": rdma.ports,
    "perftest": rdma.perftest,
    "memlock": rdma.memlock,
    "pcie_links": pcie.links,
    "acs": pcie.acs,
    "iommu": pcie.iommu,
    "numa_balancing": kernel.numa_balancing,
    "kernel_log": kernel.log,
    "probes": _probes,
}


def examine(
    root: Path,
    python: str,
    *,
    python_given: bool,
    expected_gpus: int | None,
    image: str = "",
    engine: str = "",
) -> dict[str, Result]:
    facts = asyncio.run(Probes(root).read())
    subject = Subject(root, facts, Bus(root).gpus(), python, python_given, expected_gpus, image, engine)
    results: dict[str, Result | None] = {}

    def run(name: str) -> None:
        try:
            results[name] = CHECKS[name](subject)
        except Exception as error:  # noqa: BLE001 - One check must not cost the operator the others.
            results[name] = Result(Status.UNCHECKED, f"{type(error).__name__}: {error}")

    # The node that most needs a doctor is the one whose files block.
    threads = {name: threading.Thread(target=run, args=(name,), daemon=True) for name in CHECKS}
    deadline = time.monotonic() + _SECONDS_FOR_A_CHECK
    for thread in threads.values():
        thread.start()
    for name, thread in threads.items():
        thread.join(deadline + (runtime.SECONDS if name == "torch" else 0) - time.monotonic())
    silent = Result(Status.UNCHECKED, "the check got no answer")
    return {name: result for name in CHECKS if (result := results.get(name, silent))}
