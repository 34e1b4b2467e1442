"""Inside a Guest: agents that each see some of its RDMA devices.

They are forks of one process, since an agent's imports take many seconds under emulation.
"""

import contextlib
import ctypes
import importlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

SYSFS = Path("/sys/class/infiniband")
_CLONE_NEWNS = 0x20000


def see_only(devices):
    """The guest has one kernel, so each agent would otherwise find all of them."""
    targets = {device: (SYSFS / device).resolve() for device in devices}
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0
    subprocess.run(["mount", "-t", "tmpfs", "none", SYSFS], check=True)
    for device, target in targets.items():
        (SYSFS / device).symlink_to(target)


def main(agents):
    """`agents` has the devices and the arguments of each. This ends when one of them does."""
    os.environ |= {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    modules = ("agent.cli", "agent.jobs.job", "agent.jobs.processes", "agent.daemon")
    command, job, processes, _ = map(importlib.import_module, modules)
    # The guest is some 25 times slower than a node. At their usual pace, the agents would do little but poll.
    processes._POLL_SECONDS *= 4
    job._LOOK_SECONDS *= 3
    # Typer imports more when it first reads an option.
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        command.app(["run", "--help"])
    importlib.import_module("workloads.catalogue").catalogue()
    for devices, arguments in agents:
        if not os.fork():
            see_only(devices)
            sys.argv = ["rackproof-agent", *arguments]
            sys.exit(command.main())
    os.wait()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
