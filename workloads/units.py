"""Quantities as people write them, and base units as the code keeps them."""

import enum
import math
import re
from decimal import Decimal


class Unit(str, enum.Enum):
    BYTES = "bytes"
    SECONDS = "seconds"
    BYTES_PER_SECOND = "bytes/s"
    SAMPLES_PER_SECOND = "samples/s"
    TOKENS_PER_SECOND = "tokens/s"
    FLOPS = "flop/s"
    RATIO = "ratio"
    NUMBER = "1"


_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(?P<suffix>[^\d\s.,].*)?",
    re.ASCII,
)
_DATA = re.compile(r"(?P<prefix>[kmgt]?)(?P<binary>i?)(?P<word>b|bytes?|bits?|)", re.IGNORECASE | re.ASCII)
_PER_SECOND = re.compile(r"(.*?)\s*(?:/\s*(?:s|sec|second)|ps)", re.IGNORECASE)
_FLOPS = re.compile(r"([kmgtp]?)flop(?:s|s?\s*/\s*s)", re.IGNORECASE | re.ASCII)
_SECONDS = {
    spelling: Decimal(seconds)
    for seconds, spellings in {
        "1e-9": "ns nsec",
        "1e-6": "us µs μs usec",
        "1e-3": "ms msec",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hour hours",
        "86400": "d day days",
    }.items()
    for spelling in spellings.split()
}
_EXAMPLES = {
    Unit.BYTES: "a size such as 4096, 64KiB or 1 GiB",
    Unit.SECONDS: "a time such as 20us, 1.5 s or 10m",
    Unit.BYTES_PER_SECOND: "a rate such as 360 GB/s or 400 Gb/s",
    Unit.FLOPS: "a rate such as 600 TFLOP/s",
    Unit.RATIO: "a share such as 0.9 or 90%",
}


def parse_quantity(text: str, unit: Unit) -> float:
    """Read `text` as an amount of `unit`. A bare number is in base units."""
    match = _QUANTITY.fullmatch(" ".join(text.split()))
    scale = match and _scale(match["suffix"] or "", unit)
    if not match or not scale:
        hint = " (write numbers with a decimal point and no commas)" if "," in text else ""
        raise ValueError(f"{text!r} is not {_EXAMPLES.get(unit, 'a number')}{hint}")
    value = float(Decimal(match["number"]) * scale)
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is too large")
    return value


def parse_size(text: str) -> int:
    size = parse_quantity(text, Unit.BYTES)
    if size < 1 or not size.is_integer():
        raise ValueError(f"{text!r} is not a whole, positive number of bytes")
    return int(size)


def parse_duration(text: str) -> float:
    seconds = parse_quantity(text, Unit.SECONDS)
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a positive time")
    return seconds


def _scale(suffix: str, unit: Unit) -> Decimal | None:
    if not suffix:
        return Decimal(1)
    if unit is Unit.SECONDS:
        return _SECONDS.get(suffix.lower())
    if unit is Unit.BYTES:
        return _data_scale(suffix, rate=False)
    if unit is Unit.BYTES_PER_SECOND:
        rate = _PER_SECOND.fullmatch(suffix)
        return _data_scale(rate[1] if rate else suffix, rate=True)
    if unit is Unit.FLOPS:
        flops = _FLOPS.fullmatch(suffix)
        return Decimal(1000) ** ["", "K", "M", "G", "T", "P"].index(flops[1].upper()) if flops else None
    if unit is Unit.RATIO:
        return Decimal("0.01") if suffix == "%" else None
    return Decimal(1) if suffix in (unit.value, "/s") and unit is not Unit.NUMBER else None


def _data_scale(suffix: str, *, rate: bool) -> Decimal | None:
    match = _DATA.fullmatch(suffix)
    if not match or (match["binary"] and not match["prefix"]):
        return None
    prefix, word = match["prefix"].upper(), match["word"]
    # A bare prefix is binary, as it is for nccl-tests and perftest.
    scale = Decimal(1024 if match["binary"] or not word else 1000) ** ["", "K", "M", "G", "T"].index(prefix)
    bits = word.lower().startswith("bit") or (word == "b" and match["prefix"].isupper())
    if not rate:
        if bits:
            raise ValueError(f"{suffix!r} is bits, and sizes are bytes: write {prefix}B or {prefix}iB")
        return scale
    if not word or (word == "b" and not bits):
        raise ValueError(f"{suffix!r} could be bytes or bits: write {prefix}B/s or {prefix}bit/s")
    return scale / 8 if bits else scale


def format_size(size: int) -> str:
    """The shortest exact spelling, which `parse_size` reads back."""
    for name, scale in (("GiB", 2**30), ("GB", 10**9), ("MiB", 2**20), ("MB", 10**6), ("KiB", 2**10)):
        if size and size % scale == 0:
            return f"{size // scale}{name}"
    return f"{size}B"


_DISPLAY_SCALES = {
    Unit.BYTES.value: [("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1.0)],
    Unit.BYTES_PER_SECOND.value: [("TB/s", 1e12), ("GB/s", 1e9), ("MB/s", 1e6), ("kB/s", 1e3), ("B/s", 1.0)],
    Unit.FLOPS.value: [("TFLOP/s", 1e12), ("GFLOP/s", 1e9), ("MFLOP/s", 1e6), ("FLOP/s", 1.0)],
    Unit.SECONDS.value: [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)],
    Unit.RATIO.value: [("%", 0.01)],
    Unit.NUMBER.value: [("", 1.0)],
}


def format_quantity(value: float, unit: str, digits: int = 3) -> str:
    """`value` to `digits` significant figures, in the unit that suits its size."""
    scales = _DISPLAY_SCALES.get(unit, [(unit, 1.0)])
    name, scale = next(((name, scale) for name, scale in scales if abs(value) >= scale), scales[-1])
    scaled = value / scale
    magnitude = math.floor(math.log10(abs(scaled))) if scaled and math.isfinite(scaled) else digits
    space = " " if name and name != "%" else ""
    return f"{scaled:.{max(0, digits - 1 - magnitude)}f}{space}{name}"
