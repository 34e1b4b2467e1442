"""Every node's part: give the ranks that arrive here their command, and watch them for the lead."""

import asyncio
import os
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from workloads.nccl_tests import Parameters, environment, shim
from workloads.nccl_tests.endings import most_telling, packed, read_ending, unpacked
from workloads.nccl_tests.invocations import binary_name, invocations
from workloads.nccl_tests.launchers import STARTER
from workloads.nccl_tests.library_log import LibraryLog
from workloads.nccl_tests.slurm import is_slurm
from workloads.nccl_tests.symptoms import Symptom, Voice, read_symptom
from workloads.nccl_tests.tail import Tail
from workloads.nccl_tests.wire import LONGEST_MESSAGE, Message, Wire
from workloads.rank.context import Rank
from workloads.rank.errors import PeerLost, WorkloadError
from workloads.rank.launcher import is_suspended

PROBE = "probe"
"""The name of a launch that runs no binary. The others go by the number of their invocation."""

_POLL_SECONDS = 0.2
_MOST_SYMPTOMS = 100
_LONGEST_ROW = 4096


@dataclass
class _Process:
    number: int
    name: str
    shim: Wire
    output: Tail
    pid: int | None = None
    status: int | None = None
    shim_is_there: bool = True
    symptoms: list[Symptom] = field(default_factory=list)


class Host:
    def __init__(self, rank: Rank, parameters: Parameters) -> None:
        self._rank, self._parameters = rank, parameters
        self._alone = len(rank.members) == 1
        self._library = LibraryLog(rank, Path.cwd())
        self._processes: list[_Process] = []
        self._warnings: list[Symptom] = []
        self._outputs = 0
        self._activity = "starting"
        self._lead: Wire

    async def serve(self, lead: Wire) -> None:
        """Until the lead ends the job. Raises what it found to be this node's failure."""
        self._lead = lead
        _write_starter()
        server = await asyncio.start_unix_server(self._attend, shim.SOCKET, limit=LONGEST_MESSAGE)
        watching = asyncio.create_task(self._watch())
        lead.send(ready=True)
        try:
            while message := await lead.receive():
                if "end" in message:
                    if error := unpacked(message["end"]):
                        raise error
                    return
                self._obey(message)
                if watching.done():
                    watching.result()
            raise PeerLost(f"{self._rank.members[0].node}, which launches the ranks, left the job early")
        finally:
            watching.cancel()
            server.close()

    def _obey(self, message: Message) -> None:
        if "activity" in message:
            self._activity = message["activity"]
            self._rank.waiting(self._activity)
        if "progress" in message:
            self._rank.progress(message["progress"])
        if "tally" in message:
            self._lead.send(tally=packed(self._tally()))

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        wire = Wire(reader, writer)
        hello = await wire.receive()
        # The agent could not end another user's processes, and its secrets are not theirs.
        ours = hello.get("user") == os.getuid()
        if ours:
            self._lead.send(arrived=True)
        if ours and hello["launch"] != PROBE:
            await self._follow(self._start(wire, int(hello["launch"]), hello["environment"]))
        else:
            wire.send(probed=True)
        wire.close()

    def _start(self, wire: Wire, launch: int, launched: dict[str, str]) -> _Process:
        invocation = invocations(self._parameters)[launch]
        arguments = invocation.arguments(self._parameters, self._rank.member.ranks if self._alone else 1)
        command = [self._rank.member.details["binaries"][invocation.op], *arguments]
        own = {
            **os.environ,
            **self._library.variables,
            **({} if self._alone else self._rank.remote_variables),
        }
        if not self._processes:
            print(f"$ {shlex.join(command)}", flush=True)
        self._outputs += 1
        output = Path(f"output.{self._outputs}")
        output.touch()
        wire.send(command=command, environment=environment.for_rank(own, launched), output=str(output))
        name, number = binary_name(invocation.op), 0
        if not self._alone:
            number = environment.rank_number(launched, slurm=is_slurm(self._parameters.launcher))
            name += f" (MPI rank {number})"
        self._processes.append(process := _Process(number, name, wire, Tail(output)))
        return process

    async def _follow(self, process: _Process) -> None:
        while process.status != 0 and (message := await process.shim.receive()):
            process.pid, process.status = message.get("pid"), message.get("status")
            if process.status is not None and process in self._processes:
                self._read(process)
                self._lead.send(exited=process.status)
        process.shim_is_there = False

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._read_everything()
            stopped = next((each for each in self._processes if each.pid and is_suspended(each.pid)), None)
            if stopped and self._rank.activity.waiting:
                self._rank.working(f"{stopped.name} was stopped by a signal")
            elif not stopped and not self._rank.activity.waiting:
                self._rank.waiting(self._activity)

    def _read_everything(self) -> None:
        for process in self._processes:
            self._read(process)
        for line in self._library.new_lines():
            print(line, end="", flush=True)
            _note(line, self._warnings)

    def _read(self, process: _Process) -> None:
        for line in process.output.lines(final=process.status is not None):
            print(f"{f'[{process.number}] ' if process.number else ''}{line.rstrip()}", flush=True)
            _note(line, process.symptoms)
            # The parser takes whole lines, and a crash can cut a row in the middle of a number.
            if process.number == 0 and line.endswith("\n") and len(line) < _LONGEST_ROW:
                self._lead.send(line=line)

    def _tally(self) -> WorkloadError | None:
        """End the launch on this node, and return its failure."""
        self._read_everything()
        failures = {0: self._library.judge() if self._processes else None}
        for position, process in enumerate(self._processes, 1):
            # NCCL warns in runs that pass too, so its log counts only for a rank that says it failed.
            failed = any(symptom.voice is not Voice.WARNING for symptom in process.symptoms)
            symptoms = self._warnings + process.symptoms if failed else []
            outlived = process.shim_is_there
            failures[position] = read_ending(process.name, process.status, symptoms, outlived=outlived)
            process.shim.close()
        self._processes, self._warnings = [], []
        return next(iter(most_telling(failures).values()), None)


def _note(line: str, symptoms: list[Symptom]) -> None:
    symptom = read_symptom(line)
    if symptom and (len(symptoms) < _MOST_SYMPTOMS or symptom.voice is not Voice.WARNING):
        symptoms.append(symptom)


def _write_starter() -> None:
    # An interpreter from an environment module finds its own libraries only by this.
    libraries = [f"{name}={os.environ[name]}" for name in ["LD_LIBRARY_PATH"] if name in os.environ]
    command = ["env", *libraries, sys.executable, "-I", "-S", shim.__file__, str(Path.cwd())]
    Path(STARTER).write_text(f'exec {shlex.join(command)} "$@"\n')
