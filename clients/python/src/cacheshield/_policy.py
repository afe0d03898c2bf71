"""A call's options, checked. Times are in seconds, with infinity for "forever".

Fill options are checked here although the server checks them too: it would refuse them only after
the load, and every call would then reach the origin.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from . import _checks as checks
from ._codec import JSON, Codec
from ._durations import LONGEST, LONGEST_LEASE, MILLISECOND, Duration, lifetime, seconds
from ._keys import item_of
from ._options import Guard, Limit, Options
from ._tags import Layers, Tags, refuse_too_many, tags_option

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
_LONGEST_LIMIT_NAME = 128
_PLAIN_TIMES = frozenset((int, float, str))
_PERCENT = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?)\s*%\s*")


class Percent(float):
    """A jitter that is a share of the ttl."""


class Read(NamedTuple):
    """What a read asks of the server."""

    fresh: bool = False
    refresh: bool = False
    beta: float | None = None
    lease: float | None = None
    limit: Limit | None = None
    autorelease: bool = True


class Life(NamedTuple):
    """How long a fill lasts. None leaves a time to the server."""

    ttl: float | None = None
    jitter: float | None = None
    stale: float | None = None
    delta: float | None = None


class Policy(NamedTuple):
    read: Read
    life: Life
    null_life: Life
    timeout: float
    backoff: float
    pass_ttl: float
    background: float | None
    """How long a caller waits for a reload in the background. None reloads inside the call."""
    falls_back: bool
    """Whether a stale value answers in an error's place."""
    errors_only: float
    """The last part of a stale value's life, which is kept only for errors."""
    codec: Codec = JSON
    guard: Guard | None = None
    ttl_of: Callable[[Any], Duration] | None = None
    store_if: Callable[[Any], object] | None = None
    missing: Callable[[Exception], bool] | None = None
    tags: Tags | Layers = ()
    shield_tags: Tags = ()
    """Every entry gets these too. They are joined to the call's only when it is stored."""

    def life_of(self, value: object) -> Life:
        """Its ttl is 0 if the value has expired already."""
        if self.ttl_of is None:
            return self.life
        ttl = lifetime(
            "the result of ttl", checks.ask("ttl function", self.ttl_of, value), -math.inf
        )
        return self.life._replace(ttl=ttl if ttl >= MILLISECOND else 0)

    def wants(self, value: object) -> bool:
        try:
            return self.store_if is None or bool(
                checks.ask("store_if function", self.store_if, value)
            )
        except ValueError:
            # A test that was written for values has no opinion of absence.
            if value is None:
                return True
            raise

    def means_missing(self, error: Exception) -> bool:
        return self.missing is not None and bool(
            checks.ask("missing function", self.missing, error)
        )

    def require_ttl(self) -> None:
        if self.life.ttl is None and self.ttl_of is None:
            raise TypeError("ttl is required, on the call or on the shield")


class Policies:
    """Lays a call's options over a shield's defaults."""

    def __init__(self, defaults: Mapping[str, Any]) -> None:
        times, self._objects = _split(defaults)
        self._objects["shield_tags"] = self._objects.pop("tags", ())
        # Only plain values are remembered. A function is often new in each call, and keeps things.
        self._timed: Callable[..., Policy] = lru_cache(256, typed=True)(
            lambda **options: _timed(times | options)._replace(**self._objects)
        )
        self._defaults = times
        self.default = self._timed()
        # The usual call gives a ttl alone, and keywords would take longer to look up.
        self._with_ttl = lru_cache(256)(lambda ttl: self._merged({"ttl": ttl}))

    def of(self, options: Mapping[str, Any]) -> Policy:
        if not options:
            return self.default
        if len(options) == 1 and type(ttl := options.get("ttl")) in _PLAIN_TIMES:
            return self._with_ttl(ttl)
        return self._merged(options)

    def _merged(self, options: Mapping[str, Any]) -> Policy:
        plain = _OBJECT_NAMES.isdisjoint(options) and not callable(options.get("ttl"))
        times, objects = (options, {}) if plain else _split(options)
        if self.default.ttl_of is not None and "ttl" in times:
            objects["ttl_of"] = None
        if self.default.shield_tags and "tags" in objects:
            refuse_too_many(self.default.shield_tags, objects["tags"])
        try:
            policy = self._timed(**times)
        except TypeError:
            # An option that can't be hashed must still be taken, or refused by its name.
            policy = None
        policy = policy or _timed({**self._defaults, **times})._replace(**self._objects)
        return policy._replace(**objects) if objects else policy


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain values as they came, and the functions and objects as a policy has them."""
    times, objects = {}, {}
    for name, value in options.items():
        if name in _OBJECTS:
            objects[name] = _OBJECTS[name](value)
        elif name == "ttl" and callable(value):
            objects["ttl_of"] = value
        else:
            times[name] = value
    return times, objects


def _timed(options: Mapping[str, Any]) -> Policy:
    checks.known(options, Options.__optional_keys__)

    def option(name: str, check: Callable[..., T], *bounds: Any) -> T | None:
        return None if (value := options.get(name)) is None else check(name, value, *bounds)

    fresh, stale = option("fresh", checks.flag) or False, option("stale", lifetime)
    kept, errors_only = option("stale_if_error", lifetime), 0.0
    if kept is not None and kept > (stale or 0):
        # A reply gives only the time that is left, so the two windows must both end.
        kept = min(kept, LONGEST.total_seconds()) if stale else kept
        stale, errors_only = kept, (kept - stale if stale else math.inf)
    backoff = option("backoff", seconds, 0, LONGEST_LEASE)
    return Policy(
        Read(
            fresh=fresh or errors_only == math.inf,
            beta=option("beta", _beta),
            lease=option("lease", seconds, MILLISECOND, LONGEST_LEASE),
            limit=option("limit", _limit),
            autorelease=option("autorelease", checks.flag) is not False,
        ),
        Life(
            option("ttl", lifetime, MILLISECOND),
            option("jitter", _jitter),
            stale,
            option("delta", seconds),
        ),
        Life(option("null_ttl", seconds, MILLISECOND), option("null_jitter", _jitter)),
        timeout=option("timeout", seconds, MILLISECOND) or DEFAULT_TIMEOUT,
        backoff=1.0 if backoff is None else backoff,
        pass_ttl=option("pass_ttl", seconds, MILLISECOND, LONGEST_LEASE) or 10.0,
        background=option("background", _background),
        falls_back=kept is not None and not fresh,
        errors_only=errors_only,
    )


def _background(name: str, value: bool | Duration) -> float | None:
    if isinstance(value, bool):
        return 0.0 if value else None
    return seconds(name, value)


def _beta(name: str, value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number from 0, not {value!r}")
    return float(value)


def _jitter(name: str, value: Duration) -> float:
    if isinstance(value, str) and (match := _PERCENT.fullmatch(value)):
        return Percent(match[1])
    return seconds(name, value)


def _limit(name: str, value: object) -> Limit:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a Limit(name, loads), not {value!r}")
    if len(checks.text("limit.name", value[0]).encode()) > _LONGEST_LIMIT_NAME:
        raise ValueError(f"limit.name must be at most {_LONGEST_LIMIT_NAME} bytes")
    return Limit(value[0], checks.count("limit.loads", value[1], 1))


def _codec(value: Any) -> Codec:
    if value is None:
        return JSON
    if not all(callable(getattr(value, name, None)) for name in ("encode", "decode")):
        raise TypeError(f"codec must have the methods encode and decode, and {value!r} doesn't")
    codec: Codec = value
    return codec


def _guard(value: object) -> Guard | None:
    if value is None:
        return None
    if not isinstance(value, Guard):
        raise TypeError(f"guard must be a Guard(filter, item), not {value!r}")
    checks.text("guard.filter", value.filter)
    return value if callable(value.item) else Guard(value.filter, item_of(value.item))


def _missing(value: Any) -> Callable[[Exception], bool] | None:
    if value is None or (callable(value) and not isinstance(value, type)):
        test: Callable[[Exception], bool] | None = value
        return test
    kinds = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise TypeError(f"missing must be exception types or a test of an exception, not {value!r}")
    return lambda error: isinstance(error, kinds)


_OBJECTS: dict[str, Callable[[Any], Any]] = {
    "codec": _codec,
    "guard": _guard,
    "missing": _missing,
    "tags": lambda value: value if isinstance(value, Layers) else tags_option(value),
    "store_if": lambda value: None if value is None else checks.function("store_if", value),
}
_OBJECT_NAMES = frozenset(_OBJECTS)
