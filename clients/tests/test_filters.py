"""The guard, and rebuilding its filter."""

import pytest
from apps import App, Start
from servers import Cluster, Standalone, eventually

GUARD = {"filter": "ids"}


def test_one_filter_guards_keys_on_every_shard(app: App) -> None:
    assert app.rebuild_filter("ids", returns=list(range(1200)), error_rate=1e-6).value is True
    for at in range(1190, 1210):
        assert app.get(f"u:{at}", returns=at, guard=GUARD).value == (at if at < 1200 else None)
    found = app.get_many(["u:1", "u:5000", "u:2"], returns="", guard=GUARD).value
    assert found == {"u:1": "u:1", "u:5000": None, "u:2": "u:2"}
    assert app.get("other", returns=1, guard={**GUARD, "item": 5000}).value is None
    assert app.events["load"] == 12


def test_a_rejection_creates_no_key_beside_its_filter(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("{t}ids", returns=[]).value is True
    assert app.get("{t}u:1", returns=1, guard={"filter": "{t}ids"}).value is None
    assert redis("EXISTS", "{t}u:1") == 0


def test_a_new_id_passes_once_it_is_added_and_its_key_invalidated(app: App) -> None:
    assert app.rebuild_filter("ids", returns=[]).value is True
    assert app.get("u:1", returns=1, guard=GUARD).value is None
    assert app.call("add_to_filter", "ids", items=[1]).value is None
    assert app.invalidate("u:1").value is not None
    assert app.get("u:1", returns=1, guard=GUARD).value == 1


@pytest.mark.only("cluster")
def test_an_add_finds_its_shard_on_a_new_client_and_after_a_slot_move(
    start: Start, redis: Cluster
) -> None:
    app = start(client={"lazy": True})
    assert app.call("add_to_filter", "ids", items=[1]).value is None
    redis.move("ids")
    assert app.call("add_to_filter", "ids", items=[2]).value is None
    assert redis("CACHE.BF.MEXISTS", "ids", 1, 2) == [1, 1]


def test_a_missing_filter_rejects_nothing(app: App) -> None:
    assert app.get("u:1", returns=1, guard=GUARD).value == 1


def test_many_callers_cause_one_build(start: Start) -> None:
    apps = [start(), start(process=1)]
    calls = [app.rebuild_filter("ids", returns=[1]) for _ in range(20) for app in apps]
    assert sum(call.value for call in calls) == 1
    assert sum(len(app.loads) for app in apps) == 1


def test_a_build_runs_again_only_when_due(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("ids", returns=[1], every="1h").value is True
    assert app.rebuild_filter("ids", returns=[2], every="1h").value is False
    eventually("a rebuild", lambda: app.rebuild_filter("ids", returns=[2], every="100ms").value)
    assert app.rebuild_filter("ids", returns=[3]).value is False
    assert redis("CACHE.BF.CHECK", "ids", 1, 2) == [0, 1]


def test_a_build_runs_again_when_trust_has_ended(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("ids", returns=[1]).value is True
    redis("RENAME", "ids", "{ids}moved")
    redis("RENAME", "{ids}moved", "ids")
    assert [app.rebuild_filter("ids", returns=[1]).value for _ in range(2)] == [True, False]


def test_a_failed_scan_is_never_committed(app: App, redis: Standalone) -> None:
    call = app.rebuild_filter("ids")
    app.next_load().fail()
    assert call.error == "LoaderError"
    assert redis("CACHE.BF.CHECK", "ids", 1) == [1]
    eventually("the next build", lambda: app.rebuild_filter("ids", returns=[]).value)


@pytest.mark.only("standalone", "asyncio", "ioredis", "node-redis")
def test_the_timeout_ends_a_hung_scan(app: App) -> None:
    assert app.rebuild_filter("ids", timeout="300ms").error == "ShieldTimeoutError"
    # A grant that comes after the deadline is released behind. Left alone, it would last 10 s.
    eventually("the next build", lambda: app.rebuild_filter("ids", returns=[1]).value, patience=6)


def test_a_voided_build_is_an_error(app: App, redis: Standalone) -> None:
    call = app.rebuild_filter("ids")
    scan = app.next_load()
    redis("DEL", "ids")
    scan.finish([1])
    assert call.error == "ShieldError"


@pytest.mark.only("standalone")
def test_a_killed_builder_is_replaced_at_once(start: Start) -> None:
    doomed, survivor = start(process=1), start()
    doomed.rebuild_filter("ids")
    doomed.next_load()
    assert survivor.rebuild_filter("ids", returns=[1]).value is False
    doomed.worker.kill()
    eventually("a new build", lambda: survivor.rebuild_filter("ids", returns=[1]).value)
