"""A shield's settings, checked. Times are in seconds."""

from typing import Any

from . import _checks as checks
from ._durations import MILLISECOND, seconds
from ._events import Observer, Reporter
from ._options import Around, Settings
from ._policy import Policies


class Config:
    def __init__(self, settings: Settings) -> None:
        rest: dict[str, Any] = dict(settings)

        def count(name: str, default: int, least: int) -> int:
            return checks.count(name, rest.pop(name, default), least)

        def time(name: str, default: float) -> float:
            return seconds(name, rest.pop(name, default), MILLISECOND)

        def hook(name: str) -> Any:
            return None if (given := rest.pop(name, None)) is None else checks.function(name, given)

        self.prefix = checks.text("prefix", rest.pop("prefix", ""))
        self.bridge = checks.flag("bridge", rest.pop("bridge", False))
        self.around_background: Around | None = hook("around_background")
        self.wait_connections = count("wait_connections", 1, 0)
        self.background_loads = count("background_loads", 16, 1)
        self.direct_loads = count("direct_loads", 8, 1)
        self.pending_invalidations = count("pending_invalidations", 10_000, 0)
        self.redis_timeout = time("redis_timeout", 2)
        self.breaker_failures = count("breaker_failures", 3, 1)
        self.breaker_cooldown = time("breaker_cooldown", 2)
        self.local_size = count("local_size", 0, 0)
        self.local_ttl = time("local_ttl", 1)
        self.local_decoded = checks.flag("local_decoded", rest.pop("local_decoded", False))
        if self.local_decoded and not self.local_size:
            raise ValueError("local_decoded needs local_size, which turns the local tier on")
        if self.local_size and not self.wait_connections:
            raise ValueError("local_size needs an inbox, which wait_connections=0 turns off")
        observer = rest.pop("observer", None)
        if observer is not None and (
            isinstance(observer, type) or not isinstance(observer, Observer)
        ):
            raise TypeError(
                f"observer must be an object with event() and begin(), not {observer!r}"
            )
        self.reporter = reporter = Reporter(hook("on_event"), hook("on_end"), observer)
        self.reports = reporter.listening
        self.report, self.warn = reporter.report, reporter.warn
        self.policies = Policies(rest)
