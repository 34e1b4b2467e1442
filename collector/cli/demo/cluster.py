"""A collector and agents as real processes on this machine, talking over loopback."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from collector.cli.client import TIMEOUT, connect
from collector.cli.options import Exit, Failure
from collector.client_config import FILE_NAME
from rackproof.join_token import JoinToken
from rackproof.v1 import operator_pb2 as pb

_START_SECONDS = 120
_STOP_SECONDS = 15
# Those under /etc are for the real collector or agent of this host.
_NO_SETTINGS = ("--settings", os.devnull)


class LocalCluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "collector" / FILE_NAME
        self.page_url = ""
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, environments: Mapping[str, Mapping[str, str]]) -> None:
        """Start an agent for each name, and wait for them. They use the CPU: they could not share a GPU."""
        anywhere = "127.0.0.1:0"
        self._spawn("collector", ["collector", "serve", "--listen", anywhere, "--http", anywhere], {})
        self._await("the collector", lambda: "credential is in" in self._log("collector"))
        self.page_url = re.findall(r"(http://\S+/)metrics", self._log("collector"))[0]
        with connect(self.config) as stub:
            made = stub.CreateToken(pb.CreateTokenRequest(role=pb.ROLE_JOIN), timeout=TIMEOUT)
            token = JoinToken(made.address, made.ca_certificate, made.secret).encode()
            for name, environment in environments.items():
                variables = {"RACKPROOF_JOIN_TOKEN": token, **environment}
                self._spawn(name, ["agent", "run", "--name", name, "--gpus", "0"], variables)

            def all_are_ready() -> bool:
                nodes = stub.ListNodes(pb.ListNodesRequest(), timeout=TIMEOUT).nodes
                return sum(node.state == pb.NODE_STATE_READY for node in nodes) == len(environments)

            self._await("the agents", all_are_ready)

    def stop(self) -> None:
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _spawn(self, name: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        with (self.folder / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                # -P, or a folder named `agent` in the current one would be run instead.
                [sys.executable, "-P", "-m", *command, "--state", self.folder / name, *_NO_SETTINGS],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **environment},
                start_new_session=True,
            )

    def _log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def _await(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            for name, process in self.processes.items():
                if process.poll() is not None:
                    raise Failure(f"{name} ended as it started:\n{self._log(name)}", Exit.INCONCLUSIVE)
            if time.monotonic() > deadline:
                raise Failure(f"{what} did not come up in {_START_SECONDS} s", Exit.INCONCLUSIVE)
            time.sleep(0.05)


@contextlib.contextmanager
def local_cluster(folder: Path) -> Iterator[LocalCluster]:
    """Stops whatever is left in `processes` at the end."""
    cluster = LocalCluster(folder)
    try:
        yield cluster
    finally:
        cluster.stop()
