"""get_many."""

from collections import Counter

import pytest
from apps import App, Start
from servers import Cluster, Standalone, eventually


def test_one_load_fetches_exactly_the_missing_keys(app: App, redis: Standalone) -> None:
    redis("SET", "cached", "1")
    redis("CACHE.SETNULL", "absent")
    call = app.get_many(["new", "cached", "unknown", "absent", "new"])
    load = app.next_load()
    assert sorted(load.keys) == ["new", "unknown"]
    load.finish({"new": 2})
    assert list(call.value.items()) == [
        ("new", 2),
        ("cached", 1),
        ("unknown", None),
        ("absent", None),
    ]
    assert app.get_many(["new", "unknown"]).value == {"new": 2, "unknown": None}
    assert app.get_many([]).value == {}


@pytest.mark.only("standalone", "cluster")
def test_a_large_batch_spans_slots_and_commands(app: App, redis: Standalone) -> None:
    keys = [f"k{at}" for at in range(300)] + [f"{{t}}{at}" for at in range(600)]
    for _ in range(2):
        assert app.get_many(keys, returns="v").value == {key: "v" + key for key in keys}
    assert (len(app.loads), redis.stat("fills")) == (1, 900)


@pytest.mark.only("standalone", "cluster")
def test_overlapping_batches_in_opposite_orders_load_each_key_once(start: Start) -> None:
    apps, keys = [start(), start(process=1)], [f"k{at}" for at in range(60)]
    batches = [keys[:40], keys[:19:-1], keys[::-1], keys[10:50]]
    calls = [apps[at % 2].get_many(b, returns="v", takes=0.1) for at, b in enumerate(batches)]
    for call, batch in zip(calls, batches, strict=True):
        assert call.value == {key: "v" + key for key in batch}
    loaded = Counter(key for app in apps for load in app.loads for key in load.keys)
    assert loaded == dict.fromkeys(keys, 1)


@pytest.mark.only("standalone", "cluster")
def test_a_batch_fills_its_own_keys_before_it_waits(app: App, redis: Standalone) -> None:
    tokens = {key: redis.hold(key) for key in "ab"}
    call = app.get_many(list("abc"), returns="v")
    redis.await_waiters(2)
    eventually("the fill", lambda: redis("CACHE.GET", "c")[1] == '"vc"')
    redis("CACHE.RELEASE", "b", tokens["b"])
    redis("CACHE.SETJ", "a", "1", 60, "TOKEN", tokens["a"])
    assert call.value == {"a": 1, "b": "vb", "c": "vc"}


@pytest.mark.only("standalone", "cluster")
def test_one_refused_token_drops_no_other_fill(app: App, redis: Standalone) -> None:
    call = app.get_many(list("abc"))
    load = app.next_load()
    redis("DEL", "b")
    load.finish({"a": 1, "b": 2, "c": 3})
    assert call.value == {"a": 1, "b": 2, "c": 3}
    assert [redis("CACHE.GET", key)[1] for key in "abc"] == ["1", None, "3"]


@pytest.mark.parametrize("result", [None, [1, 2], {"1": 1}, "an iterator"], ids=str)
@pytest.mark.only("standalone")
def test_a_result_of_the_wrong_shape_is_a_failure_not_absence(
    app: App, redis: Standalone, result: object
) -> None:
    call = app.get_many(["u:1", "u:2"], backoff="5m")
    app.next_load().finish(result)
    assert call.error == "BadInput"
    assert [redis("CACHE.GETLOCK", key)[0] for key in ("u:1", "u:2")] == ["failed"] * 2


@pytest.mark.only("standalone", "cluster")
def test_an_error_on_one_key_leaves_no_lease_on_the_others(app: App, redis: Standalone) -> None:
    redis("LPUSH", "b", 1)
    assert "WRONGTYPE" in app.get_many(list("abc"), returns="v").answer["message"]
    eventually("no lease is left", lambda: redis.stat("leases") == 0, patience=5)
    assert app.loads == []


@pytest.mark.only("cluster", "asyncio", "ioredis", "node-redis")
def test_a_batch_cancelled_between_shards_releases_its_leases(start: Start, redis: Cluster) -> None:
    app = start(redis_timeout="1h")
    slow = next(key for key in "bcdef" if redis.owner(key) is not redis.owner("a"))
    assert app.get_many(["{a}warm", f"{{{slow}}}warm"], returns="").value
    with redis.owner(slow).frozen():
        call = app.get_many(["a", slow], lease="5m")
        eventually("the first shard grants", lambda: redis.describe("a").get("lease_ms"))
        call.cancel()
        assert call.error == "Cancelled"
    assert app.get_many(["a", slow], returns="").value == {"a": "a", slow: slow}


@pytest.mark.only("standalone", "cluster")
def test_stale_keys_reload_in_one_batch_behind(app: App, redis: Standalone) -> None:
    for key in "ab":
        redis("CACHE.SETJ", key, "1", 60)
        redis("CACHE.INVALIDATE", key, "STALE", 60)
    assert app.get_many(["a", "b"], background=True).value == {"a": 1, "b": 1}
    assert sorted(app.next_load().keys) == ["a", "b"]


@pytest.mark.only("standalone")
def test_a_nested_call_never_waits_for_a_lease_of_its_own_batch(
    app: App, redis: Standalone
) -> None:
    token = redis.hold("b")
    batch = app.get_many(["a", "b"], timeout="1h")
    load = app.next_load()
    redis("CACHE.RELEASE", "b", token)
    redis.await_waiters(0)
    assert load.get("b", returns=2).value == 2
    load.finish({"a": 1})
    assert batch.value == {"a": 1, "b": 2}
