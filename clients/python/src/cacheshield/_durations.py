"""Durations as users write them, and the bounds that the server sets on them."""

import math
import re
from datetime import timedelta

import durationpy

Duration = float | timedelta | str
"""Seconds, a `timedelta`, or text with a unit: "250ms", "30s", "1.5m", "2h", "7d", "1m30s"."""

LONGEST = timedelta(days=3650)
LONGEST_LEASE = timedelta(minutes=10)
MILLISECOND = 0.001

_MINUTES_OR_MONTHS = re.compile(r"M(?![sS])")
_SPACES = re.compile(r"(?<![\d.\s])\s+|\s+(?![\d.\s])|^\s+")
"""Any but those inside a number, where "1 30s" would become 130 seconds."""


def seconds(name: str, value: Duration, least: float = 0, most: timedelta = LONGEST) -> float:
    """Errors call the duration `name`."""
    if not least <= (length := _parse(name, value)) <= most.total_seconds():
        bounds = f"from {least * 1000:g}ms to {durationpy.to_str(most, extended=False)}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}")
    return length


def lifetime(name: str, value: Duration, least: float = 0) -> float:
    """Likewise, with infinity for "forever"."""
    if isinstance(value, str) and value.strip().lower() == "forever":
        return math.inf
    return seconds(name, value, least)


def _parse(name: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    expected = f'{name} must be seconds, a timedelta or text like "250ms", not {value!r}'
    if not isinstance(value, str):
        raise ValueError(expected)
    if _MINUTES_OR_MONTHS.search(value):
        raise ValueError(f"{name} is ambiguous: the M in {value!r} could be minutes (m) or months")
    try:
        return durationpy.from_str(_SPACES.sub("", value).lower()).total_seconds()
    except ValueError as error:
        if isinstance(error.__cause__, OverflowError):
            raise ValueError(f"{name} is too long: {value!r} is over {LONGEST.days} days") from None
        raise ValueError(expected) from None
