"""Invalidations that Redis didn't answer."""

import pytest
from apps import MISS, App, Start
from servers import Standalone, eventually

standalone = pytest.mark.only("standalone")


@pytest.fixture
def start(start_on: Start, driver: str, redis: Standalone) -> Start:
    """Starts an application that gives up on Redis quickly, with old rows under "a" to "c"."""
    for key in "abc":
        redis("SET", key, '"old"')
    quick = {"redis_timeout": "1s", "breaker_failures": 1, "breaker_cooldown": "50ms"}
    return lambda **settings: start_on(driver, **quick | settings)


def await_gone(redis: Standalone, keys: str) -> None:
    eventually(f"{keys} are invalidated", lambda: not any(redis("EXISTS", key) for key in keys))


@standalone
@pytest.mark.own_servers
def test_it_raises_and_lands_when_redis_returns_with_its_data(app: App, redis: Standalone) -> None:
    with redis.owner("a").down():
        for call in (app.invalidate("a"), app.invalidate_many(["b"])):
            assert (call.error, call.names("retried")) == ("UnavailableError", True), call.answer
    assert app.get("a", returns="new").value == "new"
    await_gone(redis, "b")
    assert redis("GET", "c") == '"old"'
    eventually("hits resume", lambda: app.get("b", returns="new").value and app.events["hit"])
    assert app.peek("b").value == "new"


def test_until_it_lands_the_key_is_not_read(start: Start, redis: Standalone) -> None:
    """The breaker stays closed, and the server would answer a plain read with the old row."""
    app = start(breaker_failures=1000, local_size=10, local_ttl="1h")
    assert app.get("a").value == "old"
    with redis.owner("a").writes_paused():
        assert app.invalidate("a").error == "UnavailableError"
        assert app.peek("a").value == MISS
        assert [app.get("a", returns=at).value for at in (1, 2)] == [1, 2]
        assert app.get_many(["a"], returns="new ").value == {"a": "new a"}
    await_gone(redis, "a")
    reads = [redis.calls(f"CACHE.{name}") for name in ("GETLOCK", "MGETLOCK", "GET")]
    assert (reads, app.events["direct_load"]) == ([1, 0, 0], 3)
    eventually("a fill", lambda: app.get("a", returns=3).value and redis("EXISTS", "a"))


@standalone
@pytest.mark.own_servers
def test_the_error_says_when_the_queue_is_full(start: Start, redis: Standalone) -> None:
    app = start(pending_invalidations=2)
    with redis.owner("a").down():
        for key, full in (("a", False), ("b", False), ("c", True), ("a", False)):
            call = app.invalidate(key)
            assert (call.error, call.names("full")) == ("UnavailableError", full), call.answer
    await_gone(redis, "ab")


@standalone
@pytest.mark.own_servers
def test_two_of_one_key_merge_to_the_stricter(app: App, redis: Standalone) -> None:
    with redis.owner("a").down():
        for key, options in (
            ("a", {"stale": "5m"}),
            ("a", {"stale": "1h", "hold": "9m"}),
            ("a", {"stale": "2h", "hold": "1m"}),
            ("b", {}),
            ("b", {"stale": "1h"}),
        ):
            assert app.invalidate(key, **options).error == "UnavailableError"
    await_gone(redis, "b")
    eventually("the longer hold", lambda: redis.describe("a")["hold_ms"] > 400_000)
    state, _, _, ms = redis("CACHE.GET", "a")
    assert (state, ms <= 300_000) == ("stale", True)


@standalone
@pytest.mark.own_servers
def test_a_failed_set_becomes_an_invalidation(start: Start, redis: Standalone) -> None:
    """Stored late, its value could replace a newer one."""
    app = start(prefix="p:")
    redis("SET", "p:k", '"old"')
    with redis.owner("k").down():
        assert app.set("k", "new").error == "UnavailableError"
    eventually("the key is invalidated", lambda: not redis("EXISTS", "p:k"))
    assert app.get("k", returns="loaded").value == "loaded"


@standalone
def test_close_tries_once_more(start: Start, redis: Standalone) -> None:
    app = start(breaker_cooldown="1h")
    with redis.owner("a").writes_paused():
        # The first opens the breaker, so the second is never sent.
        assert [app.invalidate(key).error for key in "ab"] == ["UnavailableError"] * 2
    app.close()
    assert [redis("EXISTS", key) for key in "abc"] == [0, 0, 1]


@standalone
def test_close_logs_what_remains(app: App, redis: Standalone) -> None:
    with redis.owner("a").frozen():
        assert app.invalidate("a").error == "UnavailableError"
        before = len(app.logs)
        app.close()
        assert any("invalidat" in line for line in app.logs[before:]), app.logs


@standalone
@pytest.mark.own_servers
def test_retries_keep_no_process_alive(start: Start, redis: Standalone) -> None:
    app = start(process=1)
    redis.owner("a").stop()
    assert app.invalidate("a").error == "UnavailableError"
    assert app.exit() == 0
