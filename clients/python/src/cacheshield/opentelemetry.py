"""Spans and metrics for a shield: `Shield(client, observer=OpenTelemetry())`."""

import time
import traceback
from collections.abc import Callable

from opentelemetry import context, metrics, trace

from . import Activity, Event

__all__ = ["OpenTelemetry"]

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_KEYS_ON_A_SPAN = 32
_READS = ("hit", "stale", "null")


class OpenTelemetry:
    """An observer. It uses the global providers unless it is given others.

    `name` tells one shield's spans and metrics from another's. `keys` puts keys on spans, and
    error messages too, since those often quote a key.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        keys: bool = False,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        if not isinstance(keys, bool):
            raise TypeError(f"keys must be True or False, not {keys!r}")
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        self._keys = keys
        self._common = {} if name is None else {"cacheshield.name": name}
        self._tracer = trace.get_tracer("cacheshield", tracer_provider=tracer_provider)
        meter = metrics.get_meter("cacheshield", meter_provider=meter_provider)
        self._events = meter.create_counter("cacheshield.events", "{event}", "Events, by name.")
        self._durations = {
            what: meter.create_histogram(
                f"cacheshield.{what}.duration",
                "s",
                f"The time that a {what} took.",
                explicit_bucket_boundaries_advisory=_BUCKETS,
            )
            for what in ("read", "load", "wait")
        }

    def event(self, event: Event) -> None:
        labels = {**self._common, "cacheshield.event": event.name, **_error_type(event.error)}
        self._events.add(1, labels)
        if event.name in _READS and event.duration_ms is not None:
            self._durations["read"].record(event.duration_ms / 1000, labels)

    def begin(self, activity: Activity) -> Callable[[str, BaseException | None], None]:
        labels = dict(self._common)
        if activity.kind is not None:
            labels["cacheshield.load.kind"] = activity.kind
        span = self._tracer.start_span(f"cacheshield.{activity.name}", attributes=labels)
        span.set_attribute("cacheshield.key_count", len(activity.keys))
        if activity.limit is not None:
            span.set_attribute("cacheshield.limit", activity.limit)
        if self._keys:
            span.set_attribute("cacheshield.keys", activity.keys[:_KEYS_ON_A_SPAN])
        inside = trace.set_span_in_context(span)
        # A batch may load some keys while it waits for others, so a wait is nobody's parent.
        token = context.attach(inside) if activity.name == "load" else None
        began = time.perf_counter()

        def end(outcome: str, error: BaseException | None) -> None:
            seconds = time.perf_counter() - began
            if token is not None:
                context.detach(token)
            result = {"cacheshield.outcome": outcome}
            if outcome == "error" and error is not None:
                result |= _error_type(error)
                self._record(span, error)
            span.set_attributes(result)
            span.end()
            self._durations[activity.name].record(seconds, labels | result, inside)

        return end

    def _record(self, span: trace.Span, error: BaseException) -> None:
        details = {
            "exception.type": type(error).__name__,
            "exception.stacktrace": "".join(traceback.format_tb(error.__traceback__)),
        }
        if self._keys:
            details["exception.message"] = str(error)
        span.add_event("exception", details)
        span.set_status(trace.StatusCode.ERROR, details.get("exception.message"))


def _error_type(error: BaseException | None) -> dict[str, str]:
    return {} if error is None else {"error.type": type(error).__name__}
