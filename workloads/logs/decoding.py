"""From the bytes of a log, however it was saved, to its text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable

LARGEST = 128 * 2**20
MOST_LINES = 5_000_000
_SAMPLE = 2**16
_OPENERS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_ARCHIVES = {(0, b"PK\x03\x04"): "a zip archive", (257, b"ustar\0"): "a tar archive"}
_ARCHIVES |= {(257, b"ustar  \0"): "a tar archive", (0, b"\x28\xb5\x2f\xfd"): "compressed with zstd"}
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")


class Unreadable(ValueError):
    """Its message completes a sentence that begins with the file's name."""


def decode(log: bytes) -> str:
    """Redirection in Windows PowerShell writes UTF-16, and its byte order mark is lost in a cut."""
    head = log[:_SAMPLE]
    if log.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif log.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif abs(excess := head[1::2].count(0) - head[::2].count(0)) > 0.4 * len(head):
        encoding = "utf-16-le" if excess > 0 else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    return log.decode(encoding, errors="replace")


def read(file: io.BufferedIOBase) -> str:
    """The text of a file that may be compressed."""
    log = _read_at_most(file)
    for _ in range(2):  # A rotated log that was compressed again for sending.
        opener = next((opener for magic, opener in _OPENERS.items() if log.startswith(magic)), None)
        if opener is None:
            break
        try:
            with opener(io.BytesIO(log)) as unpacked:
                log = _read_at_most(unpacked)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise Unreadable(f"cannot be unpacked: {error}") from None
        except MemoryError:  # An xz file says how much its reader must set aside.
            raise Unreadable("cannot be unpacked in the memory that is free") from None
    for (offset, magic), kind in _ARCHIVES.items():
        if log.startswith(magic, offset):
            raise Unreadable(f"is {kind}. Unpack it, and give the logs in it")
    # A crash can leave a stretch of zeros in a log.
    text = decode(log).replace("\0", "")
    if not text or text.isspace():
        raise Unreadable("is empty")
    if text.count("\n") + text.count("\r") - text.count("\r\n") > MOST_LINES:
        raise Unreadable(f"has more than {MOST_LINES:,} lines. Leave out its debugging lines, or split it")
    sample = text[:_SAMPLE]
    if len(_NOT_TEXT.findall(sample)) > 0.1 * len(sample):
        raise Unreadable("is not text")
    return text


def _read_at_most(file: io.BufferedIOBase) -> bytes:
    log = file.read(LARGEST + 1)
    if len(log) > LARGEST:
        raise Unreadable(
            f"holds more than {LARGEST // 2**20} MiB. Leave out its debugging lines, or split it"
        )
    return log
