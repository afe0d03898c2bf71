"""Many callers of one key."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from apps import App, Start
from servers import Standalone, eventually

pytestmark = pytest.mark.only("standalone")


@pytest.mark.only("cluster", "sentinel")
def test_callers_on_one_client_share_a_load(app: App, redis: Standalone) -> None:
    """The fill must not queue behind a wait on the same connection."""
    calls = [app.get("k") for _ in range(50)]
    redis.await_waiters(49)
    app.next_load().finish([1])
    assert [call.value for call in calls] == [[1]] * 50
    assert len(app.loads) == 1


def test_a_value_that_expires_at_once_still_reaches_every_caller(
    app: App, redis: Standalone
) -> None:
    calls = app.crowd(["k"] * 20, ttl="1ms")
    redis.await_waiters(19)
    app.next_load().finish(1)
    assert (calls.value, len(app.loads)) == ([1] * 20, 1)


@pytest.mark.only("cluster", "sentinel")
def test_a_failure_answers_every_waiter(start: Start) -> None:
    here, there = start(backoff="5m"), start()
    loader = here.get("k")
    load = here.next_load()
    waiters = [app.get("k") for app in (here, there) for _ in range(10)]
    here.await_event("wait", 10)
    there.await_event("wait", 10)
    load.fail()
    assert loader.error == "LoaderError"
    assert {call.error for call in waiters} == {"OriginFailedError"}


def test_a_promoted_waiter_that_is_cancelled_fails_nobody(start: Start, redis: Standalone) -> None:
    token = redis.hold("k")
    app = start(backoff="5m")
    promoted = app.get("k")
    redis.await_waiters(1)
    redis("CACHE.RELEASE", "k", token)
    app.next_load()
    with ThreadPoolExecutor() as threads:
        raw = threads.submit(redis.wait_for, "k")
        redis.await_waiters(1)
        promoted.cancel()
        state, _, next_token, _ = raw.result()
    assert (promoted.error, state, bool(next_token)) == ("Cancelled", "miss", True)
    assert redis.stat("backoffs") == 0


def test_a_cancelled_load_passes_to_one_waiter(app: App) -> None:
    first = app.get("k")
    app.next_load()
    rest = [app.get("k") for _ in range(10)]
    app.await_event("wait", 10)
    first.cancel()
    app.next_load().finish("second")
    assert [call.value for call in rest] == ["second"] * 10


def test_each_waiter_has_its_own_deadline(app: App, redis: Standalone) -> None:
    token = redis.hold("k")
    first = app.get("k", timeout="300ms")
    # On a slow machine its time can be up before its first read is answered.
    eventually("the first caller waits", lambda: app.events["wait"] or first.done)
    patient, hurried = app.get("k"), app.get("k", timeout="100ms")
    assert (first.error, hurried.error) == ("ShieldTimeoutError", "ShieldTimeoutError")
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert (patient.value, app.loads) == (1, [])


@pytest.mark.only("asyncio", "ioredis", "node-redis", "go")
def test_a_cancelled_waiter_leaves_the_others_waiting(app: App, redis: Standalone) -> None:
    token = redis.hold("k")
    first = app.get("k")
    redis.await_waiters(1)
    second = app.get("k")
    app.await_event("wait", 2)
    first.cancel()
    assert first.error == "Cancelled"
    redis.await_waiters(1)
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert second.value == 1


def test_a_caller_after_an_invalidation_does_not_join_the_old_load(app: App) -> None:
    before = app.get("k")
    old = app.next_load()
    assert app.invalidate("k").value is not None
    assert app.get("k", returns="new").value == "new"
    old.finish("old")
    assert before.value == "old"
    assert app.get("k").value == "new"


@pytest.mark.parametrize("inboxes", [0, 1])
def test_an_invalidation_from_another_process_is_respected_too(
    start: Start, redis: Standalone, inboxes: int
) -> None:
    """The late caller is told to wait while this process still runs the voided load."""
    app = start(wait_connections=inboxes)
    before = app.get("k")
    old = app.next_load()
    redis("DEL", "k")
    token = redis.hold("k")
    after = app.get("k")
    app.await_event("wait")
    old.finish("old")
    assert before.value == "old"
    redis("CACHE.SETJ", "k", '"new"', 60, "TOKEN", token)
    assert after.value == "new"


def test_a_voided_fill_reaches_only_the_waiters_from_before(
    app: App, redis: Standalone, limit: dict[str, Any]
) -> None:
    """The full limit keeps both callers waiting until the voided load ends."""
    old = redis.hold("k", "LIMIT", limit["name"], 1)
    before = app.get("k", limit=limit, returns="new")
    redis.await_waiters(1)
    redis("DEL", "k")
    after = app.get("k", limit=limit, returns="new")
    app.await_event("wait", 2)
    assert redis("CACHE.SETJ", "k", '"old"', 60, "TOKEN", old) == 0
    assert before.value in ("old", "new")
    assert after.value == "new"


@pytest.mark.parametrize("inboxes", [0, 1])
def test_constant_invalidation_starves_nobody(
    start: Start, redis: Standalone, inboxes: int
) -> None:
    app = start(wait_connections=inboxes)
    calls = [app.get("k")]
    first = app.next_load()
    # All arrive first, or each DEL during a slow worker's start would count as one more load.
    calls += [app.get("k", returns="v", takes=0.2) for _ in range(59)]
    app.await_event("wait", 59)
    redis("DEL", "k")
    first.finish("v")
    while not all(call.done for call in calls):
        redis("DEL", "k")
        time.sleep(0.05 if inboxes else 0.02)
    assert [call.value for call in calls] == ["v"] * 60
    # Callers that follow the hint are handed nothing, so each may have to load.
    assert len(app.loads) < 30 or not inboxes


def test_a_loader_that_asks_for_its_own_key_fails_fast(app: App) -> None:
    outer = app.get("a", timeout="1h")
    load = app.next_load()
    assert load.get("a", timeout="1h").error == "RecursiveLoadError"
    inner = load.get("b")
    nested = app.next_load()
    assert nested.get("a", timeout="1h").error == "RecursiveLoadError"
    nested.finish("b")
    assert inner.value == "b"
    load.finish("a")
    assert outer.value == "a"


def test_loaders_that_need_each_other_end_by_their_deadlines(app: App) -> None:
    app.warm()
    loads = []
    for key in "ab":
        app.get(key, timeout="1s")
        loads.append(app.next_load())
    nested = [load.get(key, timeout="1h", returns=1) for load, key in zip(loads, "ba", strict=True)]
    # Whichever deadline comes first may free its key in time for the other.
    assert "ShieldTimeoutError" in [call.answer.get("error") for call in nested]


def test_six_processes_of_fifty_callers_cause_one_load(start_on: Start) -> None:
    drivers = ["threads", "asyncio", "threads", "ioredis", "node-redis", "ioredis"]
    apps = [start_on(driver, process=at) for at, driver in enumerate(drivers)]
    assert len({app.worker.process.pid for app in apps}) == 6
    calls = [app.get("k", returns={"é": 1.5}, takes=0.5) for _ in range(50) for app in apps]
    assert [call.value for call in calls] == [{"é": 1.5}] * 300
    assert sum(len(app.loads) for app in apps) == 1
