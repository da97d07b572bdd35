"""Sizes, rates and frequencies as people type them. Each parser raises ValueError."""

import re
from fractions import Fraction

_QUANTITY = re.compile(r"(\d{1,3}(?:,\d{3})+|[\d_]*\.?\d+(?:[eE][+-]?\d{1,2})?)\s*([A-Za-z/]*)")
_PREFIXES = ("", "k", "m", "g", "t")


def parse_size(value: object) -> int:
    """Bytes. Sizes are binary, as memories are: 8MB and 8MiB are both 8,388,608."""
    amount = _scaled(value, 1024, ("b", "ib", ""), "a size such as 8MB")
    if amount.denominator != 1 and amount < 1024:
        raise ValueError("a whole number of bytes, or a size such as 8MB")
    return int(amount)


def parse_bandwidth(value: object) -> int:
    """Bytes a second. Rates are decimal: 32GBps is 32,000,000,000."""
    expected = "a rate in bytes with its unit, such as 32GBps"
    if re.search(r"[KMGT]b(ps|/s)", str(value)):
        raise ValueError(f"{expected} (a small b means bits)")
    return _at_least_a_million(_scaled(value, 1000, ("bps", "b/s", ""), expected), expected)


def parse_frequency(value: object) -> int:
    expected = "a frequency with its unit, such as 1.7GHz"
    return _at_least_a_million(_scaled(value, 1000, ("hz", ""), expected), expected)


def parse_number(value: object) -> float:
    return float(_scaled(value, 1, (), "a number"))


def parse_count(value: object) -> int:
    amount = _scaled(value, 1, (), "a whole number")
    if amount.denominator != 1:
        raise ValueError("a whole number")
    return int(amount)


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
        raise ValueError("true or false")
    return word in ("true", "on", "yes", "1")


def _at_least_a_million(amount: Fraction, expected: str) -> int:
    # A bare 32 surely means 32GBps, but guessing would hide a wrong number.
    if amount < 1_000_000:
        raise ValueError(expected)
    return round(amount)


def _scaled(value: object, base: int, units: tuple[str, ...], expected: str) -> Fraction:
    match = _QUANTITY.fullmatch(str(value).strip())
    factors = {"": 1} | {
        prefix + unit: base**power for power, prefix in enumerate(_PREFIXES) for unit in units
    }
    if match is None or match[2].lower() not in factors or len(match[1]) > 40:
        raise ValueError(expected)
    return Fraction(match[1].replace(",", "").replace("_", "")) * factors[match[2].lower()]
