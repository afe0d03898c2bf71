"""Durations and OpenTelemetry in Python. ../node/test/telemetry.test.mjs expects the same names."""
# ruff: noqa: ANN001, ANN003, ANN201, ANN202, ANN204

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from apps import PYTHON_PATH
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from redis import Redis
from redis.asyncio import Redis as AsyncRedis
from servers import HOST, PATIENCE, PATIENT, eventually

from cacheshield import AsyncShield, Event, Limit, OriginFailedError, Shield, ShieldTimeoutError
from cacheshield.opentelemetry import OpenTelemetry
from cacheshield.testing import FakeShield

pytestmark = pytest.mark.only("standalone")
KEY = "user:ann@example.com"


class Sdk:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.providers = {"tracer_provider": tracers, "meter_provider": meters}
        self.span = tracers.get_tracer("app").start_as_current_span

    def settings(self, **options):
        return {"ttl": 60, **PATIENT, "observer": OpenTelemetry(**self.providers, **options)}

    def spans(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def points(self, name):
        scope = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        metrics = [metric for each in scope for metric in each.metrics if metric.name == name]
        return [point for metric in metrics for point in metric.data.data_points]

    def everything(self):
        spans = [
            s.to_json() for s in self.spans("cacheshield.load") + self.spans("cacheshield.wait")
        ]
        return "".join([*spans, self.reader.get_metrics_data().to_json()])

    def query(self):
        with self.span("query"):
            return 1

    def assert_nested(self, kind):
        (request,), (load,), (query,) = map(self.spans, ("request", "cacheshield.load", "query"))
        assert (query.parent, load.parent) == (load.context, request.context)
        labels = {"cacheshield.load.kind": kind, "cacheshield.outcome": "ok"}
        assert load.attributes == labels | {"cacheshield.key_count": 1}
        assert [(p.attributes, p.count) for p in self.points("cacheshield.load.duration")] == [
            (labels, 1)
        ]


@pytest.fixture
def sdk():
    return Sdk()


@pytest.fixture
def client(redis):
    with Redis(HOST, redis.port) as client:
        yield client


def make_stale(client):
    with Shield(client, **PATIENT) as shield:
        shield.set(KEY, 0, ttl=60)
        shield.invalidate(KEY, stale=60)


@pytest.mark.parametrize("kind_of_load", ["foreground", "background"])
@pytest.mark.parametrize("runtime", ["threads", "asyncio"])
def test_a_load_is_the_parent_of_its_loaders_spans(redis, client, sdk, runtime, kind_of_load):
    make_stale(client)
    settings = sdk.settings() | {"background": kind_of_load == "background"}

    async def query():
        await asyncio.sleep(0)
        return sdk.query()

    async def main():
        async with AsyncRedis(port=redis.port, host=HOST) as c, AsyncShield(c, **settings) as s:
            with sdk.span("request"):
                await s.get_or_load(KEY, query)

    if runtime == "asyncio":
        asyncio.run(main())
    else:
        with Shield(client, **settings) as shield, sdk.span("request"):
            shield.get_or_load(KEY, sdk.query)
    sdk.assert_nested(kind_of_load)


@pytest.mark.own_servers
def test_an_outage_shows_as_direct_loads(redis, client, sdk):
    redis.servers[0].stop()
    with Shield(client, **sdk.settings() | {"redis_timeout": 0.2}) as shield, sdk.span("request"):
        shield.get_or_load(KEY, sdk.query)
    sdk.assert_nested("direct")
    events = {p.attributes["cacheshield.event"]: p for p in sdk.points("cacheshield.events")}
    assert "error.type" in events["redis_error"].attributes


def test_hits_are_counted_and_make_no_span(client, sdk):
    with Shield(client, **sdk.settings(name="users")) as shield:
        for _ in range(3):
            shield.get_or_load(KEY, lambda: 1)
    counts = {p.attributes["cacheshield.event"]: p.value for p in sdk.points("cacheshield.events")}
    assert counts == {"load": 1, "hit": 2}
    (reads,) = sdk.points("cacheshield.read.duration")
    assert reads.attributes == {"cacheshield.name": "users", "cacheshield.event": "hit"}
    assert (reads.count, len(sdk.exporter.get_finished_spans())) == (2, 1)


@pytest.mark.parametrize("error", [None, OriginFailedError, ShieldTimeoutError])
def test_a_wait_is_a_span(client, sdk, error):
    events, began, go = [], threading.Event(), threading.Event()

    def load():
        began.set()
        go.wait(PATIENCE)
        return 1 / (error is None)

    def wait():
        with sdk.span("request"):
            return shield.get_or_load(KEY, load, timeout=1 if error is ShieldTimeoutError else 30)

    hooks = {"on_event": events.append, "on_end": events.append}
    with Shield(client, **sdk.settings(), **hooks) as shield, ThreadPoolExecutor() as pool:
        pool.submit(shield.get_or_load, KEY, load)
        began.wait(PATIENCE)
        waiter = pool.submit(wait)
        eventually("it waits", lambda: events[-1].name.startswith("wait"))
        if error is ShieldTimeoutError:
            waiter.exception()
        go.set()
        assert isinstance(waiter.exception(), error or type(None))
    (span,), (point,) = sdk.spans("cacheshield.wait"), sdk.points("cacheshield.wait.duration")
    assert span.parent == sdk.spans("request")[0].context
    failed = {"cacheshield.outcome": "error", "error.type": error.__name__} if error else None
    assert point.attributes == (failed or {"cacheshield.outcome": "ok"})
    (ended,) = [event for event in events if event.name == "wait_ended"]
    assert (ended.key, ended.error, ended.duration_ms > 0) == (KEY, waiter.exception(), True)
    assert KEY not in sdk.everything()


def test_a_batch_is_one_span(client, sdk, limit):
    keys = [f"k{number}" for number in range(40)]
    with Shield(client, **sdk.settings(keys=True), limit=Limit(**limit)) as shield:
        shield.get_many(keys, lambda _: {})
    (span,) = sdk.spans("cacheshield.load")
    assert span.attributes["cacheshield.key_count"] == 40
    assert span.attributes["cacheshield.keys"] == tuple(keys[:32])
    assert span.attributes["cacheshield.limit"] == limit["name"]
    assert limit["name"] not in sdk.reader.get_metrics_data().to_json()


@pytest.mark.parametrize("keys", [False, True])
def test_an_error_is_recorded_and_shows_its_key_only_if_asked(client, sdk, keys):
    with Shield(client, **sdk.settings(keys=keys)) as shield, pytest.raises(KeyError):
        shield.get_or_load(KEY, lambda: {}[KEY])
    (span,) = sdk.spans("cacheshield.load")
    (event,) = span.events
    assert (span.status.status_code, span.attributes["error.type"]) == (
        StatusCode.ERROR,
        "KeyError",
    )
    assert __file__ in event.attributes["exception.stacktrace"]
    assert (KEY in event.attributes.get("exception.message", "")) == keys
    assert (KEY in sdk.everything()) == keys
    assert KEY not in sdk.reader.get_metrics_data().to_json()


def test_a_stopped_loader_ends_its_span(redis, sdk):
    async def main():
        async with AsyncRedis(host=HOST, port=redis.port) as client:
            shield, began = AsyncShield(client, **sdk.settings()), asyncio.Event()

            async def hang():
                began.set()
                await asyncio.Event().wait()

            call = asyncio.create_task(shield.get_or_load("cancelled", hang))
            await began.wait()
            call.cancel()
            await asyncio.wait([call])
            with pytest.raises(ShieldTimeoutError):
                await shield.get_or_load("late", hang, timeout=1)
            await shield.aclose()

    asyncio.run(main())
    spans = [span.attributes for span in sdk.spans("cacheshield.load")]
    assert [(each["cacheshield.outcome"], each.get("error.type")) for each in spans] == [
        ("cancelled", None),
        ("error", "ShieldTimeoutError"),
    ]


def test_events_carry_durations_and_still_unpack_as_three():
    events, ends = [], []
    shield = FakeShield(ttl=60, on_event=events.append, on_end=ends.append)
    shield.get_or_load("k", lambda: shield.clock.advance(2) or 1)
    shield.get_or_load("k", lambda: 1)
    with pytest.raises(ZeroDivisionError):
        shield.get_or_load("bad", lambda: shield.clock.advance(3) or 1 / 0)
    assert [name for name, _, _ in events] == ["load", "hit", "load", "load_failed"]
    assert events[1] == ("hit", "k", None) == Event("hit", "k")
    assert [event.duration_ms for event in events] == [None, 0, None, pytest.approx(3000)]
    assert [(end.name, end.error is None, round(end.duration_ms)) for end in ends] == [
        ("load_ended", True, 2000),
        ("load_ended", False, 3000),
    ]


@pytest.mark.parametrize("begin", [lambda _: 1 / 0, lambda _: lambda *_: 1 / 0])
def test_a_broken_observer_is_only_logged(caplog, begin):
    observer = type("Broken", (), {"event": lambda *_: 1 / 0, "begin": staticmethod(begin)})()
    assert FakeShield(ttl=60, observer=observer).get_or_load("k", lambda: 1) == 1
    logged = [message for name, _, message in caplog.record_tuples if name == "cacheshield"]
    assert logged == ["the observer raised"] * 2


def test_bad_settings_are_refused():
    for observer in (OpenTelemetry, True):
        with pytest.raises(TypeError, match="observer must be an object"):
            FakeShield(observer=observer)
    with pytest.raises(TypeError, match="keys must be"):
        OpenTelemetry(keys="false")


def test_it_is_imported_only_if_used_and_finds_an_sdk_that_starts_later():
    program = """
import sys
from cacheshield.testing import FakeShield
assert "cacheshield.opentelemetry" not in sys.modules
from cacheshield.opentelemetry import OpenTelemetry
shield = FakeShield(ttl=60, observer=OpenTelemetry())
shield.get_or_load("before", lambda: 1)
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider, export
reader = export.InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([reader]))
shield.get_or_load("after", lambda: 1)
assert "cacheshield.load.duration" in reader.get_metrics_data().to_json()
"""
    subprocess.run([sys.executable, "-c", program], env={"PYTHONPATH": PYTHON_PATH}, check=True)
