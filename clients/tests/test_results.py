"""What a load's outcome decides: `missing`, and a `ttl` or `store_if` that depends on the value."""

import pytest
from apps import App, Start, member
from servers import Standalone

pytestmark = pytest.mark.only("standalone")


@pytest.mark.parametrize("missing", ["type", "types", "test"])
def test_a_missing_row_is_not_found_three_times_and_loaded_once(
    start: Start, redis: Standalone, missing: str
) -> None:
    app = start(missing=missing)
    assert [app.get("k", raises="NotFound").value for _ in range(3)] == [None] * 3
    assert app.events == {"load": 1, "null": 2}
    assert redis("CACHE.GET", "k")[0] == "null"
    assert app.get("other", raises="LoaderError").error == "LoaderError"
    assert redis("CACHE.GET", "other")[0] == "miss"


def test_without_missing_the_same_error_is_a_failure(app: App, redis: Standalone) -> None:
    assert app.get("k", raises="NotFound").error == "NotFound"
    assert redis("CACHE.GET", "k")[0] == "miss"


def test_missing_counts_in_a_batch_only_if_one_key_was_loading(app: App, redis: Standalone) -> None:
    """Of several, the others may well exist."""
    redis("SET", "cached", 1)
    values = app.get_many(["a", "cached"], raises="NotFound", missing="type").value
    assert values == {"a": None, "cached": 1}
    assert app.get_many(["b", "c"], raises="NotFound", missing="type").error == "NotFound"
    assert [redis("CACHE.GET", key)[0] for key in "abc"] == ["null", "miss", "miss"]


def test_missing_replaces_a_stale_value(app: App, redis: Standalone) -> None:
    redis.store_stale("k", '"old"')
    assert app.get("k", raises="NotFound", missing="type").value is None
    assert redis("CACHE.GET", "k")[0] == "null"


def test_a_direct_load_gives_what_a_cached_one_would(hasty: Start, redis: Standalone) -> None:
    app = hasty(breaker_cooldown="1h", missing="type", codec="shouting")
    with redis.owner("k").frozen():
        assert app.get("k", raises="NotFound").value is None
        assert app.get_many(["k"], raises="NotFound").value == {"k": None}
        assert app.get("k", returns="Ada").value == "ada"
        assert app.get_many(["k"], returns="Ada ").value == {"k": "ada k"}


def test_the_loading_caller_gets_what_a_hit_gives(start: Start) -> None:
    app = start(codec="shouting")
    assert [app.get("k", returns="Ada").value for _ in range(2)] == ["ada", "ada"]
    assert [app.get_many(["j"], returns="Ada ").value for _ in range(2)] == [{"j": "ada j"}] * 2


def test_a_value_that_does_not_decode_is_never_stored(app: App, redis: Standalone) -> None:
    assert "error" in app.get("k", returns="Ada", codec="one-way").answer
    assert "error" in app.set("j", "Ada", codec="one-way").answer
    assert [redis("CACHE.GET", key)[0] for key in "kj"] == ["miss", "miss"]


def test_each_value_chooses_its_ttl(start: Start, redis: Standalone) -> None:
    app = start(ttl=member("life"), jitter=0, null_ttl="4h", null_jitter=0)
    assert app.get("one", returns={"life": "1h"}).value == {"life": "1h"}
    app.next_load()
    batch = app.get_many(["two", "kept", "absent"])
    app.next_load().finish({"two": {"life": "2h"}, "kept": {"life": "forever"}})
    assert batch.value["absent"] is None
    assert app.set("three", {"life": "3h"}).value is None
    for hours, key in enumerate(["one", "two", "three", "absent"], start=1):
        assert 0 <= hours * 3_600_000 - redis("CACHE.GET", key)[3] < 100_000
    assert redis("CACHE.GET", "kept")[3] == -1


def test_store_if_returns_what_it_does_not_store(start: Start, redis: Standalone) -> None:
    app = start(store_if=member("keep"), lease="5m", backoff="5m")
    assert app.get("k", returns={"keep": False}).value == {"keep": False}
    assert (redis("CACHE.GET", "k")[0], redis.stat("backoffs")) == ("miss", 0)
    assert [app.get("k", returns={"keep": True}).value for _ in range(2)] == [{"keep": True}] * 2
    assert (len(app.loads), app.events["load_failed"]) == (2, 0)


def test_store_if_judges_each_value_of_a_batch(app: App, redis: Standalone) -> None:
    call = app.get_many(["a", "b", "absent"], store_if=member("keep"), lease="5m")
    app.next_load().finish({"a": {"keep": True}, "b": {"keep": False}})
    assert call.value == {"a": {"keep": True}, "b": {"keep": False}, "absent": None}
    assert [redis("CACHE.GETLOCK", key)[0] for key in ("a", "b", "absent")] == [
        "hit",
        "miss",
        "null",
    ]


@pytest.mark.parametrize(
    ("option", "value"),
    [("ttl", {}), ("ttl", {"x": "soon"}), ("ttl", {"x": None}), ("store_if", {})],
    ids=str,
)
def test_a_function_that_raises_or_answers_badly_fails_the_load(
    app: App, redis: Standalone, option: str, value: object
) -> None:
    call = app.get("k", returns=value, backoff="5m", **{option: member("x")})
    assert call.names(option), call.answer
    assert (redis("CACHE.GETLOCK", "k")[0], app.events["load_failed"]) == ("failed", 1)
