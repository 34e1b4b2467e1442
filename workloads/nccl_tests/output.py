"""Reads what nccl-tests or rccl-tests prints, line by line, whether just now or in a kept log."""

import re
from dataclasses import dataclass, field

from workloads.logs import lines
from workloads.logs.lines import Line
from workloads.logs.results import check_rows
from workloads.nccl_tests import identify, table
from workloads.nccl_tests.sweep import Sweep
from workloads.nccl_tests.symptoms import Symptom, Voice, read_symptom
from workloads.nccl_tests.table import Row

_OPENINGS = (
    re.compile(r"[nr]ccl-tests version "),
    re.compile(r"Collective test starting"),
    re.compile(r"nThread \d+ nGpus \d+"),
    re.compile(r"Using devices$"),
)
_TABLE, _FOOTER = len(_OPENINGS), len(_OPENINGS) + 1
_RANK = re.compile(r"\bRank +(\d{1,7})(?: Group +(\d{1,7}))?(?: Pid +\d+)? on +(\S+) device +\d+ \[\S+\]")
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*: (\d{1,20}) ?(OK|FAILED)?")
_TOO_SLOW = re.compile(r"Avg bus bandwidth\s*: (\S+) FAILED")
_LIBRARY_LOG = re.compile(r"(?:\[\d{4}-[\d :.-]+\] )?(?<!\S)(\S*):\d+:\d+ \[-?\d+\] .*|[NR]CCL version .*")
_REST_OF_A_CELL = re.compile(r"\.?\d")
_MOST_SYMPTOMS = 1000


@dataclass
class _Stream:
    """What one process has printed so far."""

    sweeps: list[Sweep]
    is_host: bool
    stage: int = -1
    opening: int = _FOOTER
    """The earliest stage that any of its sweeps has had."""
    banner: tuple[str, ...] = ()
    unfinished_row: list[str] = field(default_factory=list)


class Parser:
    """Feed it standard output and standard error, in any mixture."""

    def __init__(self) -> None:
        self.sweeps: list[Sweep] = []
        self._streams: dict[tuple[str, ...], _Stream] = {}
        self._latest: _Stream | None = None
        self._mentioned: str | None = None
        self._number = 0

    def feed(self, printed: str) -> list[Row]:
        """Take one whole line, and return the rows that it completes."""
        self._number += 1
        return [row for line in lines.read(printed.rstrip("\r\n"), self._number) for row in self.take(line)]

    def take(self, line: Line) -> list[Row]:
        text = line.text
        log = _LIBRARY_LOG.search(text) if "CCL " in text else None
        rows = self._take_row(line, log)
        if "CCL INFO" not in text and (symptom := read_symptom(line.whole)):
            self._take_symptom(line, symptom)
        elif rows is None and not log:
            self._take_comment(line)
        return rows or []

    def _take_comment(self, line: Line) -> None:
        text, stream = line.text, self._streams.get(line.source)
        stage = next((stage for stage, opening in enumerate(_OPENINGS) if opening.search(text)), None)
        if stage is not None:
            # Other programs list their devices under the same words.
            sweep = self._enter(line, stage, recognised=stage < _TABLE - 1).sweeps[-1]
            sweep.declared = sweep.declared or identify.named_in(text)
        elif rank := _RANK.search(text):
            number = int(rank[1])
            again = stream is not None and number in stream.sweeps[-1].ranks
            sweep = self._enter(line, _TABLE - 1, repeats=not again).sweeps[-1]
            sweep.ranks[number] = rank[3]
            sweep.groups.add(int(rank[2] or 0))
        elif banner := table.read_banner(text):
            self._enter(line, _TABLE - 1, repeats=True, recognised=False).banner = banner
        elif header := table.read_header(text, stream.banner if stream else ()):
            self._enter(line, _TABLE).sweeps[-1].header = header
        elif footer := _OUT_OF_BOUNDS.search(text):
            sweep = self._continue(line).sweeps[-1]
            sweep.finished, sweep.out_of_bounds = True, int(footer[1]) > 0
            self._streams[line.source].stage = _FOOTER
        elif "Collective test concluded" in text:
            if stream:
                stream.sweeps[-1].declared = stream.sweeps[-1].declared or identify.named_in(text)
        elif stream and (average := _TOO_SLOW.search(text)):
            stream.sweeps[-1].average_too_low = average[1]
        elif stream and (known := stream.sweeps[-1].header) and "(elements)" in text:
            stream.sweeps[-1].header = table.with_units(known, text)
        elif "_perf" in text:
            self._mentioned = identify.named_in(text)

    def _take_row(self, line: Line, log: re.Match[str] | None) -> list[Row] | None:
        """None if the line is no part of a row. A row is printed in pieces, and NCCL's log can part them."""
        stream = self._streams.get(line.source)
        text = line.text
        if log:
            text = text[: log.start()] + _cell_before_host(log[1] or "", stream)
        if words := table.start_of_row(text):
            stream = self._continue(line)
        elif stream and stream.unfinished_row and all(map(table.is_cell, text.split()[:4] or [""])):
            words = stream.unfinished_row + text.split()
            stream.sweeps[-1].rejected.pop()
        else:
            if stream and _REST_OF_A_CELL.match(text):
                stream.unfinished_row = []
            return None
        sweep, stream.unfinished_row = stream.sweeps[-1], []
        if not line.ended and words[-1] not in ("0", "N/A"):
            words[-1] = table.UNREADABLE if table.is_cell(words[-1]) else ""
        try:
            rows = table.read_row(sweep.header or table.USUAL_HEADER, words)
            if line.number == 1 and not rows[0].algorithm_bandwidth:
                raise ValueError("the log may begin within this row's size")
        except ValueError as error:
            sweep.rejected.append(f"line {line.number}: {error}")
            stream.unfinished_row = words[:64]
            return []
        sweep.recognised = True
        sweep.rows += rows
        # It went on after these, so they did not stop it.
        sweep.symptoms = [symptom for symptom in sweep.symptoms if symptom.voice is not Voice.WARNING]
        return rows

    def _take_symptom(self, line: Line, symptom: Symptom) -> None:
        stream = self._nearest(line)
        if "_perf:" in line.whole and symptom.voice is Voice.SYSTEM:
            self._mentioned = identify.named_in(line.whole)
        if stream and stream.stage == _FOOTER and not stream.sweeps[-1].failure:
            if self._mentioned or symptom.voice is Voice.TEST:
                self._begin(stream)
        elif stream is None:
            stream = self._enter(line, -1, recognised=False)
        sweep = stream.sweeps[-1]
        sweep.recognised |= symptom.voice is Voice.TEST or bool(sweep.mentioned)
        sweep.declared = sweep.declared or (
            identify.named_in(symptom.text) if symptom.voice is Voice.TEST else None
        )
        if len(sweep.symptoms) < _MOST_SYMPTOMS or symptom.voice is not Voice.WARNING:
            sweep.symptoms.append(symptom)

    def _nearest(self, line: Line) -> _Stream | None:
        """Only rank 0 prints the table, but any rank its errors. Under pdsh, each host runs alone."""
        for length in range(len(line.source), -1, -1):
            if stream := self._streams.get(line.source[:length]):
                return stream
        return None if self._latest is None or (self._latest.is_host and line.host) else self._latest

    def _enter(self, line: Line, stage: int, *, repeats: bool = False, recognised: bool = True) -> _Stream:
        """A line that belongs to an earlier stage than the last one begins another sweep."""
        stream = self._streams.get(line.source)
        if stream is None:
            stream = self._streams[line.source] = _Stream([], is_host=bool(line.host))
            self._begin(stream)
        elif stage + repeats <= stream.stage or (stream.stage < 0 and stream.sweeps[-1].failure):
            self._begin(stream)
            # What lacks the usual opening may be the rest of a sweep that the last one broke into.
            if stage > stream.opening:
                _mark_mixed(stream.sweeps, 3)
        stream.opening = min(stream.opening, stage) if stage >= 0 else stream.opening
        stream.stage, self._latest = stage, stream
        stream.sweeps[-1].recognised |= recognised
        return stream

    def _continue(self, line: Line) -> _Stream:
        """The stream of a row or a footer, whose header may have been cut off."""
        stream = self._streams.get(line.source)
        if stream and stream.stage != _TABLE and _mark_mixed(stream.sweeps, 2):
            return stream
        return self._enter(line, _TABLE, repeats=True, recognised=False)

    def _begin(self, stream: _Stream) -> None:
        sweep = Sweep(mentioned=self._mentioned)
        self.sweeps.append(sweep)
        stream.sweeps.append(sweep)
        stream.stage, stream.banner, stream.unfinished_row, self._mentioned = -1, (), [], None


def parse(text: str) -> list[Sweep]:
    parser, rows = Parser(), 0
    for line in lines.split(text):
        check_rows(rows := rows + len(parser.take(line)))
    return parser.sweeps


def _mark_mixed(sweeps: list[Sweep], back: int) -> bool:
    """Mark all since the one that is `back` from the end, if that one was interrupted."""
    if len(sweeps) < back or not (
        sweeps[-back].mixed or not (sweeps[-back].finished or sweeps[-back].failure)
    ):
        return False
    for position, sweep in enumerate(reversed(sweeps), 1):
        if position > back and (sweep.mixed or sweep.finished or sweep.failure):
            break
        sweep.mixed = True
    return True


def _cell_before_host(word: str, stream: _Stream | None) -> str:
    """NCCL's line begins with a host's name, directly after the last cell that was printed."""
    hosts = set(stream.sweeps[-1].ranks.values()) if stream else set()
    if host := max((host for host in hosts if word.endswith(host)), key=len, default=None):
        return word.removesuffix(host)
    if known := re.match(r"-1|N/A|sum|prod|m(?:ax|in)|avg|none", word):
        return known[0]
    return table.UNREADABLE if _REST_OF_A_CELL.match(word) else ""
