"""One load per key for a whole fleet, through the Cacheshield module for Redis and Valkey."""

from ._async_shield import AsyncShield
from ._cached import Cached
from ._codec import BYTES, JSON, PICKLE, Codec, compressed, typed
from ._durations import Duration
from ._errors import (
    LimitFullError,
    ModuleMissingError,
    OriginFailedError,
    RecursiveLoadError,
    ShieldError,
    ShieldTimeoutError,
    UnavailableError,
)
from ._events import Activity, Event, Observer
from ._options import Guard, Limit, Options, Settings
from ._shield import Shield

__all__ = [
    "BYTES",
    "JSON",
    "PICKLE",
    "Activity",
    "AsyncShield",
    "Cached",
    "Codec",
    "Duration",
    "Event",
    "Guard",
    "Limit",
    "LimitFullError",
    "ModuleMissingError",
    "Observer",
    "Options",
    "OriginFailedError",
    "RecursiveLoadError",
    "Settings",
    "Shield",
    "ShieldError",
    "ShieldTimeoutError",
    "UnavailableError",
    "compressed",
    "typed",
]
