"""What the hooks and the observer are told."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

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
    "load_ended",
    "wait_ended",
]

log = logging.getLogger("cacheshield")

Warn = Callable[[str, str], None]
"""Logs a message, unless one on the same topic has been logged."""


class _Fields(NamedTuple):
    name: EventName
    key: str
    error: BaseException | None = None


class Event(_Fields):
    """One thing that happened to one key. It unpacks as `name, key, error`."""

    duration_ms: float | None = None

    def _lasting(self, seconds: float | None) -> Self:
        if seconds is not None:
            self.duration_ms = seconds * 1000
        return self


LoadKind = Literal["foreground", "background", "direct"]


class Activity(NamedTuple):
    """One run of a loader, or one call's wait."""

    name: Literal["load", "wait"]
    keys: Sequence[str]
    limit: str | None
    kind: LoadKind | None = None


Outcome = Literal["ok", "error", "cancelled"]
End = Callable[[Outcome, BaseException | None], object]
Hook = Callable[[Event], object]


@runtime_checkable
class Observer(Protocol):
    """Follows a shield's work, as a tracer does."""

    def event(self, event: Event) -> object:
        """Gets what `on_event` gets."""

    def begin(self, activity: Activity) -> End:
        """Returns what to call at its end. Both calls, and the loader, run in one context."""


class Reporter:
    """Calls the hooks and the observer, and keeps their failures away from the caller."""

    def __init__(
        self, on_event: Hook | None, on_end: Hook | None, observer: Observer | None
    ) -> None:
        hooks = {"on_event hook": on_event, "observer": getattr(observer, "event", None)}
        self._hooks = [(label, hook) for label, hook in hooks.items() if hook is not None]
        self._on_end = on_end
        self._observer = observer
        self._topics: set[str] = set()
        self.listening = bool(self._hooks)

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            log.warning("%s", message)

    def report(
        self,
        name: EventName,
        key: str,
        error: BaseException | None = None,
        seconds: float | None = None,
    ) -> None:
        if self.listening:
            event = Event(name, key, error)._lasting(seconds)
            for label, hook in self._hooks:
                _safely(label, hook, event)

    def ended(self, name: EventName, key: str, error: BaseException | None, seconds: float) -> None:
        if self._on_end is not None:
            _safely("on_end hook", self._on_end, Event(name, key, error)._lasting(seconds))

    def begin(self, activity: Activity) -> Callable[[BaseException | None], object]:
        """Returns what ends the activity."""
        end = (
            None if self._observer is None else _safely("observer", self._observer.begin, activity)
        )
        return lambda error: end and _safely("observer", end, _outcome(error), error)


def _outcome(error: BaseException | None) -> Outcome:
    return "ok" if error is None else "error" if isinstance(error, Exception) else "cancelled"


def _safely(label: str, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception:
        log.exception("the %s raised", label)
        return None
