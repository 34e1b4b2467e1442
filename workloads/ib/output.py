"""Reads what perftest printed, whether just now or in a log that somebody kept."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from workloads.ib.symptoms import PROGRAM, SAME_OPTIONS, find_failure, mentions_failure
from workloads.logs import lines
from workloads.logs.lines import Line
from workloads.logs.results import check_rows
from workloads.rank.errors import WorkloadError

# Releases before 24.07 label MiB as MB.
_BANDWIDTH_UNITS = {"MB/sec": 2**20, "MiB/sec": 2**20, "Gb/sec": 1e9 / 8}
_NUMBER = r"(?:\d{1,20}(?:\.\d{1,20})?|-?nan|-?inf)"
_NUMBERS = re.compile(rf"(?<![^\s:|\]>])\d{{1,20}}\s+\d{{1,20}}(?:\s+{_NUMBER}){{0,20}}$")
_COLUMN = re.compile(r"#\w+|tps average|[^\s\[\]][^\[\]]*\[[^\]]*\]")
_TITLE = re.compile(r"\b(?:RDMA_)?(Write|Read|Send|Atomic)\w*(?: \w+)*? (BW|Latency) Test")
_DEVICE = re.compile(r"\bDevice\s+:\s+(\S+)")
_QUEUE_PAIRS = re.compile(r"Number of qps\s*:\s*(\d{1,9})\s")
_ADDRESS = re.compile(r"QPN\s+0x\w+\s+PSN\s+0x\w+")
_ROW = re.compile(r"(?<![^\s:|\]>])\d+\s+\d+(?:\s+(?:\d+[.,]\d|-?nan|-?inf)|\s*$)")
_ASKS_FOR_CYCLES = re.compile(r"[^|;&]*?\s(?:-[aeFHRUz]*C[aeFHRUz]*|--report-cycles)(?!\S)")
_MOST_RIVALS = 64


@dataclass(frozen=True)
class Row:
    test: str | None
    """Such as `write_bw`. None, like `device`, where the log was cut and does not say."""
    device: str | None
    bidirectional: bool
    """Whether the bandwidth is the sum of both directions."""
    size: int
    iterations: int
    metric: str
    """`bandwidth` or `latency`."""
    value: float
    """The average, in base units."""


@dataclass
class Table:
    """What one process printed."""

    test: str | None = None
    device: str | None = None
    bidirectional: bool = False
    queue_pairs: str | None = None
    host: str = ""
    """As the prefix of its lines names it."""
    addresses: set[str] = field(default_factory=set)
    """The queue pairs of both ends, which are the same in the log of either."""
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    closed: bool = False
    """Whether the rule under its rows was printed."""
    one_direction: bool = False
    in_cycles: bool = False
    """Whether the log shows that -C was given, which leaves the heading at `usec`."""
    rivals: list["Table"] = field(default_factory=list)
    """Those that had not closed when it began, and whose lines bear the same prefix."""
    mixed: bool = False
    """Whether it was seen to hold a rival's lines."""


@dataclass
class Output:
    tables: list[Table] = field(default_factory=list)
    failure: WorkloadError | None = None
    failures: dict[str, WorkloadError] = field(default_factory=dict)
    """By host where every line names one, and otherwise under no name."""

    @property
    def rows(self) -> list[Row]:
        """As printed, so a log of both ends has each result twice."""
        return [row for table in self.tables for row in table.rows]

    @property
    def rejected(self) -> list[str]:
        """For each row that is no measurement, its line and the reason."""
        return [reason for table in self.tables for reason in table.rejected]


def parse(text: str) -> Output:
    """Read any number of runs. Standard error may be mixed in, in any order."""
    output = Output()
    current: dict[tuple[str, ...], Table] = {}
    programs: dict[tuple[str, ...], str] = {}
    errors: list[Line] = []
    every_line_has_a_host, in_cycles, rows = True, False, 0
    for line in lines.split(text):
        every_line_has_a_host &= bool(line.host)
        table = current.get(line.source)
        if mentions_failure(line.whole):
            errors.append(line)
        if program := PROGRAM.search(line.text):
            programs[line.source] = program[1]
            in_cycles = bool(_ASKS_FOR_CYCLES.match(line.text, program.end()))
        if begun := _begin(line, table, programs):
            begun.in_cycles = in_cycles
            current[line.source] = begun
            output.tables.append(begun)
            _take(begun, line)
        elif table:
            before = len(table.rows)
            _take(table, line)
            check_rows(rows := rows + len(table.rows) - before)
    for table in output.tables:
        if table.mixed:
            _forget_what_rivals_dispute(table)
    output.failure = find_failure(errors)
    hosts = {table.host for table in output.tables}
    by_host = every_line_has_a_host and (hosts - {""} or len({line.host for line in errors}) > 1)
    for host in dict.fromkeys(line.host if by_host else "" for line in errors):
        if failure := find_failure([line for line in errors if not host or line.host == host]):
            output.failures[host] = failure
    return output


def _begin(line: Line, last: Table | None, programs: dict[tuple[str, ...], str]) -> Table | None:
    """A banner begins a table, and so does a header whose banner was cut off."""
    rivals = [*last.rivals[-_MOST_RIVALS:], last] if last and (last.mixed or not last.closed) else []
    if title := _TITLE.search(line.text):
        programs.pop(line.source, None)
        test = f"{title[1].lower()}_{'bw' if title[2] == 'BW' else 'lat'}"
        return Table(test, bidirectional="Bidirectional" in title[0], host=line.host, rivals=rivals)
    if "#bytes" not in line.text or "#iterations" not in line.text or (last and last.rivals):
        return None
    other_kind = "_lat" if "BW" in line.text else "_bw"
    if last is None or (last.closed and not last.one_direction) or (last.test or "").endswith(other_kind):
        return Table(programs.pop(line.source, None), host=line.host)
    return None


def _take(table: Table, line: Line) -> None:
    text = line.text
    if device := _DEVICE.search(text):
        if table.device and table.rivals:
            table.rivals.append(Table(table.test, table.device, table.bidirectional))
            table.mixed = True
        table.device = device[1] if line.ended else None
    elif queue_pairs := _QUEUE_PAIRS.search(text):
        table.queue_pairs = queue_pairs[1]
    elif address := _ADDRESS.search(text):
        table.addresses.add(" ".join(address[0].split()))
    elif text.endswith(("Local results:", "Remote results:")):
        # --report-both follows each sum with a table for either direction.
        table.one_direction = True
    elif text.endswith("#, cycles"):
        table.in_cycles = True
    elif "#bytes" in text:
        table.mixed |= bool(table.rivals and table.columns and not table.one_direction)
        # Within one run, only --report-both repeats the header.
        table.one_direction |= bool(table.bidirectional and table.columns and not table.rivals)
        table.columns = _COLUMN.findall(" ".join(text[text.index("#bytes") :].split()))
    elif table.columns and not table.rows and text == "MsgRate[Mpps]":  # Mail wraps the header here.
        table.columns.append(text)
    elif "-----" in text:
        table.closed = bool(table.rows or table.rejected)
    elif _ROW.search(text) and (table.columns or table.rivals):
        if table.one_direction:
            table.one_direction = False
            return
        try:
            row = _read_row(table, line)
        except ValueError as error:
            if table.closed:  # What follows a table may be any other program's numbers.
                return
            table.rejected.append(f"line {line.number}: {error}")
            table.mixed |= bool(table.rivals and not table.columns)
        else:
            table.mixed |= bool(table.rivals and table.rows and row.size <= table.rows[-1].size)
            table.rows.append(row)


def _forget_what_rivals_dispute(table: Table) -> None:
    tests = {(each.test, each.bidirectional) for each in (table, *table.rivals)}
    devices = {each.device for each in (table, *table.rivals)}
    table.queue_pairs = None
    if len({both_ways for _, both_ways in tests}) > 1:
        table.rejected += [
            f"the row of {row.size} bytes may be of one direction or both" for row in table.rows
        ]
        table.rows = []
    test, device = table.test if len(tests) == 1 else None, table.device if len(devices) == 1 else None
    table.rows = [dataclasses.replace(row, test=test, device=device) for row in table.rows]


def _read_row(table: Table, line: Line) -> Row:
    if not (found := _NUMBERS.search(line.text)):
        raise ValueError("the row holds something other than plain numbers")
    # A log's prefix, such as a time, may itself be a number.
    numbers = found[0].split()[-len(table.columns) :]
    cells = dict(zip(table.columns, numbers, strict=False))
    decimals = 6 if "Mpps" in "".join(table.columns[-1:]) else 2
    is_whole = line.ended or len(numbers[-1].partition(".")[2]) >= decimals
    fits = all(cell.isdigit() == name.startswith("#") for name, cell in cells.items())
    if len(numbers) != len(table.columns) or not (is_whole and fits and "#iterations" in cells):
        raise ValueError("the row does not match its header; it may have been cut short")
    size, iterations = int(cells["#bytes"]), int(cells["#iterations"])
    if "t_avg[usec]" in cells:
        metric, value = "latency", _read_latency(cells, table.in_cycles)
    else:
        metric, value = "bandwidth", _read_bandwidth(cells, size)
    if not (iterations and 0 < value < math.inf):
        raise ValueError(f"no {metric} was measured for {size} bytes")
    return Row(table.test, table.device, table.bidirectional, size, iterations, metric, value)


def _read_latency(cells: Mapping[str, str], in_cycles: bool) -> float:
    step, average = _rounded(cells["t_avg[usec]"], 1)
    if not 0 < average < math.inf:
        return average
    if "t_min[usec]" in cells:
        if in_cycles:
            raise ValueError("the times are in CPU cycles. Run it without -C")
        if average + step < float(cells["t_min[usec]"]):
            raise ValueError("the average latency contradicts the least")
    if "tps average" in cells and (rate := float(cells["tps average"])) > 0:
        # A transaction is a round trip, of which writes and sends report half.
        times = (share * 1e6 / rate for share in (0.5, 1))
        if all(abs(average - time) > step + 0.02 * average for time in times):
            raise ValueError("the latency contradicts the rate of transactions")
    return average / 1e6


def _read_bandwidth(cells: Mapping[str, str], size: int) -> float:
    """Bandwidth and message rate are one figure, rounded twice: take the finer, if they agree."""
    unit = next((unit for unit in _BANDWIDTH_UNITS if f"BW average[{unit}]" in cells), None)
    if unit is None:
        raise ValueError("the table has no average in a known unit")
    step, value = _rounded(cells[f"BW average[{unit}]"], _BANDWIDTH_UNITS[unit])
    if "MsgRate[Mpps]" not in cells:
        return value
    other_step, other = _rounded(cells["MsgRate[Mpps]"], size * 1e6)
    if abs(value - other) > step + other_step + 0.01 * value:
        # A server prints the client's figure under its own heading.
        raise ValueError(f"the bandwidth in {unit} contradicts the message rate. {SAME_OPTIONS}")
    return value if step <= other_step else other


def _rounded(number: str, scale: float) -> tuple[float, float]:
    """What the last digit of `number` is worth, and what the whole is."""
    return scale / 10 ** len(number.partition(".")[2]), scale * float(number)
