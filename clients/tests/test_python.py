"""What only the Python package has, or what a worker's JSON can't carry."""

import asyncio
import gc
import inspect
import multiprocessing
import os
import threading
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from redis import Connection, ConnectionPool, Redis
from redis.asyncio import Redis as AsyncRedis
from servers import HOST, PATIENCE, PATIENT, Standalone, eventually

from cacheshield import BYTES, AsyncShield, Event, Guard, Shield, UnavailableError

pytestmark = pytest.mark.only("standalone")


@pytest.fixture
def shield(redis: Standalone) -> Iterator[Shield]:
    with Shield(Redis(HOST, redis.port, decode_responses=True), ttl=60, **PATIENT) as shield:
        yield shield


def test_the_decorator_names_keys_from_arguments(shield: Shield, redis: Standalone) -> None:
    calls = []

    class Shop:
        name = "north"

        @shield.cached("{self.name}:{item}:{currency}")
        def price(self, item: str, currency: str = "EUR") -> int:
            """What it costs."""
            calls.append((item, currency))
            return len(calls)

    price = Shop().price
    assert [price("tea"), price(item="tea", currency="EUR"), price("tea", "USD")] == [1, 1, 2]
    assert redis("CACHE.GET", "north:tea:USD")[1] == "2"
    assert price.__doc__ == "What it costs."
    assert list(inspect.signature(price).parameters) == ["item", "currency"]
    assert price.key("tea") == Shop.price.key(Shop(), "tea") == "north:tea:EUR"
    assert [price.invalidate("tea"), price("tea"), price("tea", "USD")] == [True, 3, 2]
    assert [price.refresh("tea"), price("tea")] == [True, 4]


@pytest.mark.parametrize(
    ("template", "options", "cause"),
    [
        ("p:{pk}", {}, "pk"),
        ("p:{id}", {"guard": Guard("ids", "{pk}")}, "pk"),
        ("p:{id}", {"ttl": None}, "ttl"),
        ("p:{id}", {"stale": "1 30s"}, "stale"),
        ("p:{id}", {"missing": KeyError("an instance")}, "missing"),
        ("p:{id}", {"codec": object}, "codec"),
        ("p:{id}", {"limit": ["db"]}, "limit"),
        ("p:{id}", {"store_if": True}, "store_if"),
        ("p:{id}", {"fresh": "no"}, "fresh"),
    ],
    ids=str,
)
def test_the_decorator_refuses_a_mistake_at_once(
    shield: Shield, template: str, options: dict, cause: str
) -> None:
    with pytest.raises((TypeError, ValueError), match=cause):
        shield.cached(template, **options)(lambda id: 1)


def test_a_guards_item_is_a_template_and_ids_come_from_a_queryset(shield: Shield) -> None:
    real, made_up = uuid.UUID(int=1), uuid.UUID(int=2)

    class QuerySet:
        def __iter__(self) -> Iterator[uuid.UUID]:
            yield real

        def __aiter__(self) -> None:
            raise RuntimeError("no running event loop")

    assert shield.rebuild_filter("ids", QuerySet, capacity=100)
    product = shield.cached("p:{pk}", guard=Guard("ids", "{pk}"))(lambda pk: str(pk))
    assert [product(real), product(made_up)] == [str(real), None]


def make_stale(shield: Shield, *keys: str) -> None:
    for key in keys:
        shield.set(key, "old")
    shield.invalidate_many(keys, stale=60)


def test_a_reload_sees_its_callers_variables(shield: Shield) -> None:
    keys, query = ["page:1", "page:2", "page:3"], {"page": 1}
    make_stale(shield, *keys)
    for key in keys:
        shield.get_or_load(key, lambda: query["page"], stale=60)
        query["page"] += 1
    assert [shield.get(key, fresh=True) for key in keys] == [1, 2, 3]


def test_a_reload_runs_in_its_callers_thread(shield: Shield) -> None:
    tenant = threading.local()
    tenant.name = "acme"
    make_stale(shield, "k")
    assert shield.get_or_load("k", lambda: getattr(tenant, "name", "default")) == "acme"


def test_around_background_carries_what_a_thread_holds(redis: Standalone) -> None:
    tenant, steps = threading.local(), []

    @contextmanager
    def acting_for(name: str) -> Iterator[None]:
        tenant.name = name
        yield
        steps.append(threading.current_thread() is threading.main_thread())

    client = Redis(HOST, redis.port)
    with Shield(
        client, ttl=60, **PATIENT, around_background=lambda: acting_for(tenant.name)
    ) as shield:
        tenant.name = "acme"
        make_stale(shield, "k")
        assert shield.get_or_load("k", lambda: tenant.name, background=True) == "old"
    assert (shield.get("k"), steps) == ("acme", [False])


def test_the_async_decorator_and_an_async_scan(redis: Standalone) -> None:
    async def scan() -> AsyncIterator[int]:
        for item in range(1200):
            yield item

    async def main() -> None:
        async with (
            AsyncRedis(host=HOST, port=redis.port) as client,
            AsyncShield(client, **PATIENT) as shield,
        ):

            @shield.cached(lambda n: f"square:{n}", ttl=timedelta(minutes=1))
            async def square(n: int) -> int:
                return n * n

            assert inspect.iscoroutinefunction(square)
            assert await asyncio.gather(square(3), square(3)) == [9, 9]
            assert (square.key(4), await square.invalidate(4)) == ("square:4", False)
            assert await shield.rebuild_filter("ids", scan, capacity=2000)

    asyncio.run(main())
    assert (redis("CACHE.GET", "square:3")[1], redis.stat("grants")) == ("9", 1)
    assert redis("CACHE.BF.CHECK", "ids", 0, 700, 1199) == [1, 1, 1]


def test_bytes_pass_through_a_client_that_decodes(shield: Shield) -> None:
    for _ in range(2):
        assert shield.get_or_load("k", lambda: b"\xff\0", codec=BYTES) == b"\xff\0"


def test_mixing_threads_and_asyncio_is_a_clear_error(shield: Shield) -> None:
    with pytest.raises(TypeError, match="use AsyncShield"):
        Shield(AsyncRedis())
    with pytest.raises(TypeError, match="use Shield"):
        AsyncShield(Redis())
    with pytest.raises(TypeError, match="needs AsyncShield"):
        shield.get_or_load("k", lambda: asyncio.sleep(0))
    with pytest.raises(TypeError, match="needs AsyncShield"):
        shield.cached("k")(asyncio.sleep)


def test_a_loaders_stop_iteration_reaches_the_caller_unchanged(shield: Shield) -> None:
    with pytest.raises(StopIteration):
        shield.get_or_load("k", lambda: next(iter([])))


def test_a_failing_hook_fails_no_call(redis: Standalone, caplog: pytest.LogCaptureFixture) -> None:
    def hook(event: Event) -> None:
        raise RuntimeError(event.name)

    with Shield(Redis(HOST, redis.port), on_event=hook) as shield:
        assert shield.get_or_load("k", lambda: 1, ttl=60) == 1
    assert "on_event hook raised" in caplog.text


def test_a_forked_child_waits_on_an_inbox_of_its_own(shield: Shield, redis: Standalone) -> None:
    def get() -> None:
        assert shield.get_or_load("k", lambda: 2) == 1

    token = redis.hold("k")
    with ThreadPoolExecutor() as pool:
        parent = pool.submit(get)
        redis.await_waiters(1)
        child = multiprocessing.get_context("fork").Process(target=get)
        child.start()
        redis.await_waiters(2)
        redis("CACHE.SETJ", "k", 1, 60, "TOKEN", token)
        parent.result()
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_a_child_forked_by_a_loader_is_not_inside_it(shield: Shield, redis: Standalone) -> None:
    def get() -> None:
        assert shield.get_or_load("k", lambda: 2) == 1

    def load() -> int:
        child.start()
        redis.await_waiters(1)
        return 1

    child = multiprocessing.get_context("fork").Process(target=get)
    assert shield.get_or_load("k", load) == 1
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_a_failed_invalidation_is_retried_from_a_later_event_loop(redis: Standalone) -> None:
    shield = AsyncShield(AsyncRedis(host=HOST, port=redis.port), **PATIENT)
    redis("SET", "k", 1)
    refusing = redis.owner("k").configured("min-replicas-to-write", 1)
    with refusing, pytest.raises(UnavailableError, match="retried"):
        asyncio.run(shield.invalidate("k"))

    async def serve_another_key() -> None:
        await shield.get("other")
        await asyncio.to_thread(eventually, "it lands", lambda: not redis("EXISTS", "k"))

    asyncio.run(serve_another_key())


def test_a_hung_direct_load_holds_its_key_only_until_its_deadline(redis: Standalone) -> None:
    hasty = {"redis_timeout": 0.1, "breaker_failures": 1, "breaker_cooldown": "1h"}
    shield = Shield(Redis(HOST, redis.port), ttl=60, **hasty)
    began, end = threading.Event(), threading.Event()
    with redis.owner("k").frozen(), shield, ThreadPoolExecutor() as pool:
        assert shield.get_or_load("opens the breaker", lambda: 1) == 1
        pool.submit(shield.get_or_load, "k", lambda: began.set() or end.wait(), timeout=1)
        try:
            assert began.wait(PATIENCE)
            assert shield.get_or_load("k", lambda: 2) == 2
        finally:
            end.set()


def test_a_miss_starts_no_thread(shield: Shield) -> None:
    assert shield.get_or_load("opens the connections", lambda: 1) == 1
    before = set(threading.enumerate())
    started = shield.get_or_load("k", lambda: len(set(threading.enumerate()) - before))
    assert started == 0


def test_the_inbox_is_read_while_a_loader_runs(shield: Shield, redis: Standalone) -> None:
    def load() -> bool:
        reads = redis.calls("CACHE.INBOX")
        eventually("a lease's worth of reads", lambda: redis.calls("CACHE.INBOX") >= reads + 4)
        return redis("CACHE.GETLOCK", "k")[0] == "wait"

    assert shield.get_or_load("k", load, lease="3s") is True


def test_a_dropped_shield_closes_its_inbox(redis: Standalone) -> None:
    assert Shield(Redis(HOST, redis.port), ttl=60).get_or_load("k", lambda: 1) == 1
    eventually("it closes", lambda: gc.collect() >= 0 and not redis.stat("inboxes"))


def test_a_forked_child_keeps_a_kept_filter(shield: Shield, redis: Standalone) -> None:
    def serve() -> None:
        assert shield.get_or_load("k", lambda: 1) == 1
        eventually("its build", lambda: redis("CACHE.BF.CHECK", "ids", parent) == [0])

    parent = os.getpid()
    shield.keep_filter("ids", lambda: [os.getpid()], capacity=9, error_rate=1e-6, check="20ms")
    eventually("a build", lambda: redis("CACHE.BF.CHECK", "ids", parent, 0) == [1, 0])
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    shield.close()
    while child.is_alive():
        redis("DEL", "ids")
        child.join(0.5)
    assert child.exitcode == 0


def test_a_later_event_loop_waits_and_keeps_filters_while_the_first_is_stopped(
    redis: Standalone,
) -> None:
    shield = AsyncShield(AsyncRedis(host=HOST, port=redis.port), ttl=60, **PATIENT)

    async def wait_and_build(key: str) -> object:
        redis("DEL", "ids")
        token = redis.hold(key)
        call = asyncio.create_task(shield.get_or_load(key, str))
        await asyncio.to_thread(redis.await_waiters, 1)
        redis("CACHE.SETJ", key, 1, 60, "TOKEN", token)
        await asyncio.to_thread(
            eventually, "a build", lambda: redis("CACHE.BF.CHECK", "ids", 2) == [0]
        )
        return await call

    with asyncio.Runner() as first:
        first.run(shield.keep_filter("ids", lambda: [1], capacity=9, check="20ms"))
        assert [first.run(wait_and_build("a")), asyncio.run(wait_and_build("b"))] == [1, 1]


def test_a_batch_gives_up_a_lease_that_its_own_loader_waits_for(
    shield: Shield, redis: Standalone
) -> None:
    def load(keys: list[str]) -> dict[str, str]:
        redis("CACHE.RELEASE", "b", token)
        return {key: shield.get_or_load("b", lambda: "inner") for key in keys}

    token = redis.hold("b")
    assert shield.get_many(["a", "b"], load, timeout="20s") == {"a": "inner", "b": "inner"}
    assert (redis.stat("leases"), redis.stat("waiters")) == (0, 0)


def test_a_build_that_is_granted_after_close_scans_nothing(
    shield: Shield, redis: Standalone
) -> None:
    scans, server = [], redis.owner("ids")
    with server.writes_paused():
        shield.keep_filter("ids", lambda: scans.append(1) or [1], capacity=9)
        eventually("it asks", lambda: "cache.bf.begin" in str(server.client.client_list()).lower())
        shield.close()
    eventually("the build is aborted", lambda: redis.calls("CACHE.BF.ABORT"))
    assert scans == []


def test_a_closed_shield_opens_a_new_inbox_before_the_old_ones_thread_wakes(
    redis: Standalone,
) -> None:
    """A thread misses the end of its socket if another socket takes the descriptor first."""
    woken = threading.Event()

    class Sleepy(Connection):
        def can_read(self, timeout: float = 0) -> bool:
            try:
                return super().can_read(timeout)
            except Exception:
                woken.wait()
                raise

    pool = ConnectionPool(Sleepy, host=HOST, port=redis.port)
    token = redis.hold("k")
    with (
        Shield(Redis(connection_pool=pool), ttl=60, **PATIENT) as shield,
        ThreadPoolExecutor() as threads,
    ):
        try:
            assert shield.get_or_load("opens the inbox", lambda: 0) == 0
            redis.owner("k").inbox()
            shield.close()
            waiter = threads.submit(shield.get_or_load, "k", lambda: 2)
            eventually("it waits on an inbox", lambda: redis.stat("waiters"), patience=10)
        finally:
            woken.set()
            redis("CACHE.SETJ", "k", 1, 60, "TOKEN", token)
        assert waiter.result() == 1
