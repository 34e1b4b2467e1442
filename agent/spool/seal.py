"""What is stored behind each record, so that damage shows and the record can be found without SQLite."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_MAGIC = b"\xf5RPS"
_FIELDS = struct.Struct(">4s8sQ?I")
_SIZE = _FIELDS.size + 4


class Row(NamedTuple):
    sequence: int
    epoch: str
    ending: bool
    body: bytes


def seal(row: Row) -> bytes:
    fields = _FIELDS.pack(_MAGIC, bytes.fromhex(row.epoch), row.sequence, row.ending, len(row.body))
    return fields + zlib.crc32(row.body + fields).to_bytes(4)


def unseal(body: bytes, stored: bytes) -> Row:
    """Raises `ValueError` if either has changed."""
    if isinstance(body, bytes) and isinstance(stored, bytes) and len(stored) == _SIZE:
        _, epoch, sequence, ending, _ = _FIELDS.unpack_from(stored)
        if seal(row := Row(sequence, epoch.hex(), ending, body)) == stored:
            return row
    raise ValueError("a record does not match its checksum")


def carve(content: bytes) -> Iterator[Row]:
    """Every record that lies in one piece in the bytes of a database or its log."""
    for match in re.finditer(_MAGIC, content):
        end = match.start()
        try:
            length = _FIELDS.unpack_from(content, end)[-1]
            if length <= end:
                yield unseal(content[end - length : end], content[end : end + _SIZE])
        except (ValueError, struct.error):
            continue
