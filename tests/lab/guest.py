"""A throw-away machine with Soft-RoCE devices (see `rdma-vm --help`) that tests reach over real SSH.

Only what must be inside is emulated: the collector and its command line stay outside, at full speed.

    with Guest(systemd=True) as guest, Cluster(tmp_path) as cluster:
        guest.reach(cluster.serve().address)
        cluster.cli("deploy", "gpu001", "--ssh-config", guest.ssh_config, expect=0)
        assert guest.run(["systemctl", "is-active", "rackproof-agent"]).stdout.strip() == "active"

With `ssh_config` every host name leads to the guest, as `USER`, who has sudo without a password. `key` also
admits root. The guest sees the host's files as they were when it first read them, and its writes are lost.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.lab import needs
from tests.lab.cluster import wait_for

USER = "deployer"

_SSH_CONFIG = """\
Host *
    HostName 127.0.0.1
    Port {guest.port}
    User {user}
    IdentityFile "{guest.key}"
    IdentitiesOnly yes
    UserKnownHostsFile "{guest.known_hosts}"
    StrictHostKeyChecking yes
    BatchMode yes
"""
_SSHD_CONFIG = """\
HostKey "{folder}/host_key"
AuthorizedKeysFile /etc/ssh/authorized_keys
# The default exchange takes seconds under emulation.
KexAlgorithms curve25519-sha256
LoginGraceTime 0
MaxSessions 100
Subsystem sftp internal-sftp
"""
_BOOT = f"""
folder=$1; shift
chmod o+x "$@"
echo '{USER}:*:4242:100::/home/{USER}:/bin/bash' >>/etc/passwd
echo '{USER}:*:::::::' >>/etc/shadow
echo '{USER} ALL=(ALL:ALL) NOPASSWD: ALL' >>/etc/sudoers
mkdir -p /run/sshd /home/{USER}
chown {USER} /home/{USER}
install -m 644 "$folder/key.pub" /etc/ssh/authorized_keys
exec /usr/sbin/sshd -D -e -f "$folder/sshd_config"
"""


class Guest(contextlib.AbstractContextManager):
    def __init__(self, *, systemd=False, cpus=2, lifetime=1200):
        """It is switched off after `lifetime` seconds, whatever it is doing."""
        needs.programs("qemu-system-x86_64", "ssh", "sshd", "sudo")
        needs.root("to prepare the virtual machine")
        self._options = ["--cpus", str(cpus), "--timeout", str(lifetime), *(["--systemd"] if systemd else [])]
        self._lifetime = lifetime

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Not pytest's folder, whose path can be too long for a socket.
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="guest-")))
            self.ssh_config, self.known_hosts, self.key = (
                self._folder / name for name in ("ssh_config", "known_hosts", "key")
            )
            self.port = self._boot(stack)
            host_key = (self._folder / "host_key.pub").read_text()
            self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {host_key}")
            self.ssh_config.write_text(_SSH_CONFIG.format(guest=self, user=USER))
            self._connect(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def log(self):
        """What sshd has said, and the console of a guest that failed."""
        return (self._folder / "log").read_text()

    def command(self, argv):
        """What to start on the host to run `argv` as root in the guest, on a connection that is open."""
        return self._ssh("root@guest", shlex.join(map(str, argv)))

    def run(self, argv, *, input="", check=True):
        done = subprocess.run(self.command(argv), input=input, capture_output=True, text=True, check=False)
        assert not (check and done.returncode), f"{argv}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def reach(self, address):
        """Let the guest reach this 127.0.0.1:PORT of the host. It can reach nothing else.

        The address is the same on both sides, so a collector needs no `--advertise`.
        """
        subprocess.run(self._ssh("-O", "forward", "-R", f"{address}:{address}", "guest"), check=True)

    def _ssh(self, *arguments):
        return ["ssh", "-F", str(self.ssh_config), "-S", str(self._folder / "control"), *arguments]

    def _boot(self, stack):
        for name in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self._folder / name], check=True)
        (self._folder / "sshd_config").write_text(_SSHD_CONFIG.format(folder=self._folder))
        # So that any user of the guest can run this Python, even from under /root.
        ways = {*Path(sys.executable).resolve().parents, *Path(sys.executable).parents}
        script = ["sh", "-ec", _BOOT, "sh", self._folder, *ways]
        command = [Path(__file__).with_name("rdma-vm"), *self._options, "--ssh", "0", *script]
        machine = self._start(stack, command)
        self._await(lambda: "Server listening" in self.log(), machine)
        [qemu] = [p for p in psutil.Process(machine.pid).children(True) if p.name().startswith("qemu")]
        return next(c.laddr.port for c in qemu.net_connections() if c.status == psutil.CONN_LISTEN)

    def _connect(self, stack):
        # Should this process be killed, its end of the pipe closes and the guest switches itself off.
        master = self._start(stack, self._ssh("-M", "root@guest", "cat; echo o >/proc/sysrq-trigger"))
        self._await((self._folder / "control").exists, master)

    def _start(self, stack, command):
        with (self._folder / "log").open("a") as log:
            # Linux shares the cores out by session: in that of the other tests the guest would get a tenth.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
        stack.enter_context(process)
        stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGTERM))
        return process

    def _await(self, condition, process):
        wait_for(lambda: condition() or process.poll() is not None, "guest", self._lifetime)
        assert process.poll() is None, self.log()
