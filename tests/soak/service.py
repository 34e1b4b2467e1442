"""A collector or an agent, on a disk and a clock of its own, restarted as systemd would."""

import contextlib
import os
import re
import signal
import struct
import subprocess
import threading
import time
from pathlib import Path

import psutil

from tests.lab.cluster import BIN

_RESTART_SECONDS = 2
_ROOT = Path(__file__).parents[2]
# This tree, even if another is installed: a copy then soaks undisturbed while work goes on.
_PATH = (Path(__file__).with_name("plugin"), _ROOT, _ROOT / "proto")


class Service:
    def __init__(self, folder, name, program, *arguments, disk=True):
        self.name, self.state, self.log = name, folder / name, folder / f"{name}.log"
        self._command = [BIN / program, *arguments, "--state", self.state]
        self._clock, self._folder = folder / f"{name}.clock", folder
        self.log.touch()
        self._clock.write_bytes(bytes(8))
        self.state.mkdir()
        if disk:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=192m", name, self.state], check=True)
        self.process, self._wanted, self._due = None, False, 0
        self._lock = threading.RLock()
        self.may_exit_until = 0
        """A fault that leaves it unable to write sets this."""
        self.crashes, self.lives = [], []

    def start(self):
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, _PATH)),
            "LD_PRELOAD": str(self._folder.parent / "clock.so"),
            "SOAK_CLOCK": str(self._clock),
            "RACKPROOF_AGENT_SETTINGS": os.devnull,
            "RACKPROOF_COLLECTOR_SETTINGS": os.devnull,
        }
        with self._lock, self.log.open("a") as log:
            self._log_start = log.tell()
            self.process = psutil.Popen(self._command, stderr=log, env=environment, cwd=self._folder)
            self._wanted, self._due = True, None
            self.lives.append([])

    def stop(self, number=signal.SIGKILL):
        """Until `start`."""
        with self._lock:
            self._wanted = False
        self.signal(number)
        self.process.wait(60)

    def signal(self, number):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.send_signal(number)

    def supervise(self):
        """Call it once a second. It notes the memory and descriptors of a process that is up."""
        with self._lock, contextlib.suppress(psutil.Error):
            if not self._wanted:
                return
            if self.process.poll() is None:
                if self.lives[-1] or self._is_up():
                    self.lives[-1].append((self.process.memory_info().rss, self.process.num_fds()))
                if self.process.status() == psutil.STATUS_STOPPED and time.monotonic() < self.may_exit_until:
                    self.may_exit_until += 1
            elif self._due is None:
                self._due = time.monotonic() + _RESTART_SECONDS
                if time.monotonic() > self.may_exit_until:
                    last_words = self.log.read_text().splitlines()[-1:]
                    self.crashes.append(f"{self.name} exited with {self.process.returncode}: {last_words}")
            elif time.monotonic() >= self._due:
                self.start()

    def _is_up(self):
        return re.search(b"credential is in|connected to", self.log.read_bytes()[self._log_start :])

    def shift_clock(self, seconds):
        with self._clock.open("r+b") as file:
            file.write(struct.pack("l", seconds))

    def children(self):
        try:
            return self.process.children()
        except psutil.Error:
            return []
