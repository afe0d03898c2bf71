"""The guard, and building its filter."""

import pytest
from apps import App, Start
from servers import Cluster, Standalone, eventually

GUARD = {"filter": "ids"}

standalone = pytest.mark.only("standalone")


def test_one_filter_guards_keys_on_every_shard(app: App) -> None:
    assert app.rebuild_filter("ids", returns=list(range(1200)), error_rate=1e-6).value is True
    for at in range(1190, 1210):
        assert app.get(f"u:{at}", returns=at, guard=GUARD).value == (at if at < 1200 else None)
    found = app.get_many(["u:1", "u:5000", "u:2"], returns="", guard=GUARD).value
    assert found == {"u:1": "u:1", "u:5000": None, "u:2": "u:2"}
    assert app.get("other", returns=1, guard={**GUARD, "item": 5000}).value is None
    assert app.events["load"] == 12


@pytest.mark.only("standalone", "cluster")
def test_a_rejection_creates_no_key_beside_its_filter(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("{t}ids", returns=[]).value is True
    assert app.get("{t}u:1", returns=1, guard={"filter": "{t}ids"}).value is None
    assert redis("EXISTS", "{t}u:1") == 0


@pytest.mark.only("standalone", "cluster")
def test_a_new_id_passes_once_it_is_added_and_its_key_invalidated(app: App) -> None:
    assert app.rebuild_filter("ids", returns=[]).value is True
    assert app.get("u:1", returns=1, guard=GUARD).value is None
    assert app.call("add_to_filter", "ids", items=[1]).value is None
    assert app.invalidate("u:1").value is not None
    assert app.get("u:1", returns=1, guard=GUARD).value == 1


@pytest.mark.only("cluster")
@pytest.mark.own_servers
def test_an_add_finds_its_shard_on_a_new_client_and_after_a_slot_move(
    start: Start, redis: Cluster
) -> None:
    app = start(client={"lazy": True})
    assert app.call("add_to_filter", "ids", items=[1]).value is None
    redis.move("ids")
    assert app.call("add_to_filter", "ids", items=[2]).value is None
    assert redis("CACHE.BF.MEXISTS", "ids", 1, 2) == [1, 1]


@standalone
def test_a_missing_filter_rejects_nothing(app: App) -> None:
    assert app.get("u:1", returns=1, guard=GUARD).value == 1


@standalone
def test_many_callers_cause_one_build(start: Start) -> None:
    apps = [start(), start(process=1)]
    calls = [app.rebuild_filter("ids", returns=[1]) for _ in range(20) for app in apps]
    assert sum(call.value for call in calls) == 1
    assert sum(len(app.loads) for app in apps) == 1


@standalone
def test_a_build_runs_again_only_when_due(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("ids", returns=[1], every="1h").value is True
    assert app.rebuild_filter("ids", returns=[2], every="1h").value is False
    eventually("a rebuild", lambda: app.rebuild_filter("ids", returns=[2], every="100ms").value)
    assert app.rebuild_filter("ids", returns=[3]).value is False
    assert redis("CACHE.BF.CHECK", "ids", 1, 2) == [0, 1]
    assert redis.owner("ids")("KEYS", "*") == ["ids"]


@standalone
def test_a_build_runs_again_when_trust_has_ended(app: App, redis: Standalone) -> None:
    assert app.rebuild_filter("ids", returns=[1]).value is True
    redis("RENAME", "ids", "{ids}moved")
    redis("RENAME", "{ids}moved", "ids")
    assert [app.rebuild_filter("ids", returns=[1]).value for _ in range(2)] == [True, False]


@pytest.mark.only("standalone", "cluster")
def test_a_failed_scan_is_never_committed(app: App, redis: Standalone) -> None:
    call = app.rebuild_filter("ids")
    app.next_load().fail()
    assert call.error == "LoaderError"
    assert redis("CACHE.BF.CHECK", "ids", 1) == [1]
    eventually("the next build", lambda: app.rebuild_filter("ids", returns=[]).value)


@pytest.mark.only("standalone", "asyncio", "ioredis", "node-redis", "go")
def test_the_timeout_ends_a_hung_scan(app: App) -> None:
    assert app.rebuild_filter("ids", timeout="300ms").error == "ShieldTimeoutError"
    eventually("the next build", lambda: app.rebuild_filter("ids", returns=[1]).value)


@standalone
def test_a_voided_build_is_an_error(app: App, redis: Standalone) -> None:
    call = app.rebuild_filter("ids")
    scan = app.next_load()
    redis("DEL", "ids")
    scan.finish([1])
    assert call.error == "ShieldError"


def await_filter(redis: Standalone, verdicts: list[int]) -> None:
    eventually("a build", lambda: redis("CACHE.BF.CHECK", "ids", 1, 2) == verdicts)


@pytest.mark.only("standalone", "cluster")
def test_a_kept_filter_outlives_its_builder(start: Start, redis: Standalone) -> None:
    doomed, survivor = start(process=1), start()
    assert doomed.keep_filter("ids").value is None
    doomed.next_load()
    assert survivor.keep_filter("ids", returns=[1], check="50ms").value is None
    eventually("the survivor checks twice", lambda: redis.calls("CACHE.BF.BEGIN") >= 3)
    assert survivor.loads == []
    doomed.worker.kill()
    await_filter(redis, [1, 0])
    survivor.next_load()
    assert len(survivor.loads) == 1


@standalone
def test_a_kept_filter_is_built_again_after_a_failure_or_a_loss(
    start: Start, redis: Standalone
) -> None:
    app = start(around_background="carry")
    assert app.keep_filter("ids", check="50ms").value is None
    app.next_load().fail()
    eventually("the failure is logged", lambda: any("LoaderError" in line for line in app.logs))
    app.next_load().finish([1])
    await_filter(redis, [1, 0])
    redis("DEL", "ids")
    app.next_load().finish([2])
    await_filter(redis, [0, 1])
    app.await_event("unwrapped", 3)


@standalone
def test_a_kept_filter_is_built_again_when_due_until_close(start: Start, redis: Standalone) -> None:
    closing, other = start(), start()
    assert closing.keep_filter("ids", returns=[1], every="100ms", check="50ms").value is None
    eventually("a second build", lambda: len(closing.loads) >= 2)
    closing.close()
    builds = len(closing.loads)
    assert other.keep_filter("ids", returns=[2], every="100ms", check="50ms").value is None
    eventually("three builds by the other", lambda: len(other.loads) >= 3)
    assert (len(closing.loads), redis("CACHE.BF.CHECK", "ids", 1, 2)) == (builds, [0, 1])


@standalone
def test_keep_filter_names_a_bad_option_at_once(app: App) -> None:
    for bad in ({"capacity": 0}, {"every": "soon"}, {"check": "-1s"}):
        call = app.keep_filter("ids", returns=[1], **bad)
        assert (call.error, call.names(*bad)) == ("BadInput", True), call.answer
    assert app.loads == []
