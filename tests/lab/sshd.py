"""A real sshd on loopback, with accounts and sudo rules that exist only in its mount namespace."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import asyncssh
import psutil

from tests.lab import needs
from tests.lab.cluster import wait_for

PASSWORD = "open 'sesame' $HOME"
_HASH = "$6$lab$MijMnBYfXaNt7pfZMbbstfT7ob65fN2hd41pQIQk5Q8cK6BhUzIJGEsMmtYjKhvL0Po3X1J14.5z0ty4.xKEi1"
_SHELLS = {"root": "/bin/sh", "plain": "/bin/sh", "free": "/bin/sh", "asked": "/bin/sh", "seated": "/bin/sh"}
_SHELLS |= {
    "bash": "/bin/bash",
    "tcsh": "/usr/bin/tcsh",
    "fish": "/usr/bin/fish",
    "barred": "/usr/sbin/nologin",
}
_SUDOERS = """\
Defaults timestamp_timeout=0, !fqdn, use_pty, logfile=/run/sudo.log, loglinelen=0, !syslog
Defaults:seated requiretty
free, bash, tcsh, fish ALL=(ALL) NOPASSWD: ALL
asked, seated ALL=(ALL) ALL
"""
_PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"
_NOISE = "echo Welcome to the cluster\nsh -c 'printf \"quota exceeded\" >&2'\n"
_ENTER = """
set -e
for folder in /run /var/log /var/lib/sudo; do mount -t tmpfs -o mode=755 none "$folder"; done
for file in passwd shadow group sudoers pam.d; do mount --bind "etc/$file" "/etc/$file"; done
mkdir /run/sshd
cp -a home /run/home
exec "$@"
"""


def make_key(path, kind="ed25519"):
    key = asyncssh.generate_private_key({"ed25519": "ssh-ed25519", "ecdsa": "ecdsa-sha2-nistp256"}[kind])
    path.touch(0o600)
    key.write_private_key(path)
    key.write_public_key(f"{path}.pub")
    return path


class Sshd(contextlib.AbstractContextManager):
    """Everyone logs in with `user_key`. `settings` are lines of sshd_config.

    Besides root: `plain` may not use sudo, `free` needs no password, `asked` needs PASSWORD, and `seated`
    a terminal too. `bash`, `tcsh` and `fish` have those shells, with rc files that print. `barred` has none.
    """

    def __init__(self, folder, user_key, *settings):
        needs.namespaces()
        needs.programs("sshd", "sudo")
        folder.mkdir(parents=True)
        self.folder, self.host_key = folder, make_key(folder / "host_key")
        self._settings, self._log = settings, folder / "log"
        self._make_accounts(user_key)
        self.port = None
        self._start()

    def __exit__(self, *_):
        self.drop_connections()
        self._process.terminate()
        self._process.wait(20)

    def drop_connections(self):
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    @property
    def known_hosts_line(self):
        return f"[127.0.0.1]:{self.port} {Path(f'{self.host_key}.pub').read_text().strip()}\n"

    def count(self, words):
        """How often its log has said so."""
        return self._log.read_text().count(words)

    def path(self, name):
        """A file as its sessions see it."""
        return Path(f"/proc/{self._process.pid}/root{name}")

    def _make_accounts(self, user_key):
        etc, home = self.folder / "etc", self.folder / "home"
        (etc / "pam.d").mkdir(parents=True)
        (etc / "pam.d/other").write_text(_PAM)
        ids = {name: 0 if name == "root" else 61000 + n for n, name in enumerate(_SHELLS)}
        accounts = [f"{name}:x:{n}:{n}::/run/home/{name}:{_SHELLS[name]}\n" for name, n in ids.items()]
        (etc / "passwd").write_text("".join(accounts) + "sshd:x:61999:61999::/run/sshd:/bin/false\n")
        (etc / "group").write_text("".join(f"{name}:x:{n}:\n" for name, n in ids.items()) + "tty:x:5:\n")
        (etc / "shadow").write_text("".join(f"{name}:{_HASH}:19000::::::\n" for name in ids))
        (etc / "sudoers").write_text(_SUDOERS)
        (etc / "sudoers").chmod(0o440)
        for name, rc in {"bash": ".bashrc", "tcsh": ".cshrc", "fish": ".config/fish/config.fish"}.items():
            (home / name / rc).parent.mkdir(parents=True)
            (home / name / rc).write_text(_NOISE)
        for name, number in ids.items():
            (home / name).mkdir(exist_ok=True)
            for path in [home / name, *(home / name).rglob("*")]:
                os.chown(path, number, number)
        shutil.copy(f"{user_key}.pub", home / "authorized_keys")
        (home / "authorized_keys").chmod(0o644)
        (home / "banner").write_text("Authorised use only.\n")
        home.chmod(0o755)

    def _start(self):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        for _ in range(5):  # Another test may take the port before sshd does.
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.port = probe.getsockname()[1]
            settings = [
                *self._settings,
                f"ListenAddress 127.0.0.1:{self.port}",
                f'HostKey "{self.host_key}"',
                *("AuthorizedKeysFile /run/home/authorized_keys", "Banner /run/home/banner"),
                *("PasswordAuthentication no", "KbdInteractiveAuthentication no", "UsePAM no"),
                *("KexAlgorithms curve25519-sha256", "StrictModes no", "PidFile none", "LogLevel VERBOSE"),
            ]
            (self.folder / "config").write_text("\n".join(settings) + "\n")
            command = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", program, "-De", "-f"]
            with self._log.open("w") as log:
                self._process = subprocess.Popen(
                    [*command, self.folder / "config"], cwd=self.folder, stderr=log
                )
            wait_for(lambda: self.count("Server listening") or self._process.poll() is not None, "sshd")
            if self._process.poll() is None:
                return
        raise AssertionError(self._log.read_text())
