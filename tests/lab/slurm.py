"""A real Slurm without cgroups: a controller on a Network's hub, and a slurmd on each host. Needs root.

with slurm.lab(tmp_path / "slurm", ["n1", "n2"]) as site, site.cluster(tmp_path) as cluster:
    cluster.serve().join("n1", "n2", prefixes=site.network.prefixes)
    site.ask("squeue")
"""

import contextlib
import os
import shlex
import shutil
import subprocess

from tests.lab import needs
from tests.lab.cluster import wait_for
from tests.lab.daemons import Daemons
from tests.lab.network import HUB, Network

_CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_MUNGE_FILES = {"socket": "", "pid-file": ".pid", "seed-file": ".seed"}


@contextlib.contextmanager
def lab(folder, hosts, *settings):
    """Slurm on a Network of its own. `settings` are further lines of slurm.conf."""
    needs.namespaces()
    needs.programs("slurmctld", "slurmd", "munged", *_CLIENTS)
    with Network(hosts) as network, Slurm(folder, network) as slurm:
        yield slurm.serve(hosts, *settings)


class Slurm(Daemons):
    def __init__(self, folder, network):
        super().__init__(folder, network)
        self.prefix = network.prefixes["hub"]
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": "/usr/sbin:/usr/bin:/bin"}

    def serve(self, hosts, *settings):
        folder = self.folder
        subprocess.run(["mungekey", "-c", "-k", folder / "key"], check=True, env=self.environment)
        lines = [
            f"ClusterName=lab\nSlurmctldHost=hub({HUB})\nSlurmUser=root\nAuthInfo=socket={folder}/munge",
            f"StateSaveLocation={folder}\nSlurmdSpoolDir={folder}/spool-%n",
            f"SlurmctldPidFile={folder}/hub.pid\nSlurmdPidFile={folder}/%n.pid",
            "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMailProg=/bin/true\nReturnToService=2",
            f"SlurmdParameters=config_overrides\nTmpFS={folder}/spool-%n",
            *(f"NodeName={host} NodeAddr={self.network.addresses[host]} CPUs=2" for host in hosts),
            "PartitionName=lab Nodes=ALL Default=YES State=UP",
            *settings,
        ]
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        files = [f"--{name}={folder}/munge{end}" for name, end in _MUNGE_FILES.items()]
        self._start(
            "hub", "munged", "-F", "--force", f"--key-file={folder}/key", *files, ready="work threads"
        )
        self.start_controller()
        for host in hosts:
            self._start(host, "slurmd", "-D", "-N", host, ready="slurmd started")
        wait_for(lambda: set(self.states().values()) == {"idle"}, "idle Slurm nodes")
        return self

    def start_controller(self):
        self._start("hub", "slurmctld", "-D", ready="Running as primary")

    def stop_controller(self):
        self.stop("slurmctld", "hub")

    def _start(self, host, *command, ready):
        self.start(host, *command, ready=ready, environment=self.environment)

    def ask(self, *command):
        options = {"env": self.environment, "cwd": self.folder, "text": True}
        return subprocess.check_output([*self.prefix, *command], **options).strip()

    def states(self):
        """As sinfo words them: idle, allocated, draining, drained, down."""
        return dict(line.split() for line in self.ask("sinfo", "-hNo", "%N %T").splitlines())

    def reasons(self):
        """Of the nodes that are drained, down or failing."""
        rows = self.ask("sinfo", "-hN", "--partition=lab", "--states=drain,down,fail", "--format=@@%N %E")
        return dict(row.strip().split(" ", 1) for row in rows.split("@@")[1:])

    def update(self, node, *changes):
        self.ask("scontrol", "update", f"NodeName={node}", *changes)

    def cluster(self, folder):
        """Its collector and its agents reach this Slurm."""
        cluster = self.network.cluster(folder)
        cluster.environment["SLURM_CONF"] = self.environment["SLURM_CONF"]
        return cluster

    def from_outside(self):
        """Variables with which a process outside the namespace, such as pytest, reaches this Slurm."""
        folder = self.folder / "bin"
        folder.mkdir(exist_ok=True)
        for name in _CLIENTS:
            command = [*self.prefix, shutil.which(name, path=self.environment["PATH"])]
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (folder / name).chmod(0o755)
        return self.environment | {"PATH": f"{folder}:{os.environ['PATH']}"}
