"""Where the reload of a value that can still be served runs, and what its caller gets."""

import pytest
from apps import MISS, App, Start
from servers import Standalone, eventually

pytestmark = pytest.mark.only("standalone")


@pytest.mark.only("cluster")
def test_one_caller_reloads_in_its_call_while_others_get_the_old_value(
    app: App, redis: Standalone
) -> None:
    redis.store_stale("k", '"old"')
    reloading = app.get("k")
    load = app.next_load()
    assert (app.get("k").value, reloading.done) == ("old", False)
    load.finish("new")
    assert (reloading.value, app.get("k").value, len(app.loads)) == ("new", "new", 1)


def test_an_early_refresh_runs_in_its_call(app: App, redis: Standalone) -> None:
    redis("SET", "k", '"old"', "EX", 60)
    assert app.get("k", beta=1e12, returns="new").value == "new"
    assert redis("CACHE.GET", "k")[1] == '"new"'


def test_a_reload_that_finds_nothing_returns_nothing(app: App, redis: Standalone) -> None:
    redis.store_stale("k", '"old"')
    assert app.get("k", returns=None).value is None
    assert redis("CACHE.GET", "k")[0] == "null"


@pytest.mark.only("cluster")
def test_a_batch_reloads_its_stale_keys_with_its_missing_ones(app: App, redis: Standalone) -> None:
    redis.store_stale("a", '"old"')
    assert app.get_many(["a", "b"], returns="new ").value == {"a": "new a", "b": "new b"}
    assert [sorted(load.keys) for load in app.loads] == [["a", "b"]]


def test_a_loop_that_changes_its_query_stores_each_page_under_its_own_key(
    app: App, redis: Standalone
) -> None:
    keys = ["page:1", "page:2", "page:3"]
    for key in keys:
        redis("SET", key, 0, "EX", 60)
        assert app.invalidate(key, stale="1h").value is True
    assert app.call("walk_pages").value is None
    assert [redis("CACHE.GET", key)[:2] for key in keys] == [["hit", page] for page in "123"]


def test_a_reload_sees_its_callers_tenant(start: Start, redis: Standalone) -> None:
    app = start(around_background="carry")
    redis.store_stale("k", '"old"')
    assert app.get("k", returns="new", tenant="acme").value == "new"
    assert (app.next_load().tenant, app.events["unwrapped"]) == ("acme", 0)


def test_a_failed_reload_returns_the_old_value_and_is_logged(app: App, redis: Standalone) -> None:
    for key in "kab":
        redis.store_stale(key, '"old"')
    assert app.get("k", raises="LoaderError", backoff="5m").value == "old"
    assert ("load_failed", "k", True) in app.history
    assert ["LoaderError" in line for line in app.logs] == [True]
    assert redis.describe("k")["backoff_ms"] > 200_000
    assert app.get_many(["a", "b"], raises="LoaderError").value == {"a": "old", "b": "old"}


def test_a_failed_batch_raises_if_a_key_has_no_old_value(app: App, redis: Standalone) -> None:
    redis.store_stale("a", '"old"')
    assert app.get_many(["a", "b"], raises="LoaderError").error == "LoaderError"


@pytest.mark.only("asyncio", "ioredis", "node-redis", "go")
def test_a_reload_past_the_deadline_returns_the_old_value(app: App, redis: Standalone) -> None:
    redis.store_stale("k", '"old"')
    assert app.warm().get("k", timeout="1s").value == "old"
    assert (len(app.loads), app.events["load_failed"]) == (1, 1)


def test_a_cancelled_reload_is_cancelled(app: App, redis: Standalone) -> None:
    redis.store_stale("k", '"old"')
    call = app.get("k", lease="5m", backoff="5m")
    app.next_load()
    call.cancel()
    assert call.error == "Cancelled"
    assert app.get("k", returns="new").value == "new"


@pytest.mark.parametrize("background", [True, "1ms"])
def test_a_miss_never_loads_in_the_background(start: Start, background: object) -> None:
    app = start(background=background, around_background="carry")
    assert app.get("k", returns=1, takes=0.05, tenant="acme").value == 1
    assert app.next_load().tenant == "acme"


def test_a_background_duration_waits_that_long_for_the_new_value(
    app: App, redis: Standalone
) -> None:
    for key in ("slow", "quick", "broken", "{t}batch"):
        redis.store_stale(key, '"old"')
    assert app.get("slow", background="50ms").value == "old"
    app.next_load().finish("late")
    eventually("the fill", lambda: redis("CACHE.GET", "slow")[:2] == ["hit", '"late"'])
    patient = {"background": "1h", "timeout": "2h"}
    assert app.get("quick", returns="new", **patient).value == "new"
    assert app.get("broken", raises="LoaderError", **patient).value == "old"
    assert app.get_many(["{t}batch"], returns="", **patient).value == {"{t}batch": "{t}batch"}


def test_the_deadline_ends_the_wait_for_a_background_load(app: App, redis: Standalone) -> None:
    redis.store_stale("k", '"old"')
    assert app.warm().get("k", background="1h", timeout="1s").value == "old"
    app.next_load()


def test_around_background_wraps_each_background_load(start: Start, redis: Standalone) -> None:
    app = start(background=True, around_background="carry")
    loads = []
    for tenant in ("acme", "zenith"):
        redis.store_stale(tenant, '"old"')
        assert app.get(tenant, tenant=tenant).value == "old"
        loads.append(app.next_load())
    assert [load.tenant for load in loads] == ["acme carried", "zenith carried"]
    assert app.events["unwrapped"] == 0
    loads[0].finish("new")
    loads[1].fail()
    app.await_event("unwrapped", 2)
    eventually("the fill", lambda: redis("CACHE.GET", "acme")[1] == '"new"')
    eventually("the failure is logged", lambda: any("LoaderError" in line for line in app.logs))


def test_a_read_inside_a_loader_takes_no_stale_value(start: Start, redis: Standalone) -> None:
    """The outer entry would keep it for a whole ttl."""
    app = start(background=True)
    for key in ("free", "held", "batch"):
        redis.store_stale(key, '"old"')
    token = redis.hold("held")
    app.get("outer")
    outer = app.next_load()
    assert (app.peek("held").value, outer.peek("held").value) == ("old", MISS)
    assert outer.get("free", returns="new", fresh=False).value == "new"
    assert app.get_many(["batch"], returns="new ", load=outer.id).value == {"batch": "new batch"}
    waiter = outer.get("held")
    app.await_event("wait")
    redis("CACHE.SETJ", "held", '"new"', 60, "TOKEN", token)
    assert waiter.value == "new"


def test_a_read_inside_a_background_loader_takes_no_stale_value(
    start: Start, redis: Standalone
) -> None:
    app = start(background=True)
    for key in ("outer", "inner"):
        redis.store_stale(key, '"old"')
    assert app.get("outer").value == "old"
    assert app.next_load().get("inner", returns="new").value == "new"


def test_a_read_inside_a_loader_skips_the_local_tier(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    for key in "abc":
        redis("CACHE.SETJ", key, 1, "1h", "STALE", 0)
        assert app.copy(key) == 1
    app.get("outer")
    outer, before = app.next_load(), app.events["local_hit"]
    assert (outer.get("a").value, outer.peek("b").value) == (1, 1)
    assert app.get_many(["c"], load=outer.id).value == {"c": 1}
    assert app.events["local_hit"] == before


def test_a_read_inside_a_loader_has_no_fallback(start: Start, redis: Standalone) -> None:
    app = start(stale_if_error="1h")
    redis.store_stale("inner", '"old"')
    app.get("outer")
    assert app.next_load().get("inner", raises="LoaderError").error == "LoaderError"
