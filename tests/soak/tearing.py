"""Damaging a spool's files, and telling from their bytes alone which measurements that has touched."""

import re
import struct

_SERIAL = re.compile(rb"(?=(.{5}\x00\x30\x43))", re.DOTALL)
# No record of the soak's reaches further from its value.
_REACH = 128


def _spot(content, chance):
    """Mostly among the latest measurements, since the rest of the file is stale or empty."""
    latest = [at for _, at in sorted(_serials(content))[-30:]]
    return chance.choice(latest) if latest and chance.random() < 0.8 else chance.randrange(len(content))


def _cut_short(content, chance):
    del content[_spot(content, chance) :]


def _garble_a_sector(content, chance):
    start = _spot(content, chance) // 512 * 512
    content[start : start + 512] = chance.randbytes(512)


def _blank_the_start(content, _chance):
    content[:4096] = bytes(4096)


def _flip_a_bit(content, chance):
    content[_spot(content, chance)] ^= 0x80


WAYS = (_cut_short, _garble_a_sector, _blank_the_start, _flip_a_bit)


def tear(path, way, chance):
    """Returns the serials of the records that the damage has touched."""
    before = path.read_bytes()
    after = bytearray(before)
    way(after, chance)
    with path.open("r+b") as file:
        file.write(after)
        file.truncate()
    touched = set()
    for serial, at in _serials(before):
        around = slice(max(0, at - _REACH), at + _REACH)
        if before[around] != after[around]:
            touched.add(serial)
    return touched


def serials_in(*paths):
    return {serial for path in paths for serial, _ in _serials(path.read_bytes())}


def _serials(content):
    return ((int(struct.unpack("<d", match[1])[0]), match.start()) for match in _SERIAL.finditer(content))
