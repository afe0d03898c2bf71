"""Results that can't be stored, whose waiters must not load one after another."""

from typing import Any

import pytest
from apps import App, Call, Start, member
from servers import Standalone, eventually

pytestmark = pytest.mark.only("standalone")


def _loader_and_nine_waiters(app: App, redis: Standalone) -> tuple[Call, Call]:
    first = app.get("k")
    eventually("a loader begins", lambda: app.loads)
    waiters = app.crowd(["k"] * 9)
    redis.await_waiters(9)
    return first, waiters


def _all_nine_load_at_once(app: App, waiters: Call, values: list[Any]) -> None:
    loads = [app.next_load() for _ in range(9)]
    for load, value in zip(loads, values, strict=True):
        load.finish(value)
    assert sorted(waiters.value, key=str) == values


@pytest.mark.only("cluster")
def test_after_a_false_store_if_every_waiter_loads_at_once(start: Start, redis: Standalone) -> None:
    app = start(store_if=member("keep"), pass_ttl="5m")
    first, waiters = _loader_and_nine_waiters(app, redis)
    app.next_load().finish({"keep": False})
    assert first.value == {"keep": False}
    _all_nine_load_at_once(app, waiters, [{"keep": False, "by": at} for at in range(9)])
    assert redis.describe("k")["pass_ms"] > 200_000
    assert app.get("k", returns={"keep": True}).value == app.get("k").value == {"keep": True}
    assert (redis.stat("backoffs"), app.events["direct_load"]) == (0, 0)


def test_a_pass_drops_the_old_value_and_lasts_ten_seconds(app: App, redis: Standalone) -> None:
    redis.store_stale("k", '"old"')
    assert app.get("k", returns={"keep": False}, store_if=member("keep")).value == {"keep": False}
    assert 0 < eventually("a pass", lambda: redis.describe("k")["pass_ms"]) <= 10_000
    assert redis("CACHE.GET", "k")[0] == "miss"


def test_after_a_value_that_is_too_large_every_waiter_loads_at_once(
    start: Start, redis: Standalone
) -> None:
    app, large = start(), "x" * 1_100_000
    with redis.owner("k").configured("proto-max-bulk-len", "1mb"):
        first, waiters = _loader_and_nine_waiters(app, redis)
        app.next_load().finish(large)
        assert first.value == large
        _all_nine_load_at_once(app, waiters, list(range(9)))
    assert ("fill_refused", "k", True) in app.history
    assert (redis.stat("passes"), app.events["breaker_open"]) == (1, 0)


def test_after_a_fill_that_finds_no_memory_nobody_waits_in_turn(
    app: App, redis: Standalone
) -> None:
    first, waiters = _loader_and_nine_waiters(app, redis)
    with redis.owner("k").configured("maxmemory", 1):
        app.next_load().finish(1)
        assert first.value == 1
        second = app.next_load()
        # They hold tokens of their own, or share direct loads, while that load still runs.
        redis.await_waiters(0)
        second.finish(2)
        eventually("all are answered", lambda: [e.finish(2) for e in app.loads] and waiters.done)
    assert (waiters.value, app.events["breaker_open"]) == ([2] * 9, 0)
    assert ("fill_refused", "k", True) in app.history
