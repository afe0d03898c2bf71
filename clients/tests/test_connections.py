"""Pools, the inbox's connection, routing, and servers that change under a waiter."""

from collections.abc import Callable

import pytest
from apps import App, Start
from servers import Cluster, Sentinel, Standalone, eventually


@pytest.mark.only("standalone", "cluster")
def test_a_pool_of_four_serves_500_callers_of_50_cold_keys(start: Start, redis: Standalone) -> None:
    app = start(client={"pool": 4})
    redis("SET", "hot", "1")
    calls = [app.get(f"k{at % 50}") for at in range(500)]
    loads = [app.next_load() for _ in range(50)]
    redis.await_waiters(450)
    assert app.get("hot").value == 1
    for load in loads:
        load.finish("v")
    assert [call.value for call in calls] == ["v"] * 500
    assert (len(app.loads), redis.stat("fills"), app.events["redis_error"]) == (50, 50, 0)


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
    # Ours, the one that finds no inbox, and the one that waits.
    assert redis.calls("CACHE.GETLOCK") == 3


def test_closing_leaves_no_connection_behind(start: Start, redis: Standalone, driver: str) -> None:
    """In Node, closing the client alone is enough, or a socket would keep the process alive."""
    app = start()
    token = redis.hold("k")
    waiter = app.get("k")
    inbox = redis.owner("k").inbox()["id"]
    redis("CACHE.SETJ", "k", "1", 60, "TOKEN", token)
    assert waiter.value == 1
    clients = redis.owner("k").client.client_list
    assert clients(client_id=[inbox])
    app.close(client_only=driver in ("ioredis", "node-redis"))
    eventually("the inbox closes", lambda: not clients(client_id=[inbox]), patience=10)


def _waiters_load_once_after(app: App, redis: Standalone, upset: Callable[[], object]) -> None:
    redis.hold("k")
    calls = [app.get("k", returns="v", takes=1) for _ in range(5)]
    redis.await_waiters(5)
    upset()
    assert [call.value for call in calls] == ["v"] * 5
    # While no primary answers, a caller may load directly.
    assert len(app.loads) == 1 or (redis.kind == "sentinel" and app.events["direct_load"] <= 2)


@pytest.mark.only("standalone", "cluster")
def test_a_flush_promotes_one_waiter(app: App, redis: Standalone) -> None:
    _waiters_load_once_after(app, redis, lambda: redis.owner("k")("FLUSHALL"))


@pytest.mark.only("cluster")
@pytest.mark.own_servers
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
def test_calls_on_a_stable_cluster_are_never_redirected(start: Start, redis: Cluster) -> None:
    app = start(ttl="1h")
    keys = [f"{shape}{at}" for shape in ("plain", "{}", "{a}", "é") for at in range(25)]
    for _ in range(5):
        assert app.crowd(keys, returns=1).value == [1] * 100
    assert redis.stat("reads_hit") == 400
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
