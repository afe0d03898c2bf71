"""Django's cache backend: values, transactions, settings and the bridge."""

# ruff: noqa: ANN001, ANN202

import asyncio
import json
import threading
from contextlib import suppress
from functools import partial

import pytest
import redis as redis_py
from django.core import checks
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import connections, transaction
from django.http import Http404
from django.test import override_settings
from django.utils import timezone, translation
from django_site import DJANGOS, Brand, Label, Product, cache, entry, together
from servers import HOST, PATIENT, SERVICE, eventually

from cacheshield import OriginFailedError, ShieldTimeoutError, UnavailableError
from cacheshield.django import FakeShieldCache, ShieldCache, invalidate_on_change

__all__ = ["cache"]
alone = pytest.mark.only("standalone")
VALUES = [None, 0, -7, 2**70, True, 1.5, "", "42", b"", {"a": [1]}]


def fail(error):
    def loader():
        raise error

    return loader


def ms_left(redis, key):
    return redis("CACHE.GET", f":1:{key}")[3]


@alone
@pytest.mark.parametrize("alias", ["default", "bridge", "local"])
def test_values_come_back_whoever_stored_them(cache, alias):
    ours, old = caches[alias], caches["old"]
    for at, value in enumerate(VALUES):
        old.set(f"old{at}", value)
        ours.set(f"set{at}", value)
        got = [ours.get_or_set(f"load{at}", value), old.get(f"set{at}", "absent")]
        for key in (f"old{at}", f"set{at}", f"load{at}"):
            got += [ours.get(key, "absent"), ours.get_or_set(key, fail(AssertionError))]
        assert [(each, type(each)) for each in got] == [(value, type(value))] * 8
    assert ours.get_many(["set0", "nothing", "load1"]) == {"set0": None, "load1": 0}
    ours.delete_many(["set0", "load1"])
    assert ours.get_many(["set0", "load1"]) == {}


@alone
@pytest.mark.parametrize("fake", [False, True])
@pytest.mark.parametrize("store", ["set", "add", "get_or_set"])
def test_add_incr_touch_and_delete_work_on_whatever_stored_the_value(cache, store, fake):
    if fake:
        cache = FakeShieldCache("", {})
        cache.clear()
    with pytest.raises(ValueError, match="not found"):
        cache.incr("k")
    assert (cache.touch("k"), cache.delete("k")) == (False, False)
    getattr(cache, store)("k", 1, 60)
    assert (cache.add("k", 9), cache.incr("k", 4), cache.decr("k")) == (False, 5, 4)
    assert (cache.touch("k", None), cache.get("k"), cache.incr_version("k")) == (True, 4, 2)
    assert (cache.delete("k", version=2), cache.has_key("k", version=2)) == (True, False)
    getattr(cache, store)("k", 1, 0)
    assert "k" not in cache


@alone
def test_add_and_incr_are_atomic(cache):
    assert sum(together(lambda n: cache.add("lock", n), range(8))) == 1
    cache.get_or_set("n", 0)

    async def count():
        return await asyncio.gather(*(cache.aincr("n") for _ in range(8)))

    assert sorted(asyncio.run(count())) == list(range(1, 9))
    assert sorted(together(lambda _: cache.incr("n"), range(8))) == list(range(9, 17))


@alone
def test_nothing_outlives_its_timeout(cache, redis):
    cache.set("set", 1, 1000)
    cache.add("add", 1, 1000)
    cache.get_or_set("touch", 1, 5)
    cache.touch("touch", 1000)
    cache.get_or_set("exact", 1, 1000, jitter=0)
    assert all(970_000 < ms_left(redis, k) <= 1_000_000 for k in ("set", "add", "touch", "exact"))
    for options, least in (
        ({}, 870_000),
        ({"jitter": "50%"}, 470_000),
        ({"jitter": "5m"}, 670_000),
    ):
        for n in range(30):
            cache.get_or_set(f"{least}.{n}", 1, 1000, **options)
        left = [ms_left(redis, f"{least}.{n}") for n in range(30)]
        assert least < min(left) < max(left) - 30_000 < max(left) <= 1_000_000
    assert cache.get_or_set("absent", fail(KeyError), 5, missing=KeyError) is None
    assert 0 < ms_left(redis, "absent") <= 5000
    cache.get_or_set("forever", 1, None)
    assert ms_left(redis, "forever") == -1


@alone
def test_only_an_origins_error_reaches_other_callers(cache):
    for error in (Http404, PermissionDenied):
        with pytest.raises(error):
            cache.get_or_set(error.__name__, fail(error))
        assert cache.get_or_set(error.__name__, 1) == 1
    with pytest.raises(OSError):
        cache.get_or_set("k", fail(OSError), backoff="1m")
    with pytest.raises(OriginFailedError):
        cache.get_or_set("k", 1)


@alone
def test_a_waiter_gives_up_at_its_deadline(cache, redis):
    redis.hold(":1:k")
    with pytest.raises(ShieldTimeoutError):
        cache.get_or_set("k", 1, deadline="20ms")


@alone
def test_async_calls(cache):
    loads = []

    async def load():
        loads.append(await Product.objects.filter(pk=-1).acount())
        return await cache.aget_or_set("inner", lambda: 5)

    async def scenario():
        got = await asyncio.gather(*(cache.aget_or_set("k", load, tags=["t"]) for _ in range(5)))
        await cache.ainvalidate_tags(["t"])
        await cache.aset_many({"a": 1, "b": 2})
        await cache.adelete_many(["b"])
        await cache.ainvalidate("inner")
        return got, await cache.aget_many(["k", "a", "b", "inner"])

    assert (asyncio.run(scenario()), loads) == (([5] * 5, {"a": 1}), [0])


@alone
def test_a_background_load_keeps_the_locale_and_returns_its_connection(cache):
    used = []

    def load():
        Product.objects.exists()
        used.append(connections["default"])
        return translation.get_language(), timezone.get_current_timezone_name()

    cache.get_or_set("k", "old", stale="1m")
    cache.invalidate("k", stale="1m")
    assert cache.get("k") is None
    with translation.override("de"), timezone.override("Asia/Tokyo"):
        assert cache.get_or_set("k", load, background=True) == "old"
    assert eventually("it reloads", lambda: cache.get("k")) == ("de", "Asia/Tokyo")
    assert used[0].connection is None


@alone
def test_background_loads_side_by_side_keep_their_languages_and_close_when_they_fail(cache):
    languages, seen = ["de", "fr"], {}
    side_by_side = threading.Barrier(2, timeout=30)

    def load(key):
        Product.objects.exists()
        side_by_side.wait()
        seen[key] = translation.get_language(), connections["default"]
        raise OSError

    for key in languages:
        cache.get_or_set(key, "old", stale="1m")
        cache.invalidate(key, stale="1m")
        with translation.override(key):
            assert cache.get_or_set(key, partial(load, key), background=True) == "old"
    eventually("both load", lambda: len(seen) == 2)
    assert [seen[key][0] for key in languages] == languages
    eventually("both close", lambda: all(each.connection is None for _, each in seen.values()))


@alone
def test_a_rolled_back_row_is_never_cached(cache):
    with suppress(KeyError), transaction.atomic():
        assert cache.get_or_set("constant", lambda: 1) == 1
        row = Product.objects.create(price=7)
        assert cache.get_or_set("read", lambda: Product.objects.get(pk=row.pk).price) == 7
        assert cache.get_or_set("held", lambda: row.price) == 7
        raise KeyError
    assert cache.get_many(["constant", "read", "held"]) == {"constant": 1}
    with transaction.atomic():
        cache.get_or_set("later", lambda: 2)
    assert cache.get("later") == 2


@alone
def test_a_lazy_queryset_is_a_query_too(cache):
    rows = Product.objects.filter(pk=Product.objects.create().pk)
    with transaction.atomic():
        rows.update(price=7)
        assert [row.price for row in cache.get_or_set("k", rows.all)] == [7]
        transaction.set_rollback(True)
    assert "k" not in cache


@alone
def test_a_counter_starts_inside_a_transaction_that_has_written(cache):
    with transaction.atomic():
        Product.objects.create()
        assert (cache.get_or_set("n", 0), cache.incr("n")) == (0, 1)


@alone
def test_racing_callers_agree_on_one_value_under_the_bridge(cache):
    def load():
        caches["old"].add("k", "first")
        return "second"

    assert caches["bridge"].get_or_set("k", load) == "first"


@alone
def test_an_invalidated_value_is_absent_to_touch_and_add(cache):
    for call in (cache.touch, cache.has_key, lambda key: not cache.add(key, 1)):
        cache.get_or_set("k", 1, tags=["t"])
        cache.invalidate_tags(["t"])
        assert not call("k")


@alone
@pytest.mark.parametrize("alias", ["default", "local", "bridge", "fake"])
@pytest.mark.parametrize("tags", [["t"], lambda value, key: ["t"]])
def test_a_value_inherits_tags_even_through_a_hit(cache, alias, tags):
    cache = FakeShieldCache("", {"KEY_PREFIX": "p"}) if alias == "fake" else caches[alias]

    def middle():
        return cache.get_or_set("middle", lambda: cache.get_or_set("inner", None, tags=tags))

    assert middle() is None
    assert cache.get_or_set("outer", lambda: [middle()], tags=["own"]) == [None]
    if alias != "bridge":
        assert (cache.get("outer"), cache.get_many(["middle"])) == ([None], {"middle": None})
    cache.invalidate_tags(["t"])
    assert cache.get_many(["outer", "middle", "inner"]) == {}


@pytest.mark.parametrize("tag", ["tenant", "own"])
@pytest.mark.parametrize("own", [["own"], lambda value: ["own"]], ids=["list", "function"])
def test_a_calls_tags_add_to_those_in_the_settings(own, tag):
    cache = FakeShieldCache("", {"KEY_PREFIX": "p", "SHIELD": {"tags": ["tenant"]}})
    assert cache.get_or_set("k", 5, tags=own) == cache.get("k") == 5
    cache.invalidate_tags([tag])
    assert cache.get("k") is None


@alone
def test_a_value_that_inherits_too_many_tags_is_not_stored(cache):
    def load():
        return [cache.get_or_set(k, k, tags=[f"{k}{n}" for n in range(600)]) for k in "ab"]

    assert (cache.get_or_set("k", load), cache.get("k")) == (["a", "b"], None)


@alone
def test_invalidation_waits_for_the_commit(cache):
    cache.get_or_set("a", 1)
    cache.get_or_set("b", None, tags=lambda value, key: [f"{value}{key}"])
    for rollback, left in ((True, {"a": 1, "b": None}), (False, {})):
        with transaction.atomic():
            cache.invalidate("a")
            cache.invalidate_tags(["None:1:b"])
            assert len(cache.get_many(["a", "b"])) == 2
            transaction.set_rollback(rollback)
        assert cache.get_many(["a", "b"]) == left
    with pytest.raises(TypeError, match="list of strings"):
        cache.invalidate_tags("tag")


@alone
def test_a_models_changes_invalidate_its_old_and_new_tags(cache):
    row, label = Product.objects.create(), Label.objects.create()
    tags = {"row": f"product:{row.pk}", "1": "category:1", "2": "category:2"}
    invalidate_on_change(Product, ["product:{pk}", "category:{category}", "brand:{brand_id}"])

    def dropped_by(change):
        for key, tag in tags.items():
            cache.get_or_set(key, 1, tags=[tag])
        change()
        return tags.keys() - cache.get_many(tags).keys()

    assert dropped_by(row.save) == {"row", "1"}
    row.category = 2
    assert dropped_by(row.save) == {"row", "1", "2"}
    assert dropped_by(lambda: row.labels.add(label)) == {"row", "2"}
    assert dropped_by(label.product_set.clear) == {"row", "2"}
    row.labels.add(label)
    assert dropped_by(label.delete) == {"row", "2"}
    row.brand = Brand.objects.create()
    row.save()
    tags |= {"brand": f"brand:{row.brand_id}", "none": "brand:None"}
    assert dropped_by(row.brand.delete) == {"row", "2", "brand", "none"}
    brand = Brand.objects.create()
    assert dropped_by(lambda: brand.product_set.add(row, bulk=False)) == {"row", "2", "none"}
    assert dropped_by(lambda: brand.product_set.clear(bulk=False)) == {"row", "2", "none"}
    row.brand_id = int(tags["brand"].removeprefix("brand:"))
    row.category = 3
    assert dropped_by(row.delete) == {"row", "2", "brand", "none"}
    with pytest.raises(TypeError, match="model's class"):
        invalidate_on_change("shop.Product", [])
    with pytest.raises(ValueError, match="colour"):
        invalidate_on_change(Product, ["product:{colour}"])


@alone
@pytest.mark.own_servers
def test_an_outage_retries_invalidations_and_never_a_delete(cache, redis, caplog):
    cache.add("lock", 1)
    cache.get_or_set("price", 1)
    with redis.servers[0].down():
        with pytest.raises(UnavailableError):
            cache.delete("lock")
        cache.invalidate("price")
        assert cache.get_or_set("price", 2) == 2
    assert "failed after its commit" in caplog.text
    eventually("the retry lands", lambda: not redis("EXISTS", ":1:price"))
    assert redis("EXISTS", ":1:lock")


@alone
@pytest.mark.own_servers
def test_a_callers_own_result_is_not_shared_in_an_outage(cache, redis):
    redis.servers[0].stop()
    gate = threading.Barrier(6)

    def call(n):
        gate.wait()
        return cache.get_or_set("k", lambda: threading.Event().wait(0.02) or n, store_if=callable)

    assert together(call, range(6)) == list(range(6))


@alone
def test_the_local_tier_follows_this_process_at_once(cache, redis):
    events = []
    settings = {"local_size": 10, "on_event": events.append, **PATIENT}
    local = ShieldCache(f"redis://{HOST}:{redis.port}", {"SHIELD": settings})

    def is_copied():
        return local.get_or_set("k", 1) == 1 and events[-1].name == "local_hit"

    for change, value in ((lambda: local.incr("k"), 2), (local.clear, 9)):
        local.delete("k")
        local.get_or_set("k", 1)
        eventually("it is copied", is_copied)
        change()
        assert local.get_or_set("k", 9) == value
    local.shield.close()


@alone
def test_the_rollout_and_the_way_back(cache, redis):
    old, bridge = caches["old"], caches["bridge"]

    def load():
        assert old.get("k") is None
        return "loaded"

    assert bridge.get_or_set("k", load, stale="1m", beta=1) == old.get("k") == "loaded"
    bridge.invalidate("k", stale="1m", hold="1m")
    assert bridge.get_or_set("tagged", 1, tags=["t"]) == 1
    assert bridge.get_or_set("absent", fail(KeyError), missing=KeyError) is None
    with pytest.raises(OSError):
        bridge.get_or_set("failed", fail(OSError))
    bridge.invalidate_tags(["t"], hold="1m")
    assert redis.servers[0].client.keys() == []

    cache.set("session", "kept")
    assert (cache.add("n", 1), cache.incr("n")) == (True, 2)
    cache.touch("session", 500)
    cache.get_or_set("entry", "new", tags=["u"])
    assert bridge.get("entry") == bridge.get_or_set("entry", "other") == "new"

    for key in redis.servers[0].client.scan_iter(_type="cshield-e"):
        redis("DEL", key)
    assert [old.get(key) for key in ("session", "n", "entry")] == ["kept", 2, None]


@pytest.mark.only("sentinel", "cluster")
def test_a_client_of_ones_own(redis, kind):
    def client():
        if kind == "cluster":
            return redis_py.RedisCluster(HOST, redis.port)
        return redis_py.Sentinel([(HOST, redis.port)]).master_for(SERVICE)

    ours = ShieldCache("", {"SHIELD": {"client": client, **PATIENT}, "KEY_PREFIX": "site"})
    ours.set_many(dict.fromkeys("abcd", 1))
    assert (ours.get_or_set("k", 2, tags=["t"]), ours.incr("a")) == (2, 2)
    ours.invalidate_tags(["t"])
    assert ours.get_many("abk") == {"a": 2, "b": 1}
    ours.clear()
    assert ours.get_many("abcd") == {}
    ours.shield.close()


@alone
def test_djangos_options(redis):
    class Json:
        dumps, loads = staticmethod(json.dumps), staticmethod(json.loads)

    options = {"db": 3, "serializer": Json, "pool_class": "redis.BlockingConnectionPool"}
    both = {"default": entry(redis), "old": entry(redis, DJANGOS)}
    with override_settings(CACHES={name: e | {"OPTIONS": options} for name, e in both.items()}):
        caches["old"].set("a", {"x": 1})
        caches["default"].set("b", [2])
        assert (caches["default"].get("a"), caches["old"].get("b")) == ({"x": 1}, [2])
        caches["default"].shield.close()


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"SHIELD": {"local_sise": 1}}, "local_sise"),
        ({"SHIELD": {"deadline": "soon"}}, "deadline"),
        ({"SHIELD": {"bridge": "no"}}, "bridge"),
        ({"SHIELD": {"ttl": 5}}, "ttl"),
        ({"SHIELD": {"jitter": "lots"}}, "jitter"),
        ({"OPTIONS": {"bridge": True}}, "bridge"),
        ({"OPTIONS": {"CLIENT_CLASS": "x"}}, "CLIENT_CLASS"),
        ({"OPTIONS": {"SHIELD": {}}}, "beside 'OPTIONS', not inside"),
        ({"SHEILD": {}}, "SHEILD"),
        ({"TIMEOUT": "5m"}, "TIMEOUT"),
        ({"LOCATION": "127.0.0.1:1"}, "LOCATION"),
    ],
)
def test_a_wrong_setting_is_named(params, named):
    with pytest.raises(ImproperlyConfigured, match=named):
        ShieldCache(params.get("LOCATION", "redis://127.0.0.1:1"), params)


def problems():
    return [message.id for message in checks.run_checks(tags=[checks.Tags.caches])]


@alone
@pytest.mark.own_servers(module=False)
def test_the_check_finds_a_missing_module(redis):
    with override_settings(CACHES={"default": entry(redis)}):
        assert problems() == ["cacheshield.E001"]
        redis.servers[0].stop()
        assert problems() == ["cacheshield.W001"]


@alone
def test_the_check_finds_misplaced_middleware(cache):
    assert problems() == []
    names = ["cacheshield.django.CacheMiddleware", "django.middleware.locale.LocaleMiddleware"]
    with override_settings(MIDDLEWARE=["shop.tenant", *names]):
        assert problems() == ["cacheshield.E002", "cacheshield.E003"]
