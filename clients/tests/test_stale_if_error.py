"""A value that is kept past its ttl only for when the origin fails."""

from typing import Any

import pytest
from apps import App, Start
from servers import Standalone

pytestmark = pytest.mark.only("standalone")


@pytest.fixture
def app(start: Start, redis: Standalone) -> App:
    redis.store_stale("k", '"old"', left="30m")
    return start(stale_if_error="1h", backoff="5m")


def test_the_longer_window_is_stored(app: App, redis: Standalone) -> None:
    for stale, hours in ((None, 1), ("10m", 1), ("2h", 2)):
        assert app.get(f"{stale}", returns=1, stale=stale).value == 1
        entry = redis.describe(f"{stale}")
        assert entry["gone_ms"] - entry["fresh_ms"] == hours * 3_600_000
    assert app.get("kept", returns=1, stale="forever").value == 1
    assert redis.describe("kept")["gone_ms"] == -1


def test_nobody_gets_it_while_the_origin_works(app: App) -> None:
    loading = app.get("k", background=True)
    load = app.next_load()
    waiter = app.get("k")
    app.await_event("wait")
    load.finish("new")
    assert (loading.value, waiter.value) == ("new", "new")


def test_a_failure_serves_it_to_the_loader_its_waiters_and_later_callers(app: App) -> None:
    loading = app.get("k")
    load = app.next_load()
    waiter = app.get("k")
    app.await_event("wait")
    load.fail()
    assert (loading.value, waiter.value, app.get("k").value) == ("old", "old", "old")
    assert (len(app.loads), app.events["load_failed"]) == (1, 1)


@pytest.mark.only("cluster")
def test_a_batch_falls_back_only_if_every_key_can(app: App, redis: Standalone) -> None:
    for key in "ab":
        redis.store_stale(key, f'"old {key}"')
    redis("SET", "fresh", 1)
    values = app.get_many(["a", "fresh", "b"], raises="LoaderError").value
    assert values == {"a": "old a", "fresh": 1, "b": "old b"}
    assert app.get_many(["k", "cold"], raises="LoaderError").error == "LoaderError"


def test_a_waiter_gets_it_at_its_deadline(app: App, redis: Standalone) -> None:
    redis.hold("k")
    assert (app.warm().get("k", timeout="1s").value, app.events["wait"]) == ("old", 1)


@pytest.mark.only("asyncio", "ioredis", "node-redis", "go")
def test_a_caller_whose_loader_hangs_gets_it_at_its_deadline(app: App) -> None:
    assert (app.warm().get("k", timeout="1s").value, len(app.loads)) == ("old", 1)


def test_a_full_limit_serves_it(app: App, redis: Standalone, limit: dict[str, Any]) -> None:
    token = redis.hold("other", "LIMIT", limit["name"], 1)
    assert app.warm().get("k", limit=limit, timeout="1s").value == "old"
    redis.await_waiters(0)
    redis("CACHE.RELEASE", "other", token)
    assert app.loads == []


def test_with_nothing_kept_the_error_stands(app: App) -> None:
    assert app.get("cold", raises="LoaderError").error == "LoaderError"
    assert app.get("cold").error == "OriginFailedError"


def test_an_invalidation_during_the_load_ends_it(app: App, redis: Standalone) -> None:
    call = app.get("k")
    load = app.next_load()
    redis("CACHE.INVALIDATE", "k")
    load.fail()
    assert call.error == "LoaderError"


def test_fresh_turns_it_off(app: App) -> None:
    assert app.get("k", raises="LoaderError", fresh=True).error == "LoaderError"
    assert app.get("k", fresh=True).error == "OriginFailedError"


def test_cancellation_is_not_an_error(app: App) -> None:
    call = app.get("k")
    app.next_load()
    call.cancel()
    assert call.error == "Cancelled"


def test_a_missing_row_is_not_an_error(app: App) -> None:
    assert app.get("k", raises="NotFound", missing="type").value is None


def test_with_stale_too_it_is_served_freely_only_inside_that_window(
    app: App, redis: Standalone
) -> None:
    """Of the hour, "recent" has used five minutes and "k" thirty."""
    both = {"stale": "10m", "background": True}
    redis.store_stale("recent", '"old"', left="55m")
    assert app.get("recent", **both).value == "old"
    app.next_load()
    assert app.get("recent", **both).value == "old"
    loading = app.get("k", **both)
    load = app.next_load()
    waiter, batch = app.get("k", **both), app.get_many(["k", "recent"], **both)
    app.await_event("wait", 2)
    load.finish("new")
    assert (loading.value, waiter.value) == ("new", "new")
    assert batch.value == {"k": "new", "recent": "old"}


def test_with_stale_too_a_failure_past_that_window_serves_it(app: App) -> None:
    assert [app.get("k", stale="10m", raises="LoaderError").value for _ in "12"] == ["old", "old"]
    assert len(app.loads) == 1
