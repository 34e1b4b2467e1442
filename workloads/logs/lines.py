"""Takes off what terminals, launchers and loggers add to a program's lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

LONGEST_LINE = 4096
"""No tool's result is longer, and the rest of a line could make a search slow."""

_BREAK = re.compile(r"(?<!\r)\r+\n|\r|\n")
_INVISIBLE = re.compile(
    r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[(=>]B?)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
)
_MPI_TAG = r"\[[\w@.-]+,\d+\](?:\[\S+?\])?<std\w+>:"
# mpirun forwards whatever has arrived, so a tag can stand in the middle of a line.
_BEFORE_MPI_TAG = re.compile(rf"(?={_MPI_TAG})")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d|\sUTC)?"
_DAY = r"(?:\d{4}[-/]\d\d[-/]\d\d[T\s]|(?:[A-Z][a-z]{2}\s){1,2}[\s\d]?\d\s)"
_TIME = rf"(?:{_DAY}?{_CLOCK}|\d{{10}}\.\d+)"
_NAME = r"[A-Za-z0-9][\w.-]*"
_PREFIX = re.compile(
    rf"""\s*(?:
        (?:{_TIME})\s(?P<journal>(?P<journal_host>{_NAME})\s[\w.@-]+\[\d+\]):
      | \[?(?:{_TIME})\]?:?(?:\sstd(?:out|err)\s[FP])?(?=\s|$)
      | >
      | (?P<mpi>{_MPI_TAG})
      | (?P<rank>\d+(?=:(?:\s|$))|\[(?:rank|default)?\d+\]):?
      | (?P<host>{_NAME}):(?=\s|$)
      | (?P<container>\[pod/\S+\]|{_NAME}(?=\s+\|(?:\s|$)))(?:\s+\|)?
    )""",
    re.VERBOSE,
)


class Line(NamedTuple):
    number: int
    text: str
    """Without prefixes. Unknown ones remain, so search it rather than match its start."""
    whole: str
    """With them, for a program's own `name: message` looks like a prefix."""
    source: tuple[str, ...] = ()
    """The tags that tell the process that printed it from others in the same log."""
    host: str = ""
    """The first of those tags that may be a host's name, as pdsh and journald print it."""
    ended: bool = True
    """False if the log stops within it, so that its last word may be cut short."""


def split(text: str) -> Iterator[Line]:
    number, start = 0, 0
    for number, ending in enumerate(_BREAK.finditer(text), 1):
        yield from read(text[start : ending.start()], number)
        start = ending.end()
    yield from read(text[start:], number + 1, ended=False)


def read(printed: str, number: int, *, ended: bool = True) -> Iterator[Line]:
    """The parts of one printed line, of which there are several if processes wrote at once."""
    clean = _INVISIBLE.sub("", printed[:LONGEST_LINE]).replace("\xa0", " ")
    parts = [clean]
    if clean.count("<std") > 1:
        before, first, *parts = [*_BEFORE_MPI_TAG.split(clean), ""]
        parts.insert(0, before + first)
    for part in filter(str.strip, parts):
        yield _take_prefixes(part, number, ended or part[-1].isspace())


def _take_prefixes(whole: str, number: int, ended: bool) -> Line:
    position, host = 0, ""
    source: list[str] = []
    while prefix := _PREFIX.match(whole, position):
        position = prefix.end()
        host = host or prefix["journal_host"] or prefix["host"] or ""
        if tag := next(filter(None, prefix.group("journal", "mpi", "rank", "host", "container")), None):
            source.append(tag.partition("<")[0])
    return Line(number, whole[position:].strip(), whole.strip(), tuple(source), host, ended)
