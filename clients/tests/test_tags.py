"""Tags on entries, and their invalidation."""

from typing import Any

import pytest
from apps import MISS, App, Start, member
from servers import Cluster, Server, Standalone, documented_acl, eventually

standalone = pytest.mark.only("standalone")
cluster = pytest.mark.only("cluster")

KEYS = list("abc")
"""On a cluster, each is on another shard."""
INVALIDATE = "CACHE.INVALIDATETAGS"


def states(redis: Standalone, keys: list[str]) -> list[str]:
    return [redis("CACHE.GET", key)[0] for key in keys]


def test_a_tag_ends_its_entries_on_every_primary_and_no_others(app: App, redis: Standalone) -> None:
    assert {redis.owner(key) for key in KEYS} == set(redis.primaries())
    assert app.get("a", returns=1, tags=["x", "y"]).value == 1
    assert app.set("b", 1, tags=["x"]).value is None
    assert app.refresh("c", returns=1, tags=["z", "z"]).value is True
    assert app.get("other", returns=1, tags=["y"]).value == app.get("plain", returns=1).value == 1
    before = redis.commands()
    assert app.get("a", tags=["x", "y"]).value == 1
    assert (redis.commands() - before).keys() <= {"CACHE.GETLOCK", "CACHE.INBOX"}
    assert redis.calls("CACHE.GETLOCK") == before["CACHE.GETLOCK"] + 1
    assert app.invalidate_tags(["x", "z"]).value is None
    assert states(redis, [*KEYS, "other", "plain"]) == ["miss"] * 3 + ["hit"] * 2
    assert redis.calls(INVALIDATE) == (6 if redis.kind == "cluster" else 1)
    assert app.get("a", returns=2, tags=["x"]).value == app.peek("a").value == 2


@pytest.mark.only("standalone", "cluster")
def test_a_load_under_way_is_refused(app: App, redis: Standalone) -> None:
    call = app.get("k", tags=member("tags"))
    load = app.next_load()
    assert app.invalidate_tags(["x"]).value is None
    load.finish({"tags": ["x"]})
    assert call.value == {"tags": ["x"]}
    assert (app.events["fill_refused"], app.peek("k").value) == (1, MISS)
    assert app.get("k", returns=2, tags=["x"]).value == app.peek("k").value == 2


@pytest.mark.only("standalone", "cluster")
def test_each_value_of_a_batch_has_its_own_tags(app: App, redis: Standalone) -> None:
    call = app.get_many([*KEYS, "absent"], tags=member("tags"))
    rows = {key: {"tags": [key, "all"]} for key in KEYS}
    app.next_load().finish(rows)
    assert call.value == rows | {"absent": None}
    assert app.invalidate_tags(["b"]).value is None
    assert states(redis, KEYS) == ["hit", "miss", "hit"]
    assert app.invalidate_tags(["all"]).value is None
    # The function raised on the absent key, and an entry with no tags could never be ended.
    assert states(redis, [*KEYS, "absent"]) == ["miss"] * 4
    assert app.get("another", returns=None, tags=member("tags")).value is None
    assert len([line for line in app.logs if "absent" in line or "another" in line]) == 1


@cluster
def test_a_client_of_one_node_is_refused(start: Start, redis: Cluster) -> None:
    app = start(client={"kind": "standalone"})
    call = app.invalidate_tags(["x"])
    assert (call.names("cluster client"), call.names("retried")) == (True, False), call.answer


@standalone
def test_negative_entries_are_tagged(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("ids", returns=[1]).value is True
    assert app.get("a", returns=None, tags=["x"]).value is None
    assert app.set("b", None, tags=["x"]).value is None
    assert app.get_many(["u:2"], guard={"filter": "ids"}, tags=["x"]).value == {"u:2": None}
    assert states(redis, ["a", "b", "u:2"]) == ["null"] * 3
    assert app.invalidate_tags(["x"], stale="1h").value is None
    assert states(redis, ["a", "b", "u:2"]) == ["miss"] * 3


@standalone
@pytest.mark.parametrize("method", [None, "refresh"])
def test_a_cached_functions_tags_are_templates(
    start: Start, redis: Standalone, method: str | None
) -> None:
    app = start(tags=["page:{pk}"])
    for pk in (7, 8):
        fields = {"owner": "a:b", "pk": pk}
        assert app.cached("page:{pk}", fields, method, returns=1, tags=["row:{owner}:{pk}"]).value
    assert app.invalidate_tags(["row:a:b:7"]).value is None
    assert states(redis, ["page:7", "page:8"]) == ["miss", "hit"]
    assert app.invalidate_tags(["page:8"]).value is None
    assert states(redis, ["page:8"]) == ["miss"]


@pytest.mark.only("standalone", "cluster")
def test_stale_and_hold(app: App, redis: Standalone) -> None:
    assert app.set("a", "old", ttl="1d", tags=["soft"]).value is None
    assert app.invalidate_tags(["soft"], stale="5m").value is None
    state, value, _, ms = redis("CACHE.GET", "a")
    assert (state, value, 200_000 < ms <= 300_000) == ("stale", '"old"', True)
    assert app.invalidate_tags(["held"], hold="5m").value is None
    assert app.get("b", returns=1, ttl="1d", tags=["held"]).value == 1
    assert 0 < redis("CACHE.GET", "b")[3] <= 300_000


@standalone
def test_the_prefix_goes_before_tags(start: Start, redis: Standalone) -> None:
    one, other = start(prefix="one:", tags=["x"]), start(prefix="other:", tags=["x"])
    assert one.get("k", returns=1).value == other.get("k", returns=1).value == 1
    assert one.invalidate_tags(["x"]).value is None
    assert states(redis, ["one:k", "other:k"]) == ["miss", "hit"]
    redis.owner("k")(INVALIDATE, 1, "other:x")
    assert other.peek("k").value == MISS


@standalone
def test_a_calls_tags_add_to_the_shields(start: Start, redis: Standalone) -> None:
    app, keys = start(tags=["tenant"]), ["list", "function", "set", "absent"]
    for tag in ("tenant", "own"):
        assert app.get("list", returns=1, tags=["own"]).value == 1
        assert app.get("function", returns={"tags": ["own"]}, tags=member("tags")).value
        assert app.set("set", 1, tags=["own"]).value is None
        assert app.get("absent", returns=None, tags=["own"]).value is None
        assert states(redis, keys) == ["hit", "hit", "hit", "null"]
        assert app.invalidate_tags([tag]).value is None
        assert states(redis, keys) == ["miss"] * 4


@standalone
def test_it_ends_local_copies(start: Start) -> None:
    app = start(local_size=10, local_ttl="1h", tags=["x"])
    assert app.copy("k", returns=1) == 1
    assert app.invalidate_tags(["x"]).value is None
    assert app.get("k", returns=2).value == 2


@pytest.mark.only("standalone", "cluster")
def test_the_most_tags(app: App, redis: Standalone) -> None:
    tags = [f"t{at}" for at in range(10_001)]
    assert app.get("k", returns=1, tags=tags[-1024:]).value == app.peek("k").value == 1
    assert app.set("last", 1, tags=tags[-1:]).value is None
    assert app.invalidate_tags([]).value is None
    assert redis.calls(INVALIDATE) == 0
    assert app.invalidate_tags(tags).value is None
    assert states(redis, ["k", "last"]) == ["miss"] * 2


@cluster
@pytest.mark.own_servers
def test_it_reaches_a_primary_that_has_no_slots(app: App, redis: Cluster) -> None:
    assert app.get("k", returns=1).value == 1
    new = redis.add_primary()
    assert app.invalidate_tags(["x"]).value is None
    assert redis.calls(INVALIDATE) == 8
    new.stop()
    call = app.invalidate_tags(["x"])
    assert (call.error, call.names(str(new.port))) == ("UnavailableError", True), call.answer


@cluster
@pytest.mark.own_servers
def test_it_reaches_the_successor_of_a_primary(app: App, redis: Cluster) -> None:
    old, new = redis.owner("a"), redis.add_primary()
    assert app.get("a", returns=1, tags=["x"]).value == 1
    new("CLUSTER", "REPLICATE", old("CLUSTER", "MYID"))
    eventually("it has synced", lambda: new.client.info()["master_link_status"] == "up")
    eventually("it has the entry", lambda: new("DBSIZE"))
    new("CLUSTER", "FAILOVER", "TAKEOVER")

    def knows(server: Server) -> bool:
        nodes = server("CLUSTER", "NODES").splitlines()
        return any(f":{old.port}@" in line and "slave" in line for line in nodes)

    eventually("all know that it is a replica", lambda: all(map(knows, redis.servers)))
    assert new("CACHE.GET", "a")[0] == "hit"
    assert app.invalidate_tags(["x"]).value is None
    assert new("CACHE.GET", "a")[0] == "miss"


@pytest.mark.only("standalone", "cluster")
@pytest.mark.own_servers
def test_a_missed_primary_is_not_read_until_the_retry_lands(
    start: Start, redis: Standalone
) -> None:
    """The breaker stays closed, and the server would answer a plain read with the old row."""
    app = start(redis_timeout="1s", breaker_failures=1000, local_size=10, local_ttl="1h")
    for key in KEYS:
        redis("CACHE.SETJ", key, '"old"', "1h", "TAGS", 1, "x")
        assert app.get(key).value == "old"
    redis("SET", "{b}plain", 1)
    with redis.owner("a").writes_paused():
        call = app.invalidate_tags(["x"])
        assert (call.error, call.names("retried")) == ("UnavailableError", True), call.answer
        assert [app.peek(key).value for key in KEYS] == [MISS] * 3
        assert app.get("a", returns="new").value == "new"
        assert app.events["direct_load"] == 1
        if redis.kind == "cluster":
            assert app.peek("{b}plain").value == 1
    eventually("it lands", lambda: states(redis, KEYS) == ["miss"] * 3)
    eventually("a fill", lambda: app.get("a", returns=3).value and states(redis, ["a"]) == ["hit"])


@pytest.mark.only("standalone", "cluster")
@pytest.mark.own_servers
def test_it_is_retried_until_a_primary_returns(hasty: Start, redis: Standalone) -> None:
    app, server = hasty(breaker_cooldown="50ms", pending_invalidations=2), redis.owner("a")
    assert app.get("a", returns=1).value == 1
    with server.down():
        for tag, full in (("x", False), ("y", False), ("z", True), ("x", False)):
            call = app.invalidate_tags([tag], hold="5m")
            assert (call.error, call.names("full")) == ("UnavailableError", full), call.answer

    def is_held() -> bool:
        ready = redis.kind != "cluster" or "state:ok" in server("CLUSTER", "INFO")
        return ready and server("CACHE.SETJ", "a", 1, "1d", "TAGS", 1, "x") <= 300_000

    eventually("the hold lands", is_held)


BAD = [("x", "one string"), ([7], "a tag"), (7, "tags"), (["\ud800"], "surrogate")]
TOO_MANY = [f"t{at}" for at in range(1025)], "1024"


@standalone
def test_bad_tags_are_refused_before_anything_is_sent(app: App, redis: Standalone) -> None:
    for tags, word in [*BAD, TOO_MANY]:
        for call in (app.get("k", returns=1, tags=tags), app.set("k", 1, tags=tags)):
            assert (call.error, call.names(word)) == ("BadInput", True), call.answer
    for tags, word in BAD:
        call = app.invalidate_tags(tags)
        assert (call.error, call.names(word)) == ("BadInput", True), call.answer
    assert app.invalidate_tags(["x"], hold="soon").names("hold")
    assert (app.loads, redis.commands().keys() - {"CACHE.INBOX"}) == ([], set())


@standalone
def test_a_bad_result_of_the_function_leaves_no_lease(app: App, redis: Standalone) -> None:
    rows: list[Any] = [({"tags": tags}, word) for tags, word in [*BAD[:3], TOO_MANY]]
    for at, (row, word) in enumerate([*rows, ({}, "tags")]):
        call = app.get(f"k{at}", returns=row, tags=member("tags"), backoff="0s")
        assert call.names(word), call.answer
        assert redis.hold(f"k{at}")


@pytest.mark.only("standalone", "cluster")
def test_a_tag_needs_the_acls_key_pattern(start: Start, redis: Standalone) -> None:
    for server in redis.primaries():
        server("ACL", "SETUSER", "verbatim", "reset", *documented_acl())
    app = start(client={"username": "verbatim"})
    assert app.get("app:k", returns=1, tags=["app:x"]).value == 1
    for call in (app.invalidate_tags(["app:x", "x"]), app.set("app:k", 2, tags=["x"])):
        assert call.names("permissions"), call.answer
        assert call.error != "UnavailableError"
    assert app.peek("app:k").value == 1
    assert app.invalidate_tags(["app:x"]).value is None
    assert app.peek("app:k").value == MISS


@standalone
def test_a_forbidden_tag_is_not_retried_for_ever(hasty: Start, redis: Standalone) -> None:
    server = redis.owner("app:k")
    server("ACL", "SETUSER", "verbatim", "reset", *documented_acl())
    app = hasty(client={"username": "verbatim"}, breaker_cooldown="50ms")
    assert app.set("app:k", 1, tags=["app:x"]).value is app.set("app:plain", 1).value is None
    with server.writes_paused():
        for tag in ("x", "app:x"):
            assert app.invalidate_tags([tag]).error == "UnavailableError"
    eventually("hits resume", lambda: app.peek("app:plain").value == 1)
    assert app.peek("app:k").value == MISS
    assert any("refuses" in line for line in app.logs), app.logs
