"""The ACL in docs/operations.md. Other scenarios have its commands too, but on every key."""

import pytest
from apps import EVENT_LOOPS, Start
from servers import Standalone, documented_acl, eventually


def test_every_call_works_under_the_documented_acl(
    start: Start, redis: Standalone, driver: str
) -> None:
    for server in redis.primaries():
        server("ACL", "SETUSER", "verbatim", "reset", *documented_acl())
    app = start(client={"username": "verbatim"}, prefix="app:")
    token = redis.hold("app:waited")
    waiter = app.get("waited")
    redis.await_waiters(1)
    assert redis.owner("app:waited").inbox()["user"] == "verbatim"
    if driver in EVENT_LOOPS:
        cancelled = app.get("waited")
        redis.await_waiters(2)
        cancelled.cancel()
        eventually("its ticket is withdrawn", lambda: redis.calls("CACHE.WITHDRAW"))
    redis("CACHE.SETJ", "app:waited", "1", 60, "TOKEN", token)
    assert waiter.value == 1
    assert [app.rebuild_filter("{t}ids", returns=[1]).value for _ in range(2)] == [True, False]
    assert app.rebuild_filter("{t}other", raises="LoaderError").error == "LoaderError"
    eventually("the build is aborted", lambda: redis.calls("CACHE.BF.ABORT"))
    assert app.call("add_to_filter", "{t}ids", items=[2]).value is None
    for key in ("{t}u:1", "u:2"):
        assert app.get(key, returns=1, guard={"filter": "{t}ids"}, beta=1).value == 1
    assert app.get_many(list("abc"), returns="").value == {key: key for key in "abc"}
    assert (app.refresh("a", returns=None).value, app.set("b", 2).value) == (True, None)
    assert (app.peek("a").value, app.peek("b").value) == (None, 2)
    assert app.get("failing", raises="LoaderError").error == "LoaderError"
    assert (app.invalidate("a").value, app.invalidate_many(["b", "c"]).value) == (True, 2)
    assert app.events["redis_error"] == app.events["direct_load"] == 0
    assert [server("ACL", "LOG") for server in redis.servers] == [[]] * len(redis.servers)


@pytest.mark.only("standalone", "cluster")
def test_a_key_outside_its_pattern_is_an_error_not_an_outage(
    start: Start, redis: Standalone
) -> None:
    for server in redis.primaries():
        server("ACL", "SETUSER", "verbatim", "reset", *documented_acl())
    app = start(client={"username": "verbatim"})
    for call in (app.get("k", returns=1), app.peek("k"), app.set("k", 1), app.invalidate("k")):
        assert call.names("permissions"), call.answer
        assert call.error != "UnavailableError"
    assert (app.loads, app.events["breaker_open"]) == ([], 0)
