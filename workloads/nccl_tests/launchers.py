"""The command lines that start the shim on every node, and what a launcher's complaints mean."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence

from workloads.nccl_tests import Parameters
from workloads.nccl_tests.slurm import is_slurm, job_name
from workloads.rank.context import JOB_MARK, Member, Rank

STARTER = "start-rank"
"""A script in each node's job folder, which runs the shim with that node's interpreter."""

# Slurm numbers the nodes in its own order, so each task picks its node's script from the arguments.
_SLURM_TASK = 'for e; do case $e in "$SLURMD_NODENAME="*) exec /bin/sh "${e#*=}" "$0";; esac; done; exit 1'
_LOG_IN = "Let the agent's user log in there by ssh without a prompt, or name the site's rsh agent."
# The first pattern that matches any line gives the line to quote, and the remedy.
_COMPLAINTS = {
    r"attempt to run as root": (
        "Run the agent as another user, or add --allow-run-as-root to `launcher_arguments`."
    ),
    r"unknown option|unrecognized option|invalid option": "Check `launcher_arguments`.",
    r"Host key verification failed": (
        "Add its key to the agent's user's known_hosts or, if it is there by name, --set hosts=name."
    ),
    r"rackproof: cannot reach the job|start-rank": (
        "The launcher must reach the host of that node's agent, as the agent's user and outside a container."
    ),
    r"Permission denied \(|Access denied|^ssh: |Connection closed by|plm_(rsh|ssh)_agent": _LOG_IN,
    r"(orted|prted): (command )?not found|(orted|prted): No such file": (
        "Install the same Open MPI at the same path on every node."
    ),
    r"unable to complete a TCP connection|route found between them": "Open the firewall between the nodes.",
    r"MPI_INIT failed": "Check MPI's and UCX's settings. The nodes' logs have the cause.",
    r"Invalid node name": "Give each agent its Slurm node's name with --name.",
    r"srun: error|Required node not available": (
        "The node must be idle in Slurm and open to the agent's user. "
        "A partition, account or reservation goes in `launcher_arguments`."
    ),
}


def direct(member: Member, launch: str) -> list[str]:
    return ["/bin/sh", _starter(member), launch]


def command(rank: Rank, members: Sequence[Member], launch: str, parameters: Parameters) -> list[str]:
    """One process for each rank of `members`."""
    path = rank.member.details["launcher"]
    if is_slurm(path):
        return _srun(path, members, launch, parameters, rank.remote_variables[JOB_MARK])
    # Several agents may share a host, and mpirun does not add up its slots.
    slots = Counter(_host(member, parameters) for member in members for _ in range(member.ranks))
    contexts: list[str] = []
    for program, group in itertools.groupby(members, lambda member: direct(member, launch)):
        alike = list(group)
        hosts = ",".join(f"{host}:{slots[host]}" for host in (_host(member, parameters) for member in alike))
        contexts += [":", "-H", hosts, "-np", str(sum(member.ranks for member in alike)), *program]
    return [path, *parameters.launcher_arguments, *contexts[1:]]


def _srun(path: str, members: Sequence[Member], launch: str, parameters: Parameters, job: str) -> list[str]:
    # For a step in an allocation, --exclusive means one CPU to a task, which would starve NCCL's threads.
    is_step = any(argument.startswith("--jobid") for argument in parameters.launcher_arguments)
    return [
        path,
        f"--nodelist={','.join(member.node for member in members)}",
        f"--nodes={len(members)}",
        f"--ntasks={sum(member.ranks for member in members)}",
        f"--ntasks-per-node={members[0].ranks}",
        # So that srun gives up, and says why, before we give up on srun.
        f"--immediate={math.ceil(parameters.launch_timeout / 2)}",
        *(() if is_step else ("--exclusive",)),
        *("--cpu-bind=none", "--chdir=/"),
        *parameters.launcher_arguments,
        f"--job-name={job_name(job)}",
        *("/bin/sh", "-c", _SLURM_TASK, launch),
        *(f"{member.node}={_starter(member)}" for member in members),
    ]


def _starter(member: Member) -> str:
    return f"{member.details['folder']}/{STARTER}"


def _host(member: Member, parameters: Parameters) -> str:
    # mpirun would read the colons of an IPv6 address as a count of slots.
    return member.node if parameters.hosts == "name" or ":" in member.address else member.address


def explain(lines: Sequence[str], otherwise: str) -> str:
    """What a launcher that failed said, and what to do."""
    for pattern, remedy in _COMPLAINTS.items():
        if line := next((line for line in lines if re.search(pattern, line)), None):
            return f'it says "{line.strip().rstrip(".")}". {remedy}'
    said = [line.strip() for line in lines if line.strip("- ") and "Permanently added" not in line]
    quoted = f', saying "{" ".join(said[:3]).rstrip(".")}"' if said else ""
    return f"{otherwise}{quoted}. See the first node's log."
