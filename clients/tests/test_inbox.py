"""The one connection on which a process waits, and which owns its leases."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest
from apps import EVENT_LOOPS, App, Call, Start
from redis import Redis
from servers import HOST, Server, Standalone, documented_acl, eventually, frozen

pytestmark = pytest.mark.only("standalone")

KEYS = [f"k{at}" for at in range(10_000)]


@pytest.fixture
def lasting_inboxes(redis: Standalone) -> Iterator[None]:
    """On a busy machine, 10,000 calls can keep a worker from its inbox for a whole lease."""
    with ExitStack() as stack:
        for server in redis.primaries():
            stack.enter_context(server.configured("cacheshield.lease", "5m"))
        yield


def _wait_for_all_keys(app: App, redis: Standalone, begin: Callable[[], Call]) -> Any:
    """Fills KEYS, once it has seen what waiting for them costs, and returns the call's value."""
    grants = redis.pipeline([("CACHE.GETLOCK", key, "LEASE", "5m") for key in KEYS])
    # Hits open the connections that reads use, and no inbox.
    for key in "abcdef":
        redis("SET", key, 0)
        assert app.get(key).value == 0
    # go-redis keeps other connections for pipelines.
    assert app.invalidate_many([f"absent{at}" for at in range(30)]).value == 0
    before = {server: server.connections() for server in redis.primaries()}
    call = begin()
    redis.await_waiters(len(KEYS))
    for server, old in before.items():
        assert server.connections() - old == {server.inbox()["id"]}
    sent, began = redis.commands(), time.monotonic()
    time.sleep(0.5)
    meanwhile = redis.commands() - sent
    assert meanwhile.pop("CACHE.INBOX", 0) <= len(before) * (1 + time.monotonic() - began)
    assert meanwhile == {}
    tokens = {key: grant[2] for key, grant in zip(KEYS, grants, strict=True)}
    redis.pipeline([("CACHE.SETJ", key, f'"{key}"', 60, "TOKEN", tokens[key]) for key in KEYS])
    value = call.value
    assert set(redis.commands() - sent) == {"CACHE.SETJ", "CACHE.INBOX"}
    return value


@pytest.mark.only("cluster")
@pytest.mark.usefixtures("lasting_inboxes")
def test_a_batch_waits_for_10000_keys_on_one_connection_a_primary(
    app: App, redis: Standalone
) -> None:
    values = _wait_for_all_keys(app, redis, lambda: app.get_many(KEYS, timeout="5m"))
    assert values == {key: key for key in KEYS}


@pytest.mark.only(*EVENT_LOOPS)
@pytest.mark.usefixtures("lasting_inboxes")
def test_10000_calls_wait_on_one_connection(app: App, redis: Standalone) -> None:
    assert _wait_for_all_keys(app, redis, lambda: app.crowd(KEYS, timeout="5m")) == KEYS


def test_a_long_load_keeps_its_lease_and_nothing_renews_it(start: Start, redis: Standalone) -> None:
    slow, other = start(), start()
    call = slow.get("k", lease="3s")
    load = slow.next_load()
    waiter = other.get("k", returns="second")
    time.sleep(3.2)
    load.finish("first")
    assert (call.value, waiter.value, redis.calls("CACHE.EXTEND")) == ("first", "first", 0)


@pytest.mark.only("cluster")
def test_a_killed_process_frees_its_leases_and_its_place(
    start: Start, redis: Standalone, limit: dict[str, Any]
) -> None:
    doomed, survivor = start(process=1, limit=limit), start(limit=limit)
    doomed.get("{t}k", lease="5m", timeout="1h")
    doomed.next_load()
    doomed.get("{t}queued", timeout="1h")
    redis.await_waiters(1)
    calls = [survivor.get(key, returns=key) for key in ("{t}k", "{t}other")]
    redis.await_waiters(3)
    doomed.worker.kill()
    assert [call.value for call in calls] == ["{t}k", "{t}other"]
    assert (redis.stat("waiters"), redis.stat("leases")) == (0, 0)


def test_a_frozen_process_loses_its_leases_long_before_its_deadline(start: Start) -> None:
    stuck, other = start(process=1), start()
    call = stuck.get("k", lease="500ms", timeout="1h")
    load = stuck.next_load()
    with frozen(stuck.worker.process):
        assert other.get("k", returns="second").value == "second"
    load.finish("first")
    assert (call.value, stuck.get("k").value) == ("first", "second")
    assert (stuck.get("j", returns=1).value, other.get("j").value) == (1, 1)


@pytest.mark.only("cluster")
def test_closing_the_pooled_connections_frees_no_lease_and_no_place(
    start: Start, redis: Standalone, limit: dict[str, Any]
) -> None:
    app, server = start(limit=limit | {"loads": 4}), redis.owner("{t}")
    calls = app.crowd([f"{{t}}{at}" for at in range(12)])
    running = [app.next_load() for _ in range(4)]
    redis.await_waiters(8)
    pooled = server.connections() - {server.inbox()["id"]}
    assert sum(server("CLIENT", "KILL", "ID", each) for each in pooled) > 0
    redis("SET", "{t}warm", 1)
    eventually("it reconnects", lambda: app.peek("{t}warm").value == 1)
    assert (redis.stat("leases"), redis.stat("waiters"), len(app.loads)) == (4, 8, 4)
    for load in running:
        load.finish("v")
    for _ in range(8):
        app.next_load().finish("v")
    assert (calls.value, redis.stat("fills"), app.events["fill_refused"]) == (["v"] * 12, 12, 0)


UPSETS: dict[str, Callable[[Server, str], object]] = {
    "kill": lambda server, inbox: server("CLIENT", "KILL", "ID", inbox),
    "unblock": lambda server, inbox: server("CLIENT", "UNBLOCK", inbox),
    "unblock with an error": lambda server, inbox: server("CLIENT", "UNBLOCK", inbox, "ERROR"),
    "pause": lambda server, _: server("CLIENT", "PAUSE", 200, "WRITE"),
}


@pytest.mark.only("cluster", "sentinel")
def test_waits_go_on_when_their_inbox_is_disturbed_or_lost(start: Start, redis: Standalone) -> None:
    app = start(breaker_cooldown="50ms")
    for key, upset in UPSETS.items():
        server, token = redis.owner(key), redis.hold(key)
        calls = app.crowd([key] * 5)
        redis.await_waiters(5)
        upset(server, server.inbox()["id"])
        server.inbox()
        redis.await_waiters(5)
        redis("CACHE.SETJ", key, "1", 60, "TOKEN", token)
        assert calls.value == [1] * 5, key
    assert app.loads == []


def test_a_load_still_lands_when_its_inbox_is_lost(app: App, redis: Standalone) -> None:
    call, server = app.get("k"), redis.owner("k")
    load = app.next_load()
    server("CLIENT", "KILL", "ID", server.inbox()["id"])
    load.finish(1)
    assert (call.value, redis("CACHE.GET", "k")[:2]) == (1, ["hit", "1"])


def _await_polls(redis: Standalone, count: int) -> None:
    before = redis.calls("CACHE.GETLOCK")
    eventually("it follows the hint", lambda: redis.calls("CACHE.GETLOCK") >= before + count)


def test_with_no_inbox_callers_follow_the_hints(
    start: Start, redis: Standalone, limit: dict[str, Any]
) -> None:
    app = start(wait_connections=0, limit=limit)
    token = redis.hold("k", "LIMIT", limit["name"], 1)
    waiter, queued = app.get("k"), app.get("other", returns=2)
    app.await_event("wait", 2)
    assert app.get("hurried", timeout="1s").error == "LimitFullError"
    assert (redis.stat("waiters"), app.loads) == (0, [])
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert (waiter.value, queued.value) == (1, 2)
    assert (redis.calls("CACHE.INBOX"), app.events["redis_error"]) == (0, 0)


@pytest.mark.only("go", "java")
def test_a_deadline_that_cuts_a_poll_short_still_blames_the_limit(
    start: Start, redis: Standalone, limit: dict[str, Any]
) -> None:
    """Python and Node let such a poll finish."""
    app = start(wait_connections=0, limit=limit)
    redis.hold("k", "LIMIT", limit["name"], 1)
    call = app.get("hurried", timeout="3s")
    app.await_event("wait")
    with redis.owner("hurried").frozen():
        assert call.error == "LimitFullError"


def test_with_no_inbox_a_killed_process_still_frees_its_leases(start: Start) -> None:
    doomed = start(process=1, wait_connections=0)
    doomed.get("k", lease="5m", timeout="1h")
    doomed.next_load()
    doomed.worker.kill()
    assert start().get("k", returns=1).value == 1


def test_a_forbidden_inbox_is_reported_once_and_opened_when_it_is_allowed(
    start: Start, redis: Standalone
) -> None:
    server = redis.owner("k")
    server("ACL", "SETUSER", "narrow", "reset", *documented_acl(), "allkeys", "-cache.inbox")
    app = start(client={"username": "narrow"}, breaker_cooldown="50ms")
    token = redis.hold("k")
    waiter = app.get("k")
    _await_polls(redis, 5)
    assert app.get("other", returns=2).value == 2
    server("ACL", "SETUSER", "narrow", "+cache.inbox")
    redis.await_waiters(1)
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert waiter.value == 1
    assert [app.events[name] for name in ("redis_error", "direct_load")] == [1, 0]


def test_an_inbox_that_cannot_connect_is_reported_and_rested(
    start: Start, redis: Standalone
) -> None:
    app, server = start(breaker_cooldown="1h"), redis.owner("k")
    token = redis.hold("k")
    # A hit opens the connection that reads use, and no inbox.
    redis("SET", "warm", 1)
    assert app.get("warm").value == 1
    with server.configured("maxclients", 1):
        waiter = app.get("k")
        app.await_event("redis_error")
        rejected = server.client.info()["rejected_connections"]
        _await_polls(redis, 4)
        assert server.client.info()["rejected_connections"] == rejected
        redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
        assert waiter.value == 1
    assert [app.events[name] for name in ("redis_error", "direct_load")] == [1, 0]


def test_an_inbox_and_a_kept_filter_keep_no_process_alive(start: Start, redis: Standalone) -> None:
    app = start(process=1)
    assert app.keep_filter("ids", returns=[1]).value is None
    eventually("a build", lambda: redis("CACHE.BF.CHECK", "ids", 2) == [0])
    redis.owner("ids").inbox()
    assert app.exit() == 0


def test_no_call_waits_on_an_inbox_that_its_process_has_dropped(
    app: App, redis: Standalone
) -> None:
    """Another connection stands in for the old one, whose end the server has yet to notice."""
    server, token = redis.owner("k"), redis.hold("k")
    with server.configured("slowlog-log-slower-than", 0):
        server("SLOWLOG", "RESET")
        assert app.get("first", returns=1).value == 1
        commands = [entry[3] for entry in server("SLOWLOG", "GET", 128)]
    name = next(command[1] for command in commands if command[0].upper() == "CACHE.INBOX")
    server("CLIENT", "KILL", "ID", server.inbox()["id"])
    assert app.peek("first").value == app.peek("first").value == 1
    with Redis(HOST, server.port, single_connection_client=True) as lingering:
        lingering.execute_command("CACHE.INBOX", name)
        call = app.get("k", timeout="1h")
        app.await_event("wait")
    redis("CACHE.SETJ", "k", "2", 60, "TOKEN", token)
    assert call.value == 2
