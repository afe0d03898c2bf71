"""Pools, waiting connections, routing, and servers that change under a waiter."""

from collections.abc import Callable

import pytest
from apps import App, Start
from servers import Cluster, Sentinel, Standalone, eventually


def test_a_pool_of_four_serves_500_callers_of_50_cold_keys(start: Start, redis: Standalone) -> None:
    app = start(client={"pool": 4})
    redis("SET", "hot", "1")
    calls = [app.get(f"k{at % 50}") for at in range(500)]
    loads = [app.next_load() for _ in range(50)]
    app.await_event("wait", 450)
    assert (
        0 < eventually("waits block", lambda: redis.stat("waiters")) <= 4 * len(redis.primaries())
    )
    assert app.get("hot").value == 1
    for load in loads:
        load.finish("v")
    assert [call.value for call in calls] == ["v"] * 500
    assert (len(app.loads), redis.stat("fills"), app.events["redis_error"]) == (50, 50, 0)


def test_waits_beyond_the_connections_follow_the_hint(start: Start, redis: Standalone) -> None:
    app = start(wait_connections=1)
    tokens = {key: redis.hold(key) for key in ("{t}a", "{t}b")}
    blocked = app.get("{t}a")
    redis.await_waiters(1)
    polling = app.get("{t}b")
    app.await_event("wait", 2)
    for key, call in (("{t}b", polling), ("{t}a", blocked)):
        assert redis.stat("waiters") <= 1
        redis("CACHE.SETJ", key, "1", 60, "TOKEN", tokens[key])
        assert call.value == 1


@pytest.mark.only("standalone", "ioredis", "node-redis")
def test_a_wait_uses_the_database_that_the_client_selected(start: Start, redis: Standalone) -> None:
    redis("SET", "k", '"another database"')
    holder, app = start(client={"select": 3}), start(client={"select": 3})
    holder.get("k")
    load = holder.next_load()
    waiter = app.get("k")
    redis.await_waiters(1)
    load.finish("ours")
    assert waiter.value == "ours"


@pytest.mark.only("standalone", "ioredis", "node-redis")
def test_no_connection_opens_after_the_client_has_closed(start: Start, redis: Standalone) -> None:
    app = start()
    redis.hold("k")
    waiter = app.get("k", returns="direct")
    redis.await_waiters(1)
    app.close(client_only=True)
    assert waiter.value == "direct"
    redis.await_waiters(0)


@pytest.mark.only("standalone", "node-redis")
def test_a_pool_waits_on_a_connection_of_its_own(start: Start, redis: Standalone) -> None:
    app = start(client={"pooled": True, "prefix": "p:"})
    token = redis.hold("p:k")
    waiter = app.get("k")
    redis.await_waiters(1)
    redis("CACHE.SETJ", "p:k", "1", 60, "TOKEN", token)
    assert waiter.value == 1


@pytest.mark.only("standalone")
def test_a_wait_outlasts_the_socket_timeout(start: Start, redis: Standalone) -> None:
    # Shorter than one block, which lasts 2 s.
    app = start(client={"socket_timeout": 1.5})
    redis("CACHE.GETLOCK", "k", "LEASE", "2500ms")
    assert app.get("k", returns=1).value == 1
    assert app.events["redis_error"] == 0
    assert redis.calls("CACHE.GETLOCK") < 25


def test_a_connection_that_was_granted_a_lease_waits_again_only_after_the_fill(
    start: Start, redis: Standalone
) -> None:
    app = start(wait_connections=1)
    first, second = redis.hold("{t}a"), redis.hold("{t}b")
    promoted = app.get("{t}a")
    redis.await_waiters(1)
    redis("CACHE.RELEASE", "{t}a", first)
    load = app.next_load()
    assert app.get("{t}b", timeout="200ms").error == "ShieldTimeoutError"
    assert redis.stat("leases") == 2
    load.finish("a")
    assert promoted.value == "a"
    waiter = app.get("{t}b")
    redis.await_waiters(1)
    redis("CACHE.SETJ", "{t}b", '"b"', 60, "TOKEN", second)
    assert (waiter.value, redis.stat("fills_refused")) == ("b", 0)


@pytest.mark.only("standalone", "cluster")
def test_a_killed_holder_is_replaced_before_its_lease_ends(start: Start, redis: Standalone) -> None:
    doomed, survivor = start(process=1), start()
    doomed.get("k", lease="5m")
    doomed.next_load()
    waiter = survivor.get("k", returns="v")
    redis.await_waiters(1)
    doomed.worker.kill()
    assert waiter.value == "v"


def test_closing_leaves_no_connection_behind(start: Start, redis: Standalone, driver: str) -> None:
    """In Node, closing the client alone is enough, or a socket would keep the process alive."""
    app = start()
    token = redis.hold("k")
    waiter = app.get("k")
    line = _blocked(redis)
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert waiter.value == 1
    clients = redis.owner("k").client.client_list
    assert clients(client_id=[line])
    app.close(client_only=driver in ("ioredis", "node-redis"))
    eventually("the line closes", lambda: not clients(client_id=[line]), patience=10)


def _blocked(redis: Standalone) -> str:
    clients = redis.owner("k").client.client_list
    return eventually("a wait", lambda: [c["id"] for c in clients() if "b" in c["flags"]])[0]


UPSETS: dict[str, Callable[[Standalone], object]] = {
    "kill": lambda redis: redis.owner("k")("CLIENT", "KILL", "ID", _blocked(redis)),
    "unblock": lambda redis: redis.owner("k")("CLIENT", "UNBLOCK", _blocked(redis)),
    "unblock with an error": lambda r: r.owner("k")("CLIENT", "UNBLOCK", _blocked(r), "ERROR"),
    "pause": lambda redis: redis.owner("k")("CLIENT", "PAUSE", 200, "WRITE"),
}


@pytest.mark.parametrize("upset", UPSETS)
def test_a_disturbed_wait_goes_on(app: App, redis: Standalone, upset: str) -> None:
    token = redis.hold("k")
    calls = [app.get("k") for _ in range(5)]
    redis.await_waiters(1)
    UPSETS[upset](redis)
    _blocked(redis)
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert [call.value for call in calls] == [1] * 5
    assert app.events["direct_load"] == 0


@pytest.mark.only("standalone")
@pytest.mark.own_servers
def test_a_waiting_connection_that_keeps_failing_is_reported_and_rested(
    start: Start, redis: Standalone
) -> None:
    app, server = start(breaker_cooldown="1h"), redis.owner("k")
    token = redis.hold("k")
    # This opens the connection that reads and polls use.
    assert app.get("warm", returns=1).value == 1
    server("CONFIG", "SET", "maxclients", 1)
    waiter = app.get("k")
    app.await_event("redis_error")
    rejected, polls = server.client.info()["rejected_connections"], redis.stat("reads_wait")
    eventually("it goes on by the hint", lambda: redis.stat("reads_wait") > polls + 3)
    assert server.client.info()["rejected_connections"] == rejected
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert (waiter.value, app.events["direct_load"]) == (1, 0)


def _waiters_load_once_after(app: App, redis: Standalone, upset: Callable[[], object]) -> None:
    redis.hold("k")
    calls = [app.get("k", returns="v", takes=0.3) for _ in range(5)]
    app.await_event("wait", 5)
    redis.await_waiters(1)
    upset()
    assert [call.value for call in calls] == ["v"] * 5
    # While no primary answers, a caller may load directly.
    assert len(app.loads) == 1 or (redis.kind == "sentinel" and app.events["direct_load"] <= 2)


def test_a_flush_promotes_one_waiter(app: App, redis: Standalone) -> None:
    _waiters_load_once_after(app, redis, lambda: redis.owner("k")("FLUSHALL"))


@pytest.mark.only("cluster")
def test_waiters_follow_a_slot_move(app: App, redis: Cluster) -> None:
    _waiters_load_once_after(app, redis, lambda: redis.move("k"))
    assert redis("CACHE.GET", "k")[1] == '"v"'


@pytest.mark.only("sentinel")
@pytest.mark.own_servers
def test_waiters_follow_a_failover(start: Start, redis: Sentinel) -> None:
    app = start(redis_timeout=None, breaker_cooldown="50ms")
    _waiters_load_once_after(app, redis, redis.fail_over)
    eventually("fills resume", lambda: app.get("j", returns=1).value and redis("EXISTS", "j"))
    token = redis.hold("i")
    waiter = app.get("i")
    redis.await_waiters(1)
    redis("CACHE.SETJ", "i", "2", 60, "TOKEN", token)
    assert waiter.value == 2


@pytest.mark.only("cluster")
def test_10000_calls_on_a_stable_cluster_are_never_redirected(start: Start, redis: Cluster) -> None:
    app = start(ttl="1h")
    keys = [f"{shape}{at}" for shape in ("plain", "{}", "{a}", "é") for at in range(25)]
    for _ in range(100):
        assert [call.value for call in [app.get(key, returns=key) for key in keys]] == keys
    assert redis.stat("reads_hit") == 9_900
    for server in redis.primaries():
        assert "errorstat_MOVED" not in server.client.info("errorstats")


@pytest.mark.only("ioredis", "node-redis")
def test_the_clients_key_prefix_applies_to_every_command(start: Start, redis: Standalone) -> None:
    app = start(client={"prefix": "p:"})
    token = redis.hold("p:waited")
    waiter = app.get("waited")
    redis.await_waiters(1)
    redis("CACHE.SETJ", "p:waited", "1", 60, "TOKEN", token)
    assert waiter.value == 1
    assert app.rebuild_filter("ids", returns=["1"]).value is True
    assert app.get("u:1", returns=1, guard={"filter": "ids"}).value == 1
    assert app.get("u:2", returns=1, guard={"filter": "ids"}).value is None
    assert app.get_many(["a", "b", "u:1"], returns="").value == {"a": "a", "b": "b", "u:1": 1}
    assert app.invalidate("a").value is True
    for server in redis.primaries():
        assert all(key.startswith("p:") for key in server("KEYS", "*"))
        assert "errorstat_MOVED" not in server.client.info("errorstats")


@pytest.mark.parametrize("protocol", [2, 3])
def test_both_protocols_work(start: Start, protocol: int) -> None:
    app = start(client={"protocol": protocol})
    assert [app.get("k", returns=at).value for at in (1, 2)] == [1, 1]
    assert [app.rebuild_filter("ids", returns=[1]).value for _ in range(2)] == [True, False]
