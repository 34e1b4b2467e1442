"""What the agent makes of the probes' counts during a job."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from agent.jobs.lookout import Lookout
from agent.monitor import Monitor
from agent.node import Node
from agent.probes import Probes
from agent.probes.source import KERNEL_LOG, Error, Facts, Severity
from rackproof.causes import Cause
from rackproof.telemetry import Metric
from tests.lab.hardware import gpu_node

MEMORY, COMPUTE = (Error("gpu0", "corrected_ecc", "gpu", Severity.EVIDENCE, source=s) for s in ("umc", "gfx"))
FATAL = Error("gpu1", "uncorrectable_ecc", "gpu", Severity.FATAL, "an uncorrectable memory error")


def after(before, *readings):
    node = Mock(
        facts=AsyncMock(side_effect=[Facts(errors=each) for each in readings]), neighbours=lambda _: []
    )
    lookout = Lookout(node, Facts(errors=before))
    for _ in readings:
        asyncio.run(lookout.look())
    return lookout


def test_counts_that_share_a_name_add_up():
    lookout = after({MEMORY: 10, COMPUTE: 0}, {MEMORY: 13, COMPUTE: 4})

    assert lookout.counters == {"gpu0 corrected_ecc": 7} and lookout.failure is None


def test_an_error_stands_although_its_device_then_stops_answering():
    failure = after({FATAL: 0}, {FATAL: 1}, {}).failure

    assert failure.cause is Cause.HARDWARE_FAILED
    assert failure.message.endswith("gpu1: an uncorrectable memory error")


def test_a_count_that_could_not_be_read_at_the_start_is_watched_from_its_first_reading():
    assert after({}, {FATAL: 3}, {FATAL: 3}).failure is None
    assert after({}, {FATAL: 3}, {FATAL: 4}).failure.cause is Cause.HARDWARE_FAILED


def test_each_line_of_the_kernels_log_is_counted_once():
    xid = Error("gpu0", "xid_13", "gpu", Severity.EVIDENCE, source=KERNEL_LOG)
    readings = [Facts(errors={xid: count}, log_read=True) for count in (1, 3)]
    lookout = Lookout(Mock(facts=AsyncMock(side_effect=readings)), Facts(log_read=True))

    for _ in readings:
        asyncio.run(lookout.look())

    assert lookout.counters == {"gpu0 xid_13": 3}


def test_an_error_that_arises_while_its_probe_gives_no_answer_is_reported_once(tmp_path):
    readings = [Facts(errors=each) for each in ({FATAL: 0}, {}, {FATAL: 1}, {}, {FATAL: 1})]
    outgoing = Mock()
    monitor = Monitor(Mock(facts=AsyncMock(side_effect=readings)), Mock(samples=dict), outgoing)

    for _ in readings:
        asyncio.run(monitor.report())

    series = Metric.FATAL_ERROR_TIMESTAMP_SECONDS, ("gpu1", "gpu", "uncorrectable_ecc")
    times = [call.args[0].get(series) for call in outgoing.telemetry.call_args_list]
    assert times[2] and times == [None, None, *[times[2]] * 3]


@pytest.mark.parametrize(("nics", "is_fatal"), [("ionic_0", False), ("ionic_0,ionic_1", True), ("", True)])
def test_a_port_outside_the_fabric_fails_no_job(tmp_path, nics, is_fatal):
    hardware = gpu_node(tmp_path / "hardware", "amd", gpus=0, nics=2)
    node = Node("n1", {}, state=tmp_path, collector="", probes=Probes(hardware.root, quick_timeout=10))
    node.site_fabric = {"nics": nics} if nics else {}
    lookout = Lookout(node, asyncio.run(node.facts(quick=True)))

    hardware.set_port(1, up=False)
    asyncio.run(lookout.look())

    assert bool(lookout.failure) == is_fatal and lookout.counters == {"ionic_1 link_down": 1}
