"""Stored values that the codec can't decode, as after a deploy."""

import pytest
from apps import DRIVERS, MISS, App, Start
from servers import Standalone

pytestmark = pytest.mark.only("standalone")


@pytest.mark.parametrize("state", ["hit", "stale"])
def test_a_fleet_reloads_it_once(start_on: Start, redis: Standalone, state: str) -> None:
    if state == "hit":
        redis("SET", "k", "{broken")
    else:
        redis.store_stale("k", "{broken", left="forever")
    apps = [start_on(driver, stale="forever") for driver in DRIVERS]
    calls = [app.get("k", returns="new", takes=0.2) for _ in range(50) for app in apps]
    assert [call.value for call in calls] == ["new"] * 200
    assert sum(len(app.loads) for app in apps) == 1
    assert any(("unreadable", "k", True) in app.history for app in apps)
    assert redis("CACHE.GET", "k")[:2] == ["hit", '"new"']


@pytest.mark.parametrize("background", [False, True])
def test_a_stale_one_is_never_the_fallback(app: App, redis: Standalone, background: bool) -> None:
    for key in "ab":
        redis.store_stale(key, "{broken", left="forever")
    assert app.get("a", returns="new", background=background, lease="5m").value == "new"
    assert app.get("b", raises="LoaderError", background=background).error == "LoaderError"


def test_it_is_no_use_to_stale_if_error(app: App, redis: Standalone) -> None:
    redis.store_stale("k", "{broken")
    assert app.get("k", raises="LoaderError", stale_if_error="1h").error == "LoaderError"


@pytest.mark.only("cluster")
def test_a_batch_reloads_only_those_keys(app: App, redis: Standalone) -> None:
    for key, text in (("a", "{broken"), ("b", '"cached"'), ("c", b"\xff")):
        redis("SET", key, text)
    assert app.get_many(list("abc"), returns="").value == {"a": "a", "b": "cached", "c": "c"}
    assert [sorted(load.keys) for load in app.loads] == [["a", "c"]]
    assert [redis("CACHE.GET", key)[1] for key in "ac"] == ['"a"', '"c"']


def test_a_waiter_that_is_handed_one_reloads_it(app: App, redis: Standalone) -> None:
    token = redis.hold("k")
    calls = [app.get("k", returns="new") for _ in range(5)]
    app.await_event("wait", 5)
    redis("CACHE.SETJ", "k", "{broken", 60, "TOKEN", token)
    assert ([call.value for call in calls], len(app.loads)) == (["new"] * 5, 1)


def test_two_codecs_that_disagree_do_not_spin(start: Start, redis: Standalone) -> None:
    apps = {codec: start(codec=codec) for codec in ("v1", "v2")}
    calls = [
        (codec, app.get("k", returns=codec, takes=0.02))
        for _ in range(20)
        for codec, app in apps.items()
    ]
    assert [call.value for _, call in calls] == [codec for codec, _ in calls]
    assert 2 <= sum(len(app.loads) for app in apps.values()) <= len(calls)
    assert 1 <= redis.calls("CACHE.INVALIDATE") <= len(calls)


@pytest.mark.own_servers
def test_a_call_that_meets_a_second_one_loads_for_itself(start: Start, redis: Standalone) -> None:
    """The full limit keeps the call from the lease, so that the other codec writes first."""
    app = start(codec="v2", limit={"name": "deploy", "loads": 1})
    redis.hold("other", "LIMIT", "deploy", 1)
    redis("SET", "k", "v1:first")
    call = app.get("k", returns="own")
    app.await_event("wait")
    redis("SET", "k", "v1:second")
    assert (call.value, app.events["direct_load"]) == ("own", 1)
    assert (redis("CACHE.GET", "k")[1], redis.calls("CACHE.INVALIDATE")) == ("v1:second", 1)


def test_a_local_copy_is_dropped(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    assert app.copy("k", codec="v1", returns="old") == "old"
    assert app.get("k", codec="v2", returns="new").value == "new"
    assert app.copy("k", codec="v2") == "new"


def test_get_takes_it_for_a_miss(app: App, redis: Standalone) -> None:
    redis("SET", "k", "{broken")
    assert app.peek("k").value == MISS
    assert ("unreadable", "k", True) in app.history
