"""Redis is down, hung, full, refuses writes, or lacks the module."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import pytest
from apps import EVENT_LOOPS, App, Start
from servers import Cluster, Server, Standalone, eventually


@pytest.mark.only("standalone")
@pytest.mark.own_servers
def test_a_default_client_rides_out_a_restart(start: Start, redis: Standalone) -> None:
    app = start(redis_timeout=None, breaker_cooldown="50ms")
    redis.owner("k").stop()
    calls = [app.get(key, returns=key) for key in "abc"]
    assert [call.value for call in calls] == list("abc")
    assert (app.events["direct_load"], app.events["breaker_open"]) == (3, 1)
    redis.owner("k").start()
    # A command left over from the outage can close the breaker while a call still loads directly.
    eventually(
        "a fill", lambda: app.get("k", returns=1).value and redis("CACHE.GET", "k")[1] == "1"
    )
    app.await_event("breaker_closed")


@pytest.mark.only("standalone", "cluster")
def test_a_default_client_does_not_retry_a_hung_server_past_the_deadline(
    start: Start, redis: Standalone
) -> None:
    app = start(redis_timeout=None)
    with redis.owner("k").frozen():
        assert app.get("k", returns=1, timeout="25s").value == 1


@pytest.mark.only("standalone", "sentinel")
def test_an_open_breaker_spares_calls_the_wait_for_redis(hasty: Start, redis: Standalone) -> None:
    app = hasty(breaker_cooldown="1h")
    with redis.owner("k").frozen():
        assert [app.get("k", returns=at).value for at in range(5)] == list(range(5))
        assert app.get_many(["k"], returns="v").value == {"k": "vk"}
        assert app.events == {"redis_error": 1, "breaker_open": 1, "direct_load": 6}


@pytest.mark.only("standalone", "cluster")
def test_an_outage_is_logged_once_and_so_is_its_end(hasty: Start, redis: Standalone) -> None:
    # ioredis's own timeout would discard the late reply, whose lease must then run out.
    app = hasty(client={}, breaker_cooldown="50ms")
    with redis.owner("k").frozen():
        eventually(
            "a probe fails", lambda: app.get("k", returns=1).value and app.events["redis_error"] > 1
        )
        assert len(app.logs) == 1, app.logs
    eventually("hits resume", lambda: app.get("k", returns=1).value and app.events["hit"])
    assert len(app.logs) == len(set(app.logs)) == 2, app.logs


@pytest.mark.only("cluster", "asyncio")
def test_an_outage_that_hides_the_slot_map_ends_too(hasty: Start, redis: Cluster) -> None:
    """This client connects on its first call, so it knows only the node that it was given."""
    seed = redis.servers[0]
    key = next(key for key in "abcdefgh" if redis.owner(key) is seed)
    app = hasty(client={}, breaker_cooldown="50ms")
    with seed.frozen():
        assert app.get(key, returns=1).value == 1
        assert app.events["breaker_open"] == 1
    eventually("hits resume", lambda: app.get(key, returns=1).value and app.events["hit"])
    assert app.events["breaker_closed"] == app.events["breaker_open"]


@pytest.mark.only("standalone")
def test_direct_loads_that_never_end_give_their_places_back(
    hasty: Start, redis: Standalone
) -> None:
    app = hasty(breaker_cooldown="1h")
    with redis.owner("k").frozen():
        assert app.get("k", returns=1).value == 1
        app.next_load()
        for wave in ("first", "second"):
            for at in range(8):
                app.get(f"{wave}{at}", timeout="1s")
                app.next_load()
            assert app.get("k", returns=wave).value == wave
            app.next_load()


@pytest.mark.only("standalone")
def test_an_invalidation_that_may_not_have_happened_is_an_error(
    hasty: Start, redis: Standalone
) -> None:
    app = hasty()
    with redis.owner("k").frozen():
        assert app.invalidate("k").error == "UnavailableError"


@pytest.mark.only("standalone")
def test_direct_loads_are_limited_and_shared(hasty: Start, redis: Standalone) -> None:
    app = hasty(breaker_cooldown="1h", direct_loads=1)
    with redis.owner("k").frozen():
        first = app.get("k")
        old = app.next_load()
        later = [app.get("k", returns="new", takes=0.5) for _ in range(10)]
        assert app.get("other", returns=1, timeout="300ms").error == "LimitFullError"
        queued = app.get("shared", returns=3)
        assert app.get("shared", timeout="300ms").error == "LimitFullError"
        assert old.get("shared", returns=2).value == 2
        old.finish("old")
        # They began after the first load did, so an invalidation may have come between.
        assert (first.value, [call.value for call in later]) == ("old", ["new"] * 10)
        assert queued.value == 3
    assert app.events["direct_load"] == 4


@pytest.mark.only("standalone", "asyncio", "ioredis", "node-redis")
def test_the_caller_with_the_most_time_left_loads_next(hasty: Start, redis: Standalone) -> None:
    """Under overload the oldest is about to expire, and a load of its own would be wasted."""
    app = hasty(breaker_cooldown="1h", direct_loads=1)
    with redis.owner("k").frozen():
        app.get("k")
        running = app.next_load()
        queued = [app.get_many([key], returns="") for key in ("old", "new")]
        followers = [app.get("k", returns=age) for age in ("old", "new")]
        assert app.get("hurried", timeout="300ms").error == "LimitFullError"
        running.finish(0)
        assert [call.value for call in followers] == ["new", "new"]
        assert [call.value for call in queued] == [{"old": "old"}, {"new": "new"}]
    assert [load.keys for load in app.loads if load.keys] == [["new"], ["old"]]


@pytest.mark.only("standalone")
def test_nested_direct_loads_are_limited_too(hasty: Start, redis: Standalone) -> None:
    app = hasty(breaker_cooldown="1h", direct_loads=1)
    with redis.owner("k").frozen():
        app.get("outer")
        outer = app.next_load()
        first = outer.get("a")
        inner = app.next_load()
        assert outer.get("b", returns=2, timeout="300ms").error == "LimitFullError"
        assert inner.get("c", returns=3).value == 3
        inner.finish(1)
        assert first.value == 1


@pytest.mark.only("standalone")
def test_a_waiter_past_its_deadline_does_not_try_a_hung_server_again(
    hasty: Start, redis: Standalone
) -> None:
    app = hasty(client={}, breaker_failures=2).warm()
    redis.hold("k")
    call = app.get("k", timeout="2s")
    app.await_event("wait")
    with redis.owner("k").frozen():
        assert call.error == "ShieldTimeoutError"
    assert app.loads == []


@pytest.mark.only("standalone", "threads", "asyncio", "go")
def test_the_fills_of_a_large_batch_wait_for_a_hung_server_once(
    hasty: Start, redis: Standalone
) -> None:
    app = hasty()
    call = app.get_many([f"k{at}" for at in range(2000)], lease="5m")
    load = app.next_load()
    with redis.owner("k").frozen():
        load.finish({})
        assert len(call.value) == 2000
        # The others are the release and the withdrawal, which nobody waits for.
        assert app.events["redis_error"] <= 3


@pytest.mark.only("standalone")
def test_waiters_load_directly_when_redis_goes_away(hasty: Start, redis: Standalone) -> None:
    app = hasty()
    redis.hold("k")
    calls = [app.get("k", returns=1, takes=1) for _ in range(10)]
    app.await_event("wait", 10)
    with redis.owner("k").frozen():
        assert [call.value for call in calls] == [1] * 10
    assert len(app.loads) <= 2


@pytest.mark.only("standalone")
def test_a_load_survives_redis_going_away_before_its_fill(hasty: Start, redis: Standalone) -> None:
    app = hasty()
    call = app.get("k")
    load = app.next_load()
    with redis.owner("k").frozen():
        load.finish(1)
        assert call.value == 1
    assert app.events["fill_refused"] == 1


@pytest.mark.only("standalone", "asyncio", "ioredis", "node-redis", "go")
def test_the_deadline_holds_while_redis_hangs(start: Start, redis: Standalone) -> None:
    app = start(redis_timeout="1h")
    with redis.owner("k").frozen():
        assert app.get("k", timeout="200ms", lease="5m").error == "ShieldTimeoutError"
    # The abandoned read is granted a lease now, which must not be left to run out.
    assert app.get("k", returns=1).value == 1


@pytest.mark.only("standalone", "asyncio", "ioredis", "node-redis")
def test_a_blocked_event_loop_is_not_an_outage(hasty: Start, redis: Standalone) -> None:
    app = hasty(client={})
    redis("SET", "k", 1)
    assert app.call("get_or_load", "k", returns="direct", then_block=1.5).value == 1


@pytest.mark.only("standalone", "asyncio", "ioredis", "node-redis", "go")
def test_callers_in_a_hurry_open_the_breaker_only_after_a_long_silence(
    start: Start, redis: Standalone
) -> None:
    patient, quick = start(redis_timeout="1h"), start(redis_timeout="500ms")
    with redis.owner("k").frozen():
        for _ in range(4):
            assert patient.get("k", returns=1, timeout="50ms").error == "ShieldTimeoutError"
        assert patient.events == {}
        eventually(
            "a direct load", lambda: quick.get("j", returns=1, timeout="100ms").answer.get("value")
        )


@pytest.mark.only("cluster")
def test_a_dead_shard_sends_only_its_own_keys_to_the_origin(hasty: Start, redis: Cluster) -> None:
    app = hasty(breaker_cooldown="1h")
    dead = "a"
    alive = next(key for key in "bcdef" if redis.owner(key) is not redis.owner(dead))
    assert app.get_many([dead, alive], returns="old ").value
    with redis.owner(dead).frozen():
        assert app.get(dead, returns="new").value == "new"
        assert app.get(alive, returns="new").value == f"old {alive}"
        values = app.get_many([dead, alive], returns="new ").value
        assert values == {dead: f"new {dead}", alive: f"old {alive}"}


REFUSALS: dict[str, Callable[[Server], AbstractContextManager[None]]] = {
    "OOM": lambda server: server.configured("maxmemory", 1),
    "MISCONF": Server.saves_failing,
    "NOREPLICAS": lambda server: server.configured("min-replicas-to-write", 1),
}


@pytest.mark.only("standalone")
@pytest.mark.own_servers
@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_server_that_refuses_writes_still_serves_hits(
    start: Start, redis: Standalone, refusal: str
) -> None:
    app = start(breaker_failures=1, breaker_cooldown="1h")
    redis("SET", "cached", "1")
    redis("CACHE.SETNULL", "absent")
    redis.store_stale("stale", "2")
    served = {"cached": 1, "absent": None, "stale": 2}
    with REFUSALS[refusal](redis.owner("k")):
        assert app.get("k", returns="direct").value == "direct"
        assert {key: app.get(key, returns=2).value for key in served} == served
        assert app.get_many(["cached", "absent", "k"], returns="v").value == {
            "cached": 1,
            "absent": None,
            "k": "vk",
        }
    assert (app.events["direct_load"], app.events["breaker_open"]) == (2, 0)


@pytest.mark.only("standalone", *EVENT_LOOPS, "go")
def test_a_backlog_of_the_process_is_not_an_outage(start: Start, redis: Standalone) -> None:
    """The client and the breaker have their default settings."""
    app, keys = start(redis_timeout=None), [f"k{at}" for at in range(100)]
    redis.pipeline([("SET", key, 1) for key in keys])
    outcomes = set(app.crowd(keys * 250, returns="loaded").value)
    assert outcomes - {"ShieldTimeoutError"} == {1}
    assert (app.loads, app.events["breaker_open"]) == ([], 0)


@pytest.mark.only("standalone", "cluster")
@pytest.mark.own_servers(module=False)
def test_a_missing_module_is_a_clear_error(app: App) -> None:
    for call in (
        app.get("k", returns=1),
        app.get_many(list("abcd"), returns=""),
        app.invalidate("k"),
    ):
        assert call.error == "ModuleMissingError"
        assert "--loadmodule" in call.answer["message"]
    assert app.loads == []
