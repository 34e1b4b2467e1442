"""What a site provides for nccl-tests: the binaries, and sshd or Slurm on hosts in network namespaces."""

import subprocess
from pathlib import Path

import psutil

from tests.lab.daemons import Daemons
from tests.lab.slurm import Slurm

__all__ = ["Slurm", "Ssh", "build", "running"]

SOURCE = Path(__file__).with_name("mpi_perf.c")


def build(folder, *, mpi):
    folder.mkdir()
    compiler = ["mpicc", "-DWITH_MPI"] if mpi else ["gcc"]
    subprocess.run([*compiler, "-o", folder / "all_reduce_perf", SOURCE], check=True)
    return folder


def running(folder):
    """The processes that run a file in `folder`, or name one, or work in it."""
    found = []
    for process in psutil.process_iter(["cmdline", "cwd", "status"]):
        about = [*(process.info["cmdline"] or []), process.info["cwd"] or ""]
        if process.info["status"] != psutil.STATUS_ZOMBIE and any(str(folder) in part for part in about):
            found.append(process)
    return found


class Ssh(Daemons):
    """A real sshd on each host, outside the agents' process trees."""

    def serve(self, hosts):
        for key in ("host", "user", "stranger"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known").write_text(f"* {(self.folder / 'host.pub').read_text()}")
        Path("/run/sshd").mkdir(exist_ok=True)
        for host in hosts:
            settings = {
                "ListenAddress": self.network.addresses[host],
                "HostKey": self.folder / "host",
                "AuthorizedKeysFile": self.folder / "user.pub",
                "PasswordAuthentication": "no",
                "KbdInteractiveAuthentication": "no",
                "StrictModes": "no",
                "PidFile": "none",
                "SetEnv": f"HOME={self.folder}",
            }
            options = [f"-o{name}={value}" for name, value in settings.items()]
            self.start(host, "/usr/sbin/sshd", "-De", "-f", "/dev/null", *options, ready="Server listening")
        return self

    def mpirun_arguments(self, *, refused_by=None):
        """`refused_by` is a host to which ssh offers a key that it does not know."""
        config = self.folder / f"config-{refused_by}"
        lines = [f"UserKnownHostsFile {self.folder}/known", "KexAlgorithms curve25519-sha256"]
        for host, address in self.network.addresses.items():
            lines += [
                f"Host {address}",
                f"IdentityFile {self.folder}/{'stranger' if host == refused_by else 'user'}",
            ]
        config.write_text("\n".join(lines))
        return ["--allow-run-as-root", "--mca", "plm_rsh_args", f"-F{config}"]
