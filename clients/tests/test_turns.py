"""Calls that start in one turn of an event loop travel together, but stay separate calls."""

from typing import Any

import pytest
from apps import EVENT_LOOPS, App, Start
from servers import Standalone, eventually

pytestmark = pytest.mark.only(*EVENT_LOOPS)
standalone = pytest.mark.only("standalone")
sharded = pytest.mark.only("standalone", "cluster")


@pytest.fixture
def app(start: Start) -> App:
    return warmed(start())


def warmed(app: App) -> App:
    """With its connections and its inbox open on every shard."""
    assert app.crowd(["{a}warm", "{b}warm", "{c}warm"], returns=0).value == [0] * 3
    return app


@standalone
def test_they_share_commands(app: App, redis: Standalone) -> None:
    keys = [f"k{at}" for at in range(200)]
    redis.pipeline([("SET", key, at) for at, key in enumerate(keys)])
    before = redis.commands()
    assert app.crowd(keys).value == list(range(200))
    sent = redis.commands() - before
    assert sent["CACHE.GETLOCK"] + sent["CACHE.MGETLOCK"] < 10


@sharded
def test_reads_and_fills_share_writes(app: App, redis: Standalone) -> None:
    def reads() -> int:
        return sum(s.client.info("stats")["total_reads_processed"] for s in redis.primaries())

    before, keys = reads(), [f"k{at}" for at in range(300)]
    assert app.crowd(keys, returns=1).value == [1] * 300
    assert (reads() - before < 150, redis.stat("fills")) == (True, 303)


@sharded
def test_each_has_its_own_options(app: App, redis: Standalone) -> None:
    for key in ("stale", "fresh"):
        redis.store_stale(key, '"old"')
    redis.hold("stale")
    redis("SET", "loud", "HELLO")
    with app.turn():
        calls = [
            app.get("a", returns=1, ttl="1m", jitter="0s"),
            app.get("stale"),
            app.get("fresh", fresh=True, background=True, returns="new"),
            app.get("loud", codec="shouting"),
            app.get("b", returns=2, ttl="1h"),
        ]
    assert [call.value for call in calls] == [1, "old", "new", "hello", 2]
    assert redis("CACHE.GET", "a")[3] <= 60_000 < redis("CACHE.GET", "b")[3]


@sharded
def test_callers_of_one_key_share_one_load(app: App, redis: Standalone) -> None:
    before = len(app.loads)
    assert app.crowd(["k"] * 20, returns=[1], takes=0.05).value == [[1]] * 20
    assert len(app.loads) - before == 1


@sharded
def test_each_has_its_own_deadline(app: App, redis: Standalone) -> None:
    token = redis.hold("k")
    with app.turn():
        calls = [app.get("k", timeout=timeout) for timeout in ("1h", "200ms", "1h", "200ms")]
    assert [call.error for call in calls[1::2]] == ["ShieldTimeoutError"] * 2
    redis.await_waiters(2)
    redis("CACHE.SETJ", "k", 1, 60, "TOKEN", token)
    assert [call.value for call in calls[::2]] == [1, 1]


@sharded
def test_a_cancelled_call_takes_no_other_with_it_and_leaves_no_lease(
    start: Start, redis: Standalone
) -> None:
    app = warmed(start(lease="5m", timeout="5m"))
    with redis.owner("a").frozen():
        with app.turn():
            calls = [app.get(f"{{a}}{at}", returns=at) for at in range(6)]
        # An answer to a later order shows that the calls have begun.
        assert app.call("try_settings", settings={}).value is None
        for call in calls[:2]:
            call.cancel()
            assert call.error == "Cancelled"
    assert [call.value for call in calls[2:]] == [2, 3, 4, 5]
    assert app.crowd(["{a}0", "{a}1"], returns="again").value == ["again"] * 2
    eventually("no lease is left", lambda: redis.stat("leases") == 0, patience=5)


@sharded
def test_an_error_reaches_only_its_own_call(app: App, redis: Standalone) -> None:
    redis("LPUSH", "list", 1)
    redis("SET", "hit", 1)
    with app.turn():
        calls = [app.get(key, returns=2) for key in ("a", "hit", "list", "b")]
        failing = app.get("c", raises="LoaderError")
    assert "WRONGTYPE" in calls.pop(2).answer["message"]
    assert ([call.value for call in calls], failing.error) == ([2, 1, 2], "LoaderError")
    assert [event.key for event in app.history if event.name == "redis_error"] == ["list"]


@standalone
@pytest.mark.own_servers
def test_a_forbidden_key_fails_alone(app: App, redis: Standalone) -> None:
    redis.owner("")("ACL", "SETUSER", "app", "resetkeys", "~app:*")
    with app.turn():
        calls = [app.get(key, returns=1) for key in ("app:a", "app:b", "other", "app:c")]
    assert calls.pop(2).names("permissions")
    assert [call.value for call in calls] == [1] * 3
    redis.owner("")("ACL", "LOG", "RESET")


@sharded
def test_each_takes_its_own_place_under_a_limit(
    start: Start, redis: Standalone, limit: dict[str, Any]
) -> None:
    app = start()
    assert app.get("{a}warm", returns=0).value == 0
    app.next_load()
    with app.turn():
        calls = [app.get(f"{{a}}{at}", limit=limit) for at in range(4)]
    for done in range(4):
        load = app.next_load()
        redis.await_waiters(3 - done)
        assert len(app.loads) == done + 2
        load.finish(done)
    assert sorted(call.value for call in calls) == [0, 1, 2, 3]


@pytest.mark.only("cluster")
def test_a_hung_shard_holds_up_only_its_own_calls(app: App, redis: Standalone) -> None:
    with redis.owner("a").frozen():
        with app.turn():
            calls = [app.get(key, returns=key) for key in "abc"]
        assert [call.value for call in calls[1:]] == ["b", "c"]
        assert not calls[0].done
    assert calls[0].value == "a"


@standalone
@pytest.mark.own_servers
def test_in_an_outage_each_loads_directly(start: Start, redis: Standalone) -> None:
    # ioredis holds commands while it reconnects, so the outage shows only at redis_timeout.
    app = warmed(start(redis_timeout="3s"))
    redis.owner("").stop()
    assert app.crowd(list("abcd"), returns=1).value == [1] * 4
    assert app.events["direct_load"] == 4
