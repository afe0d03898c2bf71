"""What the metrics hook is told."""

import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

EventName = Literal[
    "hit",
    "stale",
    "null",
    "local_hit",
    "wait",
    "load",
    "load_failed",
    "fill_refused",
    "unreadable",
    "direct_load",
    "redis_error",
    "breaker_open",
    "breaker_closed",
]

log = logging.getLogger("cacheshield")

Warn = Callable[[str, str], None]
"""Logs a message, unless one on the same topic has been logged."""


class Event(NamedTuple):
    """One thing that happened to one key."""

    name: EventName
    key: str
    error: BaseException | None = None


class Reporter:
    """Calls the hook, and keeps its failures away from the caller."""

    def __init__(self, hook: Callable[[Event], object] | None) -> None:
        self._hook = hook
        self._topics: set[str] = set()

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            log.warning("%s", message)

    def report(self, name: EventName, key: str, error: BaseException | None = None) -> None:
        if self._hook is not None:
            try:
                self._hook(Event(name, key, error))
            except Exception:
                log.exception("the on_event hook raised")
