"""One caller and its loader."""

import pytest
from apps import App, Start
from servers import Standalone, eventually

pytestmark = pytest.mark.only("standalone")


@pytest.mark.only("cluster", "sentinel")
def test_a_value_is_loaded_once_and_then_served(app: App, redis: Standalone) -> None:
    assert app.get("k", returns={"a": 1}).value == {"a": 1}
    assert app.get("k", returns="again").value == {"a": 1}
    assert app.events == {"load": 1, "hit": 1}
    assert 50_000 < redis.describe("k")["fresh_ms"] <= 66_000


def test_none_is_remembered_as_absence(app: App, redis: Standalone) -> None:
    assert app.get("k", returns=None, null_ttl="1h", null_jitter=0).value is None
    assert app.get("k", returns="again").value is None
    assert app.events == {"load": 1, "null": 1}
    state, _, _, ms = redis("CACHE.GET", "k")
    assert state == "null"
    assert 3_500_000 < ms <= 3_600_000


@pytest.mark.only("cluster", "sentinel")
def test_a_failure_reaches_the_caller_and_backs_others_off(app: App, redis: Standalone) -> None:
    call = app.get("k", backoff="5m")
    app.next_load().fail()
    assert call.error == "LoaderError"
    assert app.get("k", returns=1).error == "OriginFailedError"
    assert redis("CACHE.GET", "k")[0] == "miss"
    assert redis.describe("k")["backoff_ms"] > 200_000
    assert app.invalidate("k").value is not None
    assert app.get("k", returns=1).value == 1


@pytest.mark.only("cluster", "sentinel")
def test_cancellation_releases_the_lease_without_a_backoff(app: App, redis: Standalone) -> None:
    call = app.get("k", lease="5m", backoff="5m", autorelease=False)
    app.next_load()
    call.cancel()
    assert call.error == "Cancelled"
    assert (redis.wait_for("k")[0], redis.stat("backoffs")) == ("miss", 0)


def test_a_hung_load_loses_its_lease_after_its_deadline(start: Start) -> None:
    hung, other = start().warm(), start()
    hung.get("k", lease="200ms", timeout="1s")
    hung.next_load()
    assert other.get("k", returns="second").value == "second"


@pytest.mark.only("asyncio", "ioredis", "node-redis", "go")
def test_the_deadline_ends_a_call_whose_own_loader_hangs(app: App) -> None:
    assert app.get("k", timeout="200ms").error == "ShieldTimeoutError"


@pytest.mark.only("threads", "ioredis", "node-redis", "go")
def test_a_load_that_cannot_be_stopped_lands_after_its_deadline(
    app: App, redis: Standalone
) -> None:
    app.warm().get("k", timeout="1s", returns="late", takes=1.3)
    eventually("the fill", lambda: redis("CACHE.GET", "k")[1] == '"late"')


@pytest.mark.only("asyncio", "ioredis", "node-redis", "go")
def test_a_loader_that_gives_up_at_the_deadline_is_not_taken_for_absence(app: App) -> None:
    assert app.get("k", timeout="300ms", lease="5m", gives_up=True).error == "ShieldTimeoutError"
    assert app.get("k", returns=1).value == 1


def test_the_caller_gets_what_it_loaded_when_the_fill_is_refused(
    app: App, redis: Standalone
) -> None:
    call = app.get("k")
    load = app.next_load()
    redis("DEL", "k")
    load.finish("old")
    assert call.value == "old"
    assert app.events["fill_refused"] == 1
    assert redis("CACHE.GET", "k")[0] == "miss"


def test_a_stale_value_returns_at_once_and_reloads_behind(start: Start, redis: Standalone) -> None:
    app = start(background=True)
    assert app.get("k", returns="old", ttl="1ms", stale="1h").value == "old"
    eventually("it is stale", lambda: redis("CACHE.GET", "k")[0] == "stale")
    assert app.get("k").value == "old"
    load = app.next_load(), app.next_load()
    assert app.get("k").value == "old"
    insisting = app.get("k", fresh=True)
    app.await_event("wait")
    load[1].finish("new")
    assert insisting.value == "new"
    assert len(app.loads) == 2


def test_a_failed_reload_keeps_the_stale_value(app: App, redis: Standalone) -> None:
    redis("CACHE.SETJ", "k", '"old"', 60)
    assert app.invalidate("k", stale="1h").value is True
    assert app.get("k", backoff="5m", background=True).value == "old"
    app.next_load().fail()
    eventually("the backoff", lambda: redis.describe("k")["backoff_ms"])
    assert app.get("k").value == "old"
    assert (len(app.loads), app.events["load_failed"]) == (1, 1)


@pytest.mark.only("cluster", "sentinel")
def test_early_refresh_returns_at_once_and_reloads_behind(app: App, redis: Standalone) -> None:
    redis("SET", "k", '"old"', "EX", 60)
    assert app.get("k", beta=1e12, background=True, timeout="5s").value == "old"
    load = app.next_load()
    eventually(
        "its lease outlasts the call's deadline", lambda: redis.describe("k")["lease_ms"] > 15_000
    )
    load.finish("new")
    eventually("the fill", lambda: redis("CACHE.GET", "k")[1] == '"new"')
    assert redis.calls("CACHE.EXTEND") == 1


def test_background_loads_are_bounded(start: Start, redis: Standalone) -> None:
    app = start(background=True, background_loads=1)
    for key in "ab":
        redis("SET", key, "1", "EX", 60)
        assert app.get(key, beta=1e12).value == 1
    app.next_load()
    eventually("the second lease is given back", lambda: redis.stat("leases") == 1, patience=5)
    assert (redis.stat("grants"), len(app.loads)) == (2, 1)


def test_refresh_reloads_a_fresh_value_once(app: App) -> None:
    assert app.refresh("k", returns="first").value is True
    app.next_load()
    call = app.refresh("k")
    load = app.next_load()
    assert app.refresh("k", returns="third").value is False
    assert app.get("k").value == "first"
    load.finish("second")
    assert call.value is True
    assert app.get("k").value == "second"


def test_fill_and_invalidation_options_reach_the_server(app: App, redis: Standalone) -> None:
    assert app.get("a", returns=1, ttl="1h", jitter=0, stale="2h", delta="1234ms").value == 1
    entry = redis.describe("a")
    assert 3_500_000 < entry["fresh_ms"] <= 3_600_000
    assert (entry["gone_ms"] - entry["fresh_ms"], entry["delta_ms"]) == (7_200_000, 1234)
    assert app.get("b", returns=1, ttl="forever").value == 1
    assert redis("CACHE.GET", "b")[3] == -1
    assert app.get("c", returns=1, ttl="1s", jitter="100000000%").value == 1
    assert redis("CACHE.GET", "c")[3] > 1100
    assert app.invalidate("d", hold="5m").value is False
    assert redis.describe("d")["hold_ms"] > 200_000


def test_a_key_of_another_type_is_an_error_not_an_outage(app: App, redis: Standalone) -> None:
    redis("LPUSH", "k", 1)
    assert "WRONGTYPE" in app.get("k", returns=1).answer["message"]
    assert app.loads == []
