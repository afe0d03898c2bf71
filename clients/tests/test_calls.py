"""get, set, invalidate_many, cached functions, and the shield's prefix."""

import pytest
from apps import MISS, App, Start
from servers import Standalone

standalone = pytest.mark.only("standalone")


@standalone
def test_get_tells_a_miss_from_absence_and_takes_no_lease(start: Start, redis: Standalone) -> None:
    app = start(ttl=None)
    redis("SET", "value", "[1]")
    redis("CACHE.SETNULL", "absent")
    redis.store_stale("stale", "2")
    keys = ("value", "absent", "stale", "cold")
    assert [app.peek(key).value for key in keys] == [[1], None, 2, MISS]
    assert app.peek("stale", fresh=True).value == MISS
    assert (redis.stat("grants"), redis("EXISTS", "cold")) == (0, 0)


@standalone
def test_get_misses_during_an_outage(hasty: Start, redis: Standalone) -> None:
    app = hasty()
    redis("SET", "k", 1)
    with redis.owner("k").frozen():
        assert [app.peek("k").value for _ in range(2)] == [MISS, MISS]


@standalone
def test_set_stores_a_value_or_absence(app: App, redis: Standalone) -> None:
    assert app.set("k", {"a": 1}, ttl="1h", jitter=0, stale="2h", delta="1234ms").value is None
    entry = redis.describe("k")
    assert 3_500_000 < entry["fresh_ms"] <= 3_600_000
    assert (entry["gone_ms"] - entry["fresh_ms"], entry["delta_ms"]) == (7_200_000, 1234)
    assert app.get("k").value == {"a": 1}
    assert app.set("k", None, null_ttl="1h", null_jitter=0).value is None
    state, _, _, ms = redis("CACHE.GET", "k")
    assert (state, 3_500_000 < ms <= 3_600_000) == ("null", True)


@standalone
def test_get_and_set_take_a_codec_and_set_takes_stale_if_error(app: App, redis: Standalone) -> None:
    assert app.set("k", "ada", codec="v1", stale_if_error="1h").value is None
    entry = redis.describe("k")
    assert entry["gone_ms"] - entry["fresh_ms"] == 3_600_000
    assert (redis("CACHE.GET", "k")[1], app.peek("k", codec="v1").value) == ("v1:ada", "ada")


@standalone
def test_set_answers_waiters_and_outlives_the_load_under_way(app: App) -> None:
    loading = app.get("k")
    load = app.next_load()
    waiter = app.get("k")
    app.await_event("wait")
    assert app.set("k", "set").value is None
    assert waiter.value == "set"
    load.finish("loaded")
    assert (loading.value, app.peek("k").value) == ("loaded", "set")


@standalone
def test_set_and_invalidate_many_end_the_local_copy(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    for key in "ab":
        assert app.copy(key, returns="old") == "old"
    assert (app.set("a", "new").value, app.invalidate_many(["b"]).value) == (None, 1)
    assert (app.get("a").value, app.get("b", returns="new").value) == ("new", "new")


@pytest.mark.only("standalone", "cluster")
def test_invalidate_many_counts_the_keys_that_existed(app: App, redis: Standalone) -> None:
    keys = [f"k{at}" for at in range(1500)]
    assert app.get_many([*keys[:1200], "spared"], returns="").value
    assert (app.invalidate_many(keys).value, app.invalidate_many([]).value) == (1200, 0)
    assert [key for server in redis.primaries() for key in server("KEYS", "*")] == ["spared"]


@standalone
def test_invalidate_many_takes_stale_and_hold(app: App, redis: Standalone) -> None:
    redis("SET", "a", 1)
    assert app.invalidate_many(["a", "b"], stale="1h", hold="5m").value == 1
    assert redis("CACHE.GET", "a")[:2] == ["stale", "1"]
    assert all(redis.describe(key)["hold_ms"] > 200_000 for key in "ab")


@standalone
def test_invalidate_many_refuses_bad_input_before_it_sends_anything(
    app: App, redis: Standalone
) -> None:
    calls = [
        app.invalidate_many("ab"),
        app.invalidate_many(["a", 1]),
        app.invalidate_many(["a"], stale="soon"),
        app.invalidate_many(["a"], hold="-1s"),
    ]
    assert [call.error for call in calls] == ["BadInput"] * 4
    assert redis.calls("CACHE.INVALIDATE") == 0


def test_the_prefix_is_on_the_server_and_nowhere_else(start: Start, redis: Standalone) -> None:
    app = start(prefix="p:")
    token = redis.hold("p:waited")
    waiter = app.get("waited")
    redis.await_waiters(1)
    redis("CACHE.SETJ", "p:waited", "1", 60, "TOKEN", token)
    assert waiter.value == 1
    assert app.get_many(["a", "b"], returns="").value == {"a": "a", "b": "b"}
    assert sorted(app.next_load().keys) == ["a", "b"]
    assert (app.refresh("a", returns=2).value, app.set("c", 3).value) == (True, None)
    assert (app.peek("a").value, redis("CACHE.GET", "p:c")[1]) == (2, "3")
    assert (app.invalidate("a").value, app.invalidate_many(["b", "c"]).value) == (True, 2)
    redis("SET", "p:broken", "{")
    assert app.get("broken", returns=4).value == 4
    assert app.get("failing", raises="LoaderError", backoff="5m").error == "LoaderError"
    message = app.get("failing").answer["message"]
    assert ("failing" in message, "p:failing" in message) == (True, False)
    assert {event.key for event in app.history} <= {"waited", "a", "b", "c", "broken", "failing"}
    for server in redis.primaries():
        assert all(key.startswith("p:") for key in server("KEYS", "*"))
        assert "errorstat_MOVED" not in server.client.info("errorstats")


@pytest.mark.parametrize("prefix", ["p:", "{p}:"])
@pytest.mark.only("standalone", "cluster")
def test_the_prefix_goes_before_filters(start: Start, redis: Standalone, prefix: str) -> None:
    """The guard's item is what follows the first colon of the key that it is given."""
    app = start(prefix=prefix, guard={"filter": "ids"})
    assert app.rebuild_filter("ids", returns=["1"]).value is True
    assert app.call("add_to_filter", "ids", items=["2"]).value is None
    assert redis("CACHE.BF.CHECK", f"{prefix}ids", 1, 2, 3) == [1, 1, 0]
    assert [app.get(f"u:{at}", returns=at).value for at in (1, 3)] == [1, None]
    assert app.get_many(["u:2", "u:4"], returns="").value == {"u:2": "u:2", "u:4": None}
    assert all(key.startswith(prefix) for each in redis.primaries() for key in each("KEYS", "*"))


@standalone
def test_fields_that_hold_the_separator_get_their_own_keys(app: App) -> None:
    documents = [{"owner": "acme:eu", "name": "plan"}, {"owner": "acme", "name": "eu:plan"}]
    for fields in documents * 2:
        assert app.cached("doc:{owner}:{name}", fields, returns=fields).value == fields
    assert len(app.loads) == 2


@standalone
def test_a_cached_function_names_refreshes_and_invalidates_its_key(
    app: App, redis: Standalone
) -> None:
    product = "p:{pk}", {"pk": 7}
    assert app.cached(*product, "key").value == "p:7"
    assert [app.cached(*product, returns=at).value for at in (1, 2)] == [1, 1]
    assert app.cached(*product, "refresh", returns=3).value is True
    assert redis("CACHE.GET", "p:7")[1] == "3"
    assert app.cached(*product, "invalidate").value is True
    assert redis("EXISTS", "p:7") == 0


@standalone
def test_a_guards_item_is_a_template_too(app: App) -> None:
    assert app.rebuild_filter("ids", returns=[7, "a:b"]).value is True
    guard = {"filter": "ids", "item": "{pk}"}
    found = [app.cached("p:{pk}", {"pk": pk}, guard=guard, returns=pk) for pk in (7, "a:b", 8)]
    assert [call.value for call in found] == [7, "a:b", None]


@standalone
def test_a_bad_template_or_option_of_a_cached_function_is_named(app: App) -> None:
    """Only `key` is called, which itself has no use for the options."""
    for name, call in (
        ("pkk", app.cached("p:{pkk}", {"pk": 1}, "key")),
        ("ttl", app.cached("p:{pk}", {"pk": 1}, "key", ttl="soon")),
    ):
        assert (call.error, call.names(name)) == ("BadInput", True), call.answer
