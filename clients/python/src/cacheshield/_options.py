"""Options as users write them, checked and turned into command arguments.

Fill options are checked here although the server checks them too: it would refuse them only after
the load, and every call would then reach the origin.
"""

import math
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypedDict

from ._codec import JSON, Codec
from ._events import Event

Duration = float | timedelta | str
"""Seconds, a `timedelta`, or a string with a unit: "250ms", "30s", "1.5m", "2h", "7d"."""

Item = str | bytes | int
Args = tuple[bytes | str | int | float, ...]


class Limit(NamedTuple):
    """At most `loads` loads run at once under `name`, on each primary."""

    name: str
    loads: int


class Guard(NamedTuple):
    """Load only if `filter` may hold `item`, which can be a function of the key."""

    filter: str
    item: Item | Callable[[str], Item]

    def item_of(self, key: str) -> Item:
        return self.item(key) if callable(self.item) else self.item


class Options(TypedDict, total=False):
    """The options of one call. Given to a shield, they are the defaults of its calls."""

    ttl: Duration | None
    jitter: Duration | None
    stale: Duration | None
    delta: Duration | None
    null_ttl: Duration | None
    null_jitter: Duration | None
    lease: Duration | None
    backoff: Duration | None
    timeout: Duration | None
    fresh: bool
    beta: float | None
    limit: Limit | None
    autorelease: bool
    guard: Guard | None
    codec: Codec | None


class Settings(Options, total=False):
    """The options of a shield."""

    wait_connections: int
    background_loads: int
    direct_loads: int
    redis_timeout: Duration
    breaker_failures: int
    breaker_cooldown: Duration
    local_size: int
    local_ttl: Duration
    on_event: Callable[[Event], object] | None


_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)")
_PERCENT = re.compile(r"[0-9]+(\.[0-9]+)?%")
_LONGEST = "3650d"
_LONGEST_LEASE = "10m"
DEFAULT_TIMEOUT = 30.0


def _parse(name: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if isinstance(value, str) and (match := _DURATION.fullmatch(value)):
        return float(match[1]) * _UNITS[match[2]]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 1000
    raise ValueError(f'{name} must be seconds, a timedelta or text like "250ms", not {value!r}')


def milliseconds(name: str, value: Duration, least: int = 0, most: str = _LONGEST) -> int:
    if not least <= (ms := _parse(name, value)) <= _parse(name, most):
        raise ValueError(f"{name} must be from {least}ms to {most}, not {value!r}")
    return round(ms)


def seconds(name: str, value: Duration) -> float:
    return milliseconds(name, value, 1) / 1000


def count(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")
    return value


def span(name: str, value: Duration, least: int = 0, most: str = _LONGEST) -> bytes:
    return b"%dms" % milliseconds(name, value, least, most)


def life(name: str, value: Duration, least: int) -> bytes:
    return b"FOREVER" if value == "forever" else span(name, value, least)


def _jitter(name: str, value: Duration | None) -> Args:
    if value is None:
        return ()
    if isinstance(value, str) and _PERCENT.fullmatch(value):
        return (b"JITTER", value)
    return (b"JITTER", span(name, value))


class Policy:
    """A call's options as the arguments of its commands."""

    __slots__ = ("backoff", "fill", "fill_null", "lease", "read", "timeout")

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - Options.__optional_keys__:
            raise TypeError(f"unknown option {name!r}")
        given = {name: value for name, value in options.items() if value is not None}
        if "ttl" not in given:
            raise TypeError("ttl is required, on the call or on the shield")

        self.timeout = seconds("timeout", given.get("timeout", DEFAULT_TIMEOUT))
        self.backoff = milliseconds("backoff", given.get("backoff", 1), 0, _LONGEST_LEASE)
        self.lease: int | None = None
        self.read: Args = (b"AUTORELEASE",) if given.get("autorelease", True) else ()
        if "lease" in given:
            self.lease = milliseconds("lease", given["lease"], 1, _LONGEST_LEASE)
            self.read += (b"LEASE", b"%dms" % self.lease)
        if given.get("fresh"):
            self.read += (b"FRESH",)
        if "beta" in given:
            if not isinstance(beta := given["beta"], int | float) or not 0 <= beta < math.inf:
                raise ValueError(f"beta must be a finite number from 0, not {beta!r}")
            self.read += (b"BETA", repr(float(beta)).encode())
        if "limit" in given:
            name, loads = given["limit"]
            self.read += (b"LIMIT", name.encode(), b"%d" % count("limit.loads", loads, 1))

        self.fill: Args = (life("ttl", given["ttl"], 1), *_jitter("jitter", given.get("jitter")))
        if "stale" in given:
            self.fill += (b"STALE", life("stale", given["stale"], 0))
        if "delta" in given:
            self.fill += (b"DELTA", span("delta", given["delta"]))
        self.fill_null = _jitter("null_jitter", given.get("null_jitter"))
        if "null_ttl" in given:
            self.fill_null = (span("null_ttl", given["null_ttl"], 1), *self.fill_null)


class Config:
    """A shield's settings, checked."""

    def __init__(self, settings: Settings) -> None:
        rest: dict[str, Any] = dict(settings)
        self.wait_connections = count("wait_connections", rest.pop("wait_connections", 4), 0)
        self.background_loads = count("background_loads", rest.pop("background_loads", 16), 1)
        self.direct_loads = count("direct_loads", rest.pop("direct_loads", 8), 1)
        self.redis_timeout = seconds("redis_timeout", rest.pop("redis_timeout", 2))
        self.breaker_failures = count("breaker_failures", rest.pop("breaker_failures", 3), 1)
        self.breaker_cooldown = seconds("breaker_cooldown", rest.pop("breaker_cooldown", 2))
        self.local_size = count("local_size", rest.pop("local_size", 0), 0)
        self.local_ttl = seconds("local_ttl", rest.pop("local_ttl", 1))
        self.on_event: Callable[[Event], object] | None = rest.pop("on_event", None)
        self.guard: Guard | None = rest.pop("guard", None)
        self.codec: Codec = rest.pop("codec", None) or JSON
        self.defaults = rest
        # A bad default fails here rather than in the first call.
        Policy(**{"ttl": 1, **rest})
