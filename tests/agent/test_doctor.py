import json
import os
import shutil
import struct
import sys

import pytest
from typer.testing import CliRunner

from agent import doctor
from agent.cli import app
from tests.agent.probing import add_program, node_maker  # noqa: F401
from tests.lab.sysfs import add_pci, replace, write

_TORCH = """
import types
__version__ = "2.9.0"
version = types.SimpleNamespace(cuda={cuda!r}, hip={hip!r})
cuda = types.SimpleNamespace(is_available=lambda: {gpus} > 0, init=lambda: None, device_count=lambda: {gpus})
"""


def install_torch(node, gpus=4, cuda=None, hip=None):
    files = {
        "__init__.py": _TORCH.format(gpus=gpus, cuda=cuda, hip=hip),
        "distributed.py": "is_available = lambda: True",
    }
    write(node.bin / "torch", files)


@pytest.fixture
def well(make_node):
    def make(vendor="nvidia", **sizes):
        node = make_node(vendor, **sizes)
        add_program(node, "python", f'PYTHONPATH={node.bin} exec {sys.executable} -SB "$@"')
        add_program(node, "ib_write_bw", "echo 'Version: 6.20'; exit 1")
        install_torch(node, **{"cuda" if vendor == "nvidia" else "hip": "1"})
        return node

    return make


def invoke(node, *options):
    arguments = ["doctor", *node.options, "--python", str(node.bin / "python"), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def examine(node, *options):
    result = invoke(node, "--json", *options)
    document = json.loads(result.stdout)
    assert result.exit_code == (0 if document["ok"] else 1)
    assert document["ok"] == all(check["status"] != "problem" for check in document["checks"])
    return {check["name"]: check for check in document["checks"]}


def having(checks, status):
    return {name for name, check in checks.items() if check["status"] == status}


def put_behind_a_switch(node, config):
    sysfs = node.root / "sys"
    root_port = add_pci(sysfs, "0000:10:01.0", "0x8086", "0x060400")
    port = add_pci(sysfs, "0000:11:00.0", "0x1000", "0x060400", below=root_port)
    (port / "config").write_bytes(config)
    moved = node.pci("gpu0").resolve().rename(port / node.addresses["gpu0"])
    node.pci("gpu0").unlink()
    node.pci("gpu0").symlink_to(moved)


def acs_config(control):
    """Another capability comes first, and points to ACS at 0x170."""
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x1701_0001)
    struct.pack_into("<IHH", config, 0x170, 0x0001_000D, 0x7F, control)
    return bytes(config)


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_healthy_node_has_nothing_wrong_or_unchecked(well, vendor):
    node = well(vendor)
    put_behind_a_switch(node, acs_config(0x01))
    write(node.pci("gpu0"), {"iommu_group/type": "identity"})
    node.log_xid(0, 13)

    checks = examine(node)

    beside_the_point = {"image", "gpu_tools"} if vendor == "nvidia" else {"image"}
    assert having(checks, "ok") == doctor.CHECKS.keys() - beside_the_point


def test_a_node_with_torch_only_in_an_image_needs_an_engine_and_no_torch(well, tmp_path, monkeypatch):
    node = well()
    shutil.rmtree(node.bin / "torch")
    (tmp_path / "agent.yaml").write_text("image: team/torch:2\nlabel: {rack: r1}\ngpus: 0\n")
    monkeypatch.setenv("RACKPROOF_AGENT_SETTINGS", str(tmp_path / "agent.yaml"))
    monkeypatch.setenv("PATH", str(node.bin))

    checks = examine(node)
    assert having(checks, "problem") == {"image"}
    assert "finds none on its PATH" in checks["image"]["detail"]

    add_program(node, "docker", "echo sha256:ab")
    checks = examine(node)
    assert having(checks, "problem") == set()
    assert checks["image"]["detail"] == "docker has team/torch:2"


def test_a_plain_cpu_machine_without_torch_is_not_an_error(well):
    node = well(gpus=0, nics=0)
    (node.root / "sys/bus").mkdir()
    shutil.rmtree(node.bin / "torch")
    replace(node.root / "proc/sys/kernel/numa_balancing", 1)

    checks = doctor.examine(node.root, str(node.bin / "python"), python_given=False, expected_gpus=None)

    statuses = {name: result.status for name, result in checks.items()}
    assert statuses == {
        "gpus": "absent",
        "torch": "absent",
        "rdma_ports": "absent",
        "kernel_log": "ok",
        "probes": "ok",
    }
    assert having(examine(node), "problem") == {"torch"}


def set_file(name, content):
    return lambda node: write(node.root, {name: content})


_LIMITS = "Max locked memory         65536                65536                bytes"


@pytest.mark.parametrize(
    ("harm", "name", "detail", "fix"),
    [
        (lambda node: node.remove_gpu(2), "gpus", "3 of 4 GPUs", "Power-cycle"),
        (lambda node: node.add_ecc_error(1), "gpu_memory", "gpu1: 1 uncorrectable", "Reset the GPU"),
        (lambda node: node.set_gpu_link(3, up=False), "gpu_links", "gpu3: 1 of 18 down", "Reboot"),
        (lambda node: node.set_gpu(3, links="D" * 18), "gpu_links", "gpu3: no link is up", "Reboot"),
        (lambda node: install_torch(node, 0), "torch", "is built for the CPU", "a CUDA build"),
        (lambda node: install_torch(node, 3, cuda="1"), "torch", "sees 3 of 4 GPUs", "VISIBLE_DEVICES"),
        (
            lambda node: write(node.bin, {"torch/distributed.py": "1/0"}),
            "torch",
            "ZeroDivisionError",
            "Install",
        ),
        (lambda node: node.set_port(1, up=False), "rdma_ports", "mlx5_1: DOWN", "cable"),
        (
            lambda node: replace(node.port(0) / "state", "2: INIT"),
            "rdma_ports",
            "mlx5_0: INIT",
            "subnet manager",
        ),
        (
            lambda node: shutil.rmtree(node.root / "sys/class/infiniband"),
            "rdma_ports",
            "0000:19:00.0",
            "modprobe",
        ),
        (lambda node: (node.bin / "ib_write_bw").unlink(), "perftest", "not on the PATH", "perftest package"),
        (set_file("proc/self/limits", _LIMITS), "memlock", "64KiB", "LimitMEMLOCK=infinity"),
        (lambda node: node.set_pcie_width("mlx5_1", 8), "pcie_links", "mlx5_1: x8 of x16", "Reseat"),
        (lambda node: put_behind_a_switch(node, acs_config(0x1D)), "acs", "0000:11:00.0", "setpci"),
        (lambda node: write(node.pci("gpu2"), {"iommu_group/type": "DMA-FQ"}), "iommu", "gpu2", "iommu=pt"),
        (set_file("proc/sys/kernel/numa_balancing", 1), "numa_balancing", "on", "kernel.numa_balancing=0"),
        (
            lambda node: node.log_xid(2, 79),
            "kernel_log",
            "gpu2: the GPU has fallen off the bus (Xid 79) 2 min",
            "reboot",
        ),
    ],
)
def test_each_fault_is_named_alone_with_its_fix(well, monkeypatch, harm, name, detail, fix):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    node = well()
    harm(node)

    checks = examine(node, "--gpus", "4")

    assert having(checks, "problem") == {name}
    assert detail in checks[name]["detail"] and fix in checks[name]["fix"]


def test_a_missing_driver_is_a_problem_and_what_needs_it_is_unchecked(well):
    node = well()
    node.break_driver()

    checks = examine(node)

    assert having(checks, "problem") == {"gpu_driver", "probes"}
    assert having(checks, "unchecked") == {"gpu_memory", "gpu_links"}
    assert "modprobe nvidia" in checks["gpu_driver"]["fix"]


def test_an_amd_node_needs_its_tool_its_device_file_and_addresses_on_its_ports(well):
    node = well("amd")
    (node.bin / "amd-smi").unlink()
    (node.root / "dev/kfd").unlink()
    shutil.rmtree(node.port(0) / "gids")

    checks = examine(node)

    assert having(checks, "problem") == {"gpu_driver", "gpu_tools", "rdma_ports", "probes"}
    assert checks["rdma_ports"]["detail"] == "ionic_0: no routable RoCE v2 GID"


def test_what_an_ordinary_user_cannot_see_is_unchecked_and_not_ok(well):
    node = well()
    put_behind_a_switch(node, acs_config(0x1D)[:64])
    (node.root / "dev/kmsg").unlink()
    node.set_pcie_width("gpu0", 0)

    checks = examine(node)

    assert (having(checks, "unchecked"), having(checks, "problem")) == (
        {"acs", "kernel_log", "pcie_links"},
        set(),
    )
    assert "CAP_SYSLOG" in checks["kernel_log"]["fix"] and "kernel_log" not in checks["probes"]["detail"]


def test_a_guest_cannot_check_its_hosts_settings_nor_root_its_memlock_limit(well):
    node = well()
    files = {
        "cpuinfo": "flags\t: fpu hypervisor",
        "self/limits": _LIMITS,
        "self/status": "CapEff:\t1ffffffffff",
    }
    write(node.root / "proc", files)

    assert having(examine(node), "unchecked") == {"acs", "iommu", "memlock"}


def test_a_port_that_is_switched_off_and_an_error_of_last_week_are_mentioned_but_not_wrong(well):
    node = well()
    node.set_port(1, up=False)
    write(node.port(1), {"phys_state": "3: Disabled"})
    node.log_xid(0, 48)
    replace(node.root / "proc/uptime", f"{900 + 168 * 3600} 0")

    checks = examine(node)

    assert not having(checks, "problem")
    assert "mlx5_1 switched off" in checks["rdma_ports"]["detail"]
    assert "(Xid 48) 168 h ago" in checks["kernel_log"]["detail"]


def test_a_check_that_blocks_or_raises_is_unchecked(well, monkeypatch, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    monkeypatch.setattr(doctor, "CHECKS", {"acs": lambda _: fifo.read_text(), "iommu": lambda _: 1 / 0})
    monkeypatch.setattr(doctor, "_SECONDS_FOR_A_CHECK", 0.1)

    assert having(examine(well(gpus=0)), "unchecked") == {"acs", "iommu"}
    fifo.write_text("")


def test_the_report_puts_the_fix_under_the_problem_and_bad_usage_exits_2(well):
    node = well()
    node.set_pcie_width("gpu1", 4)

    result = invoke(node)

    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[lines.index("problem pcie_links gpu1: x4 of x16") + 1].startswith("Fix: Reseat")
    assert (lines[-1], result.exit_code) == ("1 problem found.", 1)
    assert invoke(node, "--python", "no-such-python").exit_code == 2
