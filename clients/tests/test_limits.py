"""The line for a place under a limit."""

import time
from typing import Any

import pytest
from apps import EVENT_LOOPS, App, Start
from servers import Standalone

pytestmark = pytest.mark.only("standalone")

Limit = dict[str, Any]


def test_a_queued_call_costs_a_read_a_delivery_and_a_fill(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app = start(limit=limit)
    assert app.get("opens the inbox", returns=0).value == 0
    token = redis.hold("running", "LIMIT", limit["name"], 1)
    before, began = redis.commands(), time.monotonic()
    call = app.get("k", returns=1)
    redis.await_waiters(1)
    time.sleep(0.5)
    redis("CACHE.SETNULL", "running", "TOKEN", token)
    assert call.value == 1
    sent = redis.commands() - before
    # The inbox is also read every two seconds, whether or not anybody waits.
    assert sent.pop("CACHE.INBOX", 0) <= 2 + (time.monotonic() - began)
    assert sent == {"CACHE.GETLOCK": 1, "CACHE.SETJ": 1, "CACHE.SETNULL": 1}


@pytest.mark.only("cluster", "sentinel")
def test_places_go_in_order_of_arrival_across_processes(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    apps, calls = [start(limit=limit), start(process=1, limit=limit)], []
    token = redis.hold("{t}running", "LIMIT", limit["name"], 1)
    for at in range(10):
        calls.append(apps[at % 2].get(f"{{t}}{at}", timeout="1h"))
        redis.await_waiters(at + 1)
    redis("CACHE.RELEASE", "{t}running", token)
    for at, call in enumerate(calls):
        load = apps[at % 2].next_load()
        assert sum(len(app.loads) for app in apps) == at + 1
        load.finish(at)
        assert call.value == at


def test_1000_callers_all_get_their_turn_for_three_commands_each(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app = start(limit=limit | {"loads": 8})
    assert app.get("opens the inbox", returns=0).value == 0
    before = redis.commands()
    calls = app.crowd([f"k{at}" for at in range(1000)], returns=1, takes=0.005, timeout="5m")
    assert calls.value == [1] * 1000
    assert (redis.commands() - before).total() <= 3000


def test_a_full_limit_queues_callers_until_their_deadline(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app = start(limit=limit)
    running = app.get("a")
    load = app.next_load()

    def is_told_why() -> bool:
        """On a machine that stalls, the server's reason can come too late for a caller."""
        errors = set(app.crowd(["b"] * 3, timeout="1s").value)
        assert errors <= {"LimitFullError", "ShieldTimeoutError"}
        return errors == {"LimitFullError"}

    assert any(is_told_why() for _ in range(3))
    assert app.refresh("b").error == "LimitFullError"
    redis.await_waiters(0)
    patient = app.get("b", returns="b")
    redis.await_waiters(1)
    load.finish("a")
    assert (running.value, patient.value) == ("a", "b")


def test_a_caller_whom_the_line_cannot_reach_hears_so_at_once(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    """The server has seen loads take 200 ms, so 300 callers ahead need a minute."""
    app = start(limit=limit)
    assert app.crowd(list("abc"), returns=0, takes=0.2).value == [0] * 3
    redis.store_stale("kept", '"old"')
    token = redis.hold("running", "LIMIT", limit["name"], 1)
    ahead = app.crowd([f"k{at}" for at in range(300)], returns=1, timeout="1h")
    redis.await_waiters(300)
    before, pending = redis.commands(), redis.stat("reads_pending")
    late = app.get("late", timeout="20s")
    assert (late.error, late.names("recent load times")) == ("LimitFullError", True)
    assert (redis.commands() - before)["CACHE.GETLOCK"] == 1
    assert app.get("kept", timeout="20s", stale_if_error="1h").value == "old"
    assert redis.stat("reads_pending") == pending
    redis("CACHE.RELEASE", "running", token)
    assert ahead.value == [1] * 300


@pytest.mark.only(*EVENT_LOOPS, "go")
def test_a_cancelled_caller_leaves_the_line(start: Start, redis: Standalone, limit: Limit) -> None:
    app = start(limit=limit, timeout="1h")
    token = redis.hold("running", "LIMIT", limit["name"], 1)
    first = app.get("a")
    redis.await_waiters(1)
    second = app.get("b", returns=2)
    redis.await_waiters(2)
    first.cancel()
    assert first.error == "Cancelled"
    redis.await_waiters(1)
    redis("CACHE.RELEASE", "running", token)
    assert (second.value, len(app.loads)) == (2, 1)


@pytest.mark.only("cluster")
@pytest.mark.parametrize("size", [1000, 10_000])
def test_a_cold_batch_is_one_query(app: App, redis: Standalone, limit: Limit, size: int) -> None:
    keys = [f"k{at}" for at in range(size)]
    call = app.get_many(keys, returns="", limit=limit | {"loads": 16})
    assert call.value == {key: key for key in keys}
    assert (len(app.loads), redis.stat("fills"), redis.stat("reads_busy")) == (1, size, 0)


def test_a_batch_queues_as_one_and_takes_one_place(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app, keys = start(limit=limit), [f"k{at}" for at in range(1000)]
    token = redis.hold("running", "LIMIT", limit["name"], 1)
    batch = app.get_many(keys)
    redis.await_waiters(1000)
    behind = app.get("behind", returns=1)
    redis.await_waiters(1001)
    redis("CACHE.RELEASE", "running", token)
    load = app.next_load()
    assert (sorted(load.keys), redis.stat("waiters")) == (sorted(keys), 1)
    load.finish({})
    assert (batch.value, behind.value) == (dict.fromkeys(keys), 1)


@pytest.mark.only("cluster")
def test_a_read_inside_a_loader_runs_in_its_place(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app = start(limit=limit, timeout="1h")
    call = app.get("{t}outer")
    outer = app.next_load()
    unrelated = app.get("{t}unrelated", returns=4)
    redis.await_waiters(1)
    middle = outer.get("{t}middle", limit=None)
    inner = app.next_load()
    assert inner.get("{t}inner", returns=1).value == 1
    assert app.get_many(["{t}batch"], returns="", load=outer.id).value == {"{t}batch": "{t}batch"}
    inner.finish(2)
    assert (middle.value, redis.stat("waiters")) == (2, 1)
    outer.finish(3)
    assert (call.value, unrelated.value) == (3, 4)


def test_parallel_reads_inside_a_loader_take_turns(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app = start(limit=limit, timeout="1h")
    redis("SET", "warm", "1")
    call = app.get("outer")
    outer = app.next_load()
    siblings = [outer.get(f"k{at}") for at in range(5)]
    for at in range(5):
        load = app.next_load()
        assert outer.get("warm").value == 1
        assert load.get(f"inner{at}", returns=2).value == 2
        app.next_load()
        # Those that wait for their turn hold no lease.
        assert sum(redis("EXISTS", f"k{n}") for n in range(5)) == at + 1
        assert len(app.loads) == 3 + 2 * at
        load.finish("done")
    assert [sibling.value for sibling in siblings] == ["done"] * 5
    outer.finish(3)
    assert call.value == 3


def test_a_turn_that_never_comes_is_an_error_and_holds_up_nobody(
    start: Start, limit: Limit
) -> None:
    app = start(limit=limit, timeout="1h")
    call = app.get("outer")
    outer = app.next_load()
    first = outer.get("a")
    running = app.next_load()
    assert outer.get("b", timeout="500ms").error == "LimitFullError"
    last = outer.get("c", returns=1)
    running.fail()
    assert (first.error, last.value) == ("LoaderError", 1)
    outer.finish(2)
    assert call.value == 2


@pytest.mark.only("ioredis", "node-redis")
def test_an_aborted_call_keeps_its_place_while_its_loader_runs(
    start: Start, redis: Standalone, limit: Limit
) -> None:
    app = start(limit=limit, timeout="1h")
    aborted = app.get("a")
    load = app.next_load()
    aborted.cancel()
    assert aborted.error == "Cancelled"
    behind = app.get("b", returns=2)
    redis.await_waiters(1)
    assert len(app.loads) == 1
    load.finish(1)
    assert (behind.value, app.peek("a").value) == (2, 1)
