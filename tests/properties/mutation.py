"""Seeded damage to real input: what a slip of the hand, a cut cable or another program's output would do."""

import dis
import os
import random
import re
import traceback
from pathlib import Path

from hypothesis import HealthCheck, settings

EFFORT = float(os.environ.get("RACKPROOF_TEST_EFFORT", "1"))
"""Multiplies the number of examples."""
SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(30 * EFFORT),
    suppress_health_check=list(HealthCheck),
)

_ROOT = Path(__file__).parents[2]
_NUMBERS = [
    *b"0 -1 00 1.5 1e308 1e999 1e-320 nan inf -inf 0x10 1_0 1,000 4294967296 9223372036854775808".split(),
    *(b"9" * 30, b"9" * 400, b"9" * 5000, "²".encode(), "٣".encode(), b""),
]
_WORDS = [
    *rb"""null true N/A [] {} [[]] {"a":1} [1,2] "" "a" *a &a <<: $a .. ~a""".split(),
    *(rb'"\ud800"', rb'"\0"', rb'"\U99999999"'),
    *_NUMBERS,
]
_MARKS = [
    *(bytes([mark]) for mark in b"[]{}()<>,:;=|&!^*?#%@$-+./\\'\" \t\n\r\0\x1b\x80\xff"),
    *(mark.encode() for mark in ("\ufeff", "\u2028", "\x85", "é", "İ", "\u017f", "\u212a", "\U0001f600")),
]


def mutated(sample, draw):
    for _ in range(draw.choice([1, 1, 1, 2, 2, 5])):
        start, end, new = _edit(sample, draw)
        sample = sample[:start] + new + sample[end:]
    return sample


def _edit(text, draw):
    def span(pattern):
        return draw.choice([match.span() for match in re.finditer(pattern, text)] or [(0, 0)])

    at, (start, end) = draw.randint(0, len(text)), span(rb".*\n?")
    match draw.randrange(12):
        case 0 | 1 | 2:
            return *span(rb"\d[\d.]*"), draw.choice(_NUMBERS)
        case 3 | 4:
            return *span(rb'"[^"\n]*"|\[[^][]*]|\{[^{}]*}|[\w.]+'), draw.choice(_WORDS)
        case 5:
            return *span(rb"[\w.]+"), text[slice(*span(rb"[\w.]+"))]
        case 6:
            return at, at + draw.randrange(2), draw.choice(_MARKS)
        case 7:
            return at, at, draw.choice([*_MARKS, text[at : at + 2]]) * 1500
        case 8:
            return at, draw.choice([at + 1, at + 20, len(text)]), b""
        case 9:
            return start, end, b""
        case 10:
            return start, start, text[slice(*span(rb".*\n?"))]
    return at, at + 1, draw.randbytes(1)


def surprises(parse, samples, errors, count):
    """Each way in which `parse` fails other than by raising one of `errors` itself, with its first input."""
    found, draw = {}, random.Random(9)
    for sample in samples:
        parse(sample)
    for _ in range(int(count * EFFORT)):
        given = mutated(draw.choice(samples), draw)
        try:
            parse(given)
        except Exception as error:  # noqa: BLE001 - they are what is looked for
            if not (isinstance(error, errors) and _is_deliberate(error)):
                frames = traceback.extract_tb(error.__traceback__)
                where = [frame for frame in frames if _is_ours(frame.filename)][-1]
                place = f"{Path(where.filename).relative_to(_ROOT)}:{where.lineno} {type(error).__name__}"
                found.setdefault(place, f"{str(error)[:100]} from {_difference(given, samples)!r}")
    return found


def _is_ours(file):
    return Path(file).is_relative_to(_ROOT) and "site-packages" not in file


def _is_deliberate(error):
    """As opposed to a ValueError from `int`, say, whose words would mean nothing to a user."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raised and _is_ours(code.co_filename) and bool(str(error))


def _difference(given, samples):
    known = {line for sample in samples for line in sample.splitlines()}
    new = b"\n".join(line for line in given.splitlines() if line not in known)
    return re.sub(rb"(..?)\1{30,}", rb"\1\1\1...", new or given)[:300]
