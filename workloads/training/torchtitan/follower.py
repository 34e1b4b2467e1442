"""Following one rank's training, by what TorchTitan logs."""

import contextlib
import faulthandler
import logging
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from workloads.logs import lines
from workloads.logs.results import Value
from workloads.rank.context import Rank
from workloads.rank.distributed import gather
from workloads.rank.errors import Unprepared
from workloads.training.profiling import Profiler
from workloads.training.report import save_table
from workloads.training.torchtitan import Parameters, output
from workloads.training.torchtitan.origin import Origin
from workloads.training.torchtitan.output import Step

_PATIENCE = 4
"""A step may take this many times the longest so far, as with the agent's own timeout."""
_SECONDS_FOR_DATA = 45
"""Beyond that. The agent would take a minute's wait for a stall of the nodes."""


class Follower:
    """It acts in the training thread, within the call that logs a step, and so between two steps."""

    def __init__(self, rank: Rank, parameters: Parameters, device: torch.device) -> None:
        self._rank, self._parameters, self._device = rank, parameters, device
        self._profiler = Profiler(rank, parameters, device)
        self._in_step = contextlib.ExitStack()
        self.origin = Origin(rank, parameters)
        self._training_thread = threading.get_ident()
        self.steps: list[Step] = []
        self._seconds: list[float] = []
        self._began = time.perf_counter()
        self._last_words = ""
        self._ran_out_of_data, self._peak_is_known = False, True
        self._memory = 0.0
        self._losses: list[float] = []
        """Of the last pipeline stage, and known only once the last step is done."""

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """By the factory of records, because TorchTitan removes every handler as it starts."""
        make = logging.getLogRecordFactory()

        def make_and_read(*arguments: Any, **options: Any) -> logging.LogRecord:
            record = make(*arguments, **options)
            for line in lines.read(str(record.msg).partition("\n")[0], 0):
                self._read(line.whole)
            return record

        self._unless_step_ends(self._parameters.first_step_timeout, self._give_up_starting)
        self._in_step.enter_context(self._rank.patiently("its first step", math.inf))
        logging.setLogRecordFactory(make_and_read)
        try:
            yield
        finally:
            logging.setLogRecordFactory(make)
            self._in_step.close()

    def _unless_step_ends(self, seconds: float, action: Callable[[], None]) -> None:
        alarm = threading.Timer(seconds, action)
        alarm.start()
        self._in_step.callback(alarm.cancel)

    def _give_up_starting(self) -> None:
        """A download, a compiler or a dataset is far more often the cause than a node."""
        said = f' It last logged "{self._last_words[:200]}".' if self._last_words else ""
        limit = self._parameters.first_step_timeout
        self._give_up(
            f"TorchTitan finished no step in {limit:g} s.{said} The log of rank {self._rank.index} shows "
            "where it stood. If it was only slow, raise first_step_timeout."
        )

    def _give_up_on_data(self) -> None:
        """Every release reads its dataset within a function of this name. Other stalls are the agent's."""
        stack = traceback.walk_stack(sys._current_frames()[self._training_thread])
        if any(frame.f_code.co_name.endswith("batch_generator") for frame, _ in stack):
            self._give_up(
                f"TorchTitan's dataset stopped giving data at step {len(self.steps) + 1}. "
                "Set dataset_path to a copy on the node."
            )

    def _give_up(self, reason: str) -> None:
        faulthandler.dump_traceback()
        self._rank.report(Unprepared(reason))
        os._exit(1)

    def _read(self, text: str) -> None:
        self._last_words = text
        self._ran_out_of_data |= output.OUT_OF_DATA in text
        self._peak_is_known &= output.UNKNOWN_PEAK not in text
        if step := output.read_step(text):
            self._finish(step, text)
        elif starts := output.STARTS.search(text):
            self._begin(int(starts[1]))

    def _begin(self, number: int) -> None:
        self._profiler.before(number)
        if self._seconds:
            # The first step says nothing of the others, except that the second may compile too.
            allowed = _PATIENCE * max(self._seconds[1:]) if self._seconds[1:] else self._seconds[0]
            activity = f"step {number} of {self._parameters.steps}"
            self._in_step.enter_context(self._rank.patiently(activity, allowed))
            self._unless_step_ends(allowed + _SECONDS_FOR_DATA, self._give_up_on_data)
        self._in_step.enter_context(self._profiler.marking())
        self._began = time.perf_counter()

    def _finish(self, step: Step, text: str) -> None:
        self._seconds.append(time.perf_counter() - self._began)
        self.steps.append(step)
        self._in_step.close()
        if step.not_finite:
            print(text, flush=True)
            raise self.origin.error(step.number, step.not_finite)
        self._show(step)
        self._profiler.after(step.number)
        if step.number < self._parameters.steps:
            self._begin(step.number + 1)
        else:
            self._gather()

    def _show(self, step: Step) -> None:
        if self._rank.local_index == 0:
            self._rank.sample("tokens_per_second", step.tokens_per_second)
            self._rank.sample("step_time", self._seconds[-1])
            if step.mfu is not None and self._peak_is_known:
                self._rank.sample("mfu", step.mfu)
            self._rank.progress(step.number / self._parameters.steps)
        # Stages follow the order of the ranks, so if a node has the last stage, its last rank has.
        if self._rank.local_index == self._rank.member.ranks - 1 and step.has_loss:
            self._rank.sample("loss", step.loss)

    def _gather(self) -> None:
        """Now, since TorchTitan will close the process group."""
        mine = [max(step.memory for step in self.steps), *(step.loss for step in self.steps)]
        self._rank.waiting("its end")
        self._memory, *self._losses = map(max, gather(mine, self._device))

    def report(self) -> None:
        """Once TorchTitan has returned."""
        if not self._losses:
            done = self.steps[-1].number if self.steps else 0
            why = ": it ran out of data" if self._ran_out_of_data else ""
            raise Unprepared(f"TorchTitan ended after {done} of {self._parameters.steps} steps{why}.")
        if self._rank.index != 0:
            return
        places = {step.number: place for place, step in enumerate(self.steps)}
        timed = [places[number] for number in self._parameters.timed(list(places))]
        for value in (
            *output.rates([self.steps[i] for i in timed], peak_is_known=self._peak_is_known),
            *output.step_times([self._seconds[i] for i in timed]),
            Value("loss", self._losses[-1]),
            Value("initial_loss", self._losses[0]),
            *([Value("peak_memory", self._memory)] if self._memory > 0 else []),
        ):
            self._rank.measure(value.metric, value.value)
        rows = [
            (step.number, loss, seconds, step.tokens_per_second)
            for step, loss, seconds in zip(self.steps, self._losses, self._seconds, strict=True)
        ]
        save_table(self._rank, "steps.csv", ["step", "loss", "step_time_seconds", "tokens_per_second"], rows)
