"""One load per key for a whole fleet, through the Cacheshield module for Redis and Valkey."""

from ._codec import BYTES, JSON, Codec
from ._errors import (
    LimitFullError,
    ModuleMissingError,
    OriginFailedError,
    RecursiveLoadError,
    ShieldError,
    ShieldTimeoutError,
    UnavailableError,
)
from ._events import Event
from ._options import Duration, Guard, Limit, Options, Settings
from ._shield import AsyncShield, Shield

__all__ = [
    "BYTES",
    "JSON",
    "AsyncShield",
    "Codec",
    "Duration",
    "Event",
    "Guard",
    "Limit",
    "LimitFullError",
    "ModuleMissingError",
    "Options",
    "OriginFailedError",
    "RecursiveLoadError",
    "Settings",
    "Shield",
    "ShieldError",
    "ShieldTimeoutError",
    "UnavailableError",
]
