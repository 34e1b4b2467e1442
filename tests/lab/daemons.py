"""A site's daemons, each on a named host of a Network."""

import contextlib
import subprocess
from pathlib import Path

from tests.lab.cluster import wait_for

# Open MPI and Slurm tell hosts apart by name.
_NAMED = 'hostname "$0" && exec "$@"'


class Daemons(contextlib.AbstractContextManager):
    def __init__(self, folder, network):
        folder.mkdir()
        self.folder, self.network, self._processes = folder, network, {}

    def __exit__(self, *_):
        for program, host in reversed(list(self._processes)):
            self.stop(program, host)

    def stop(self, program, host):
        process = self._processes.pop((program, host))
        process.terminate()
        process.wait(20)

    def start(self, host, *command, ready, environment=None):
        program = Path(command[0]).name
        log = self.folder / f"{program}-{host}.log"
        prefix = [*self.network.prefixes[host], "unshare", "--uts", "sh", "-c", _NAMED, host]
        with log.open("w") as file:
            process = subprocess.Popen([*prefix, *command], stdout=file, stderr=file, env=environment)
        self._processes[program, host] = process
        wait_for(lambda: ready in log.read_text() or process.poll() is not None, f"{program} on {host}")
        assert process.poll() is None, log.read_text()
