"""A trace's events in batches, whatever the file's size and layout.

msgspec is fast but decodes only whole documents, so the array of events is cut into pieces. The place for
a cut is guessed. A piece decodes only if the guess was right, and otherwise brackets are counted.
"""

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from collector.traces.repair import repaired
from collector.traces.summary import NotATrace, TraceError

E = TypeVar("E")

MERGED = "rackproofMerged"
BLOCK = 1 << 19
LARGEST = 64 << 30
# Real traces unpack to some tens of times their size. A small one is let through whatever its ratio.
_MOST_RATIO, _ANY_RATIO = 200, 128 << 20
_LARGEST_VALUE = 64 << 20
_METADATA = ("distributedInfo", "baseTimeNanoseconds")
_BETWEEN_EVENTS = re.compile(rb"\}\s*,\s*\{")
_FILLER = re.compile(rb"[\s,]*")
_KEY = re.compile(rb'"((?:[^"\\]|\\.)*+)"\s*:\s*(?=\S)', re.DOTALL)
_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*+"|[^"\s,}]++(?=[\s,}])', re.DOTALL)
_ESCAPE = re.compile(rb"\\.", re.DOTALL)


class TraceFile(Generic[E]):
    """Iterate for lists of events. `metadata` is complete after that, since it may follow them."""

    def __init__(self, path: Path, event: type[E]) -> None:
        self.path = path
        self.metadata: dict[str, Any] = {}
        self._decode = msgspec.json.Decoder(list[event]).decode  # type: ignore[valid-type]
        self._blocks = _blocks(path)
        self._buffer = b""
        self.is_trace = False
        """Once it is, a fault is damage. Of a bare array, only the caller can tell."""

    def __iter__(self) -> Iterator[list[E]]:
        with contextlib.closing(self._blocks):
            opening = self._peek()
            if opening == b"[":
                yield from self._events()
            elif opening == b"{":
                yield from self._members()
                if not self.is_trace:
                    raise NotATrace(f"{self.path} is not a profiler trace: it has no traceEvents")
            else:
                raise self._malformed("it is neither JSON nor gzipped JSON")
            # Reading to the end also checks gzip's checksum.
            if self._buffer.strip() or any(block.strip() for block in self._blocks):
                raise self._malformed("text follows the end of its JSON")

    def _members(self) -> Iterator[list[E]]:
        self._take(1)
        while self._peek() != b"}":
            if not self._buffer.startswith(b'"'):
                raise self._malformed(f"a key was expected at {self._buffer[:30]!r}")
            key = self._match(_KEY)[1].decode(errors="replace")
            if key == MERGED:
                raise NotATrace(f"{self.path} is a merged trace: give the ranks' own files")
            if key == "traceEvents" and self._buffer.startswith(b"["):
                self.is_trace = True
                yield from self._events()
            elif key in _METADATA:
                with contextlib.suppress(msgspec.DecodeError):
                    self.metadata[key] = msgspec.json.decode(repaired(b"".join(self._value())))
            else:
                for _ in self._value():
                    pass
        self._take(1)

    def _value(self) -> Iterator[bytes]:
        if self._buffer[:1] not in b"[{":
            yield self._match(_SCALAR)[0]
            return
        depth = 0
        while True:
            places, depths = _brackets(self._buffer, depth)
            if not depths.all():
                yield self._take(places[depths == 0][0] + 1)
                return
            if len(places):
                depth = depths[-1]
                yield self._take(places[-1] + 1)
            self._read()

    def _events(self) -> Iterator[list[E]]:
        self._take(1)
        while self._peek() != b"]":
            if len(self._buffer) < BLOCK:
                self._buffer += next(self._blocks, b"")
            if batch := self._guess() or self._count():
                yield batch
            else:
                self._read()
        self._take(1)

    def _guess(self) -> list[E]:
        cuts = list(_BETWEEN_EVENTS.finditer(self._buffer, max(0, len(self._buffer) - 8192)))
        if not cuts:
            return []
        end = cuts[-1].start() + 1
        try:
            batch: list[E] = self._decode(_array(memoryview(self._buffer)[:end]))
        except (msgspec.DecodeError, RecursionError):
            return []
        self._buffer = self._buffer[end:]
        return batch

    def _count(self) -> list[E]:
        places, depths = _brackets(self._buffer, 1)
        if not depths.all():
            end = places[depths == 0][0]
        elif len(ends := places[depths == 1]):
            end = ends[-1] + 1
        else:
            return []
        text = _array(self._take(end))
        batch: list[E]
        try:
            try:
                batch = self._decode(text)
            except msgspec.DecodeError:
                batch = self._decode(repaired(text))
        except (msgspec.DecodeError, RecursionError) as error:
            # The decoder counts from the start of the piece, which would mislead.
            reason = re.sub(r" \(byte \d+\)|\$\[\d+\]\.?", "", str(error)).removesuffix(" - at ``")
            if isinstance(error, msgspec.ValidationError):
                raise self._malformed(f"an event cannot be read ({reason})") from None
            raise TraceError(f"{self.path} is damaged: {reason}") from None
        return batch

    def _malformed(self, reason: str) -> TraceError:
        if self.is_trace:
            return TraceError(f"{self.path} is damaged: {reason}")
        return NotATrace(f"{self.path} is not a profiler trace: {reason}")

    def _match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        while not (match := pattern.match(self._buffer)):
            self._read()
        self._take(match.end())
        return match

    def _peek(self) -> bytes:
        """The next byte that is no space or comma."""
        while True:
            self._match(_FILLER)
            if self._buffer:
                return self._buffer[:1]
            self._read()

    def _take(self, length: int) -> bytes:
        taken, self._buffer = self._buffer[:length], self._buffer[length:]
        return taken

    def _read(self) -> None:
        if len(self._buffer) > _LARGEST_VALUE:
            raise self._malformed(f"one value runs on for over {_LARGEST_VALUE >> 20} MiB")
        # Doubling keeps the rescans of one long value linear.
        wanted, blocks = min(len(self._buffer), _LARGEST_VALUE - len(self._buffer)), []
        for block in self._blocks:
            blocks.append(block)
            if (wanted := wanted - len(block)) < 0:
                break
        if not any(blocks):
            raise _truncated(self.path)
        self._buffer = b"".join([self._buffer, *blocks])


def _truncated(path: Path) -> TraceError:
    return TraceError(
        f"{path} is truncated: it ends before its JSON does. "
        "The profiler was stopped while it wrote, or the copy is incomplete."
    )


def _array(items: bytes | memoryview) -> bytes:
    text = b"".join((b"[", items, b"]"))
    return text if text.isascii() else text.decode(errors="replace").encode()


def _brackets(text: bytes, depth: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where the brackets outside strings are, and the depth after each. `text` starts outside a string."""
    codes = np.frombuffer(_ESCAPE.sub(b"__", text), np.uint8)
    folded = codes | 0x20  # Square brackets become braces.
    places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    places = places[np.searchsorted(np.flatnonzero(codes == ord('"')), places) % 2 == 0]
    return places, depth + np.cumsum(np.where(folded[places] == ord("{"), 1, -1))


def _check_size(path: Path, size: int, stored: int | None) -> None:
    if size > LARGEST:
        raise TraceError(f"{path} holds more than {LARGEST >> 30} GiB. Profile fewer steps.")
    if stored and size > max(_ANY_RATIO, _MOST_RATIO * stored):
        raise TraceError(
            f"{path} unpacks to more than {_MOST_RATIO} times its size, as no profiler's trace does. "
            "If it is one, unpack it first."
        )


def _blocks(path: Path) -> Generator[bytes, None, None]:
    """The file as UTF-8. Its first bytes say how it is stored, since names often lie."""
    try:
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            stored = path.stat().st_size if path.is_file() else None
            _check_size(path, stored or 0, stored)
            for _ in range(2):  # Scripts often gzip what the profiler has gzipped already.
                if file.peek(2).startswith(b"\x1f\x8b"):
                    file = stack.enter_context(gzip.open(file))
            start = file.peek(3)
            if start.startswith(codecs.BOM_UTF8):
                file.read(3)
            blocks = iter(lambda: file.read(BLOCK), b"")
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                blocks = (text.encode() for text in codecs.iterdecode(blocks, "utf-16", "replace"))
            size = 0
            for block in blocks:
                _check_size(path, size := size + len(block), stored)
                yield block
    except EOFError:
        raise _truncated(path) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None
