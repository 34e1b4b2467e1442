"""A few numbers kept beside the database. One that has lost its latest commits looks whole without them."""

import contextlib
import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

_FIELDS = struct.Struct(">4Q")


class Tally(NamedTuple):
    inode: int
    """Of the database, which tells it from a copy."""
    last: int
    acknowledged: int
    waiting: int

    def write(self, path: Path) -> None:
        """After the commit and without a sync: it may lag, and must never lead. In place, for a full disk."""
        fields = _FIELDS.pack(*self)
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file,
        ):
            file.write(fields + zlib.crc32(fields).to_bytes(4))

    @classmethod
    def read(cls, path: Path) -> "Tally | None":
        with contextlib.suppress(OSError, struct.error):
            content = path.read_bytes()
            if content[_FIELDS.size :] == zlib.crc32(content[: _FIELDS.size]).to_bytes(4):
                return cls(*_FIELDS.unpack_from(content))
        return None
