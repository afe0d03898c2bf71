"""What only the Python package has, or what a worker's JSON can't carry."""

import asyncio
import multiprocessing
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from redis import BlockingConnectionPool, Redis
from redis.asyncio import Redis as AsyncRedis
from redis.backoff import ConstantBackoff
from redis.retry import Retry
from servers import HOST, PATIENCE, Standalone

from cacheshield import BYTES, AsyncShield, Event, Shield

pytestmark = pytest.mark.only("standalone")


@pytest.fixture
def shield(redis: Standalone) -> Shield:
    return Shield(Redis(HOST, redis.port, decode_responses=True), ttl=60)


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


def test_the_decorator_refuses_an_argument_whose_text_is_its_address(shield: Shield) -> None:
    with pytest.raises(TypeError, match="name one of its fields"):
        shield.cached("permissions:{user}")(lambda user: 1)(object())


LOOPS = {
    "a script": "for key in 'ab': get(key, lambda: go.wait() and key)",
    "a comprehension": "[get(key, lambda: go.wait() and key) for key in 'ab']",
    "a function": """
def page():
    for key in 'ab':
        def load():
            go.wait()
            return key
        get(key, load)
page()
""",
    # These two loaders must still see what the functions that they call assign.
    "a global": """
def find(key):
    global found
    found = key
for key in 'ab':
    found = None
    get(key, lambda key=key: find(key) or found)
    shield.close()
""",
    "a nonlocal": """
def read(key):
    found = None
    def find():
        nonlocal found
        found = key
    get(key, lambda: find() or found)
for key in 'ab': read(key)
""",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_background_reload_loads_the_item_of_its_own_call(
    shield: Shield, redis: Standalone, loop: str
) -> None:
    for key in "ab":
        redis("CACHE.SETJ", key, '"old"', 60)
        shield.invalidate(key, stale=60)
    go = threading.Event()
    exec(LOOPS[loop], {"shield": shield, "get": shield.get_or_load, "go": go})
    go.set()
    shield.close()
    assert [redis("CACHE.GET", key)[1] for key in "ab"] == ['"a"', '"b"']


def test_the_async_decorator_and_an_async_scan(redis: Standalone) -> None:
    async def scan() -> AsyncIterator[int]:
        for item in range(1200):
            yield item

    async def main() -> None:
        async with AsyncRedis(host=HOST, port=redis.port) as client, AsyncShield(client) as shield:

            @shield.cached(lambda n: f"square:{n}", ttl=timedelta(minutes=1))
            async def square(n: int) -> int:
                return n * n

            assert await asyncio.gather(square(3), square(3)) == [9, 9]
            assert await shield.rebuild_filter("ids", scan, capacity=2000)

    asyncio.run(main())
    assert (redis("CACHE.GET", "square:3")[1], redis.stat("grants")) == ("9", 2)
    assert redis("CACHE.BF.CHECK", "ids", 0, 700, 1199) == [1, 1, 1]


def test_bytes_pass_through_a_client_that_decodes(shield: Shield) -> None:
    for _ in range(2):
        assert shield.get_or_load("k", lambda: b"\xff\0", codec=BYTES) == b"\xff\0"


@pytest.mark.parametrize("value", [{1: 2}, {1}, b"", date.min], ids=repr)
def test_json_refuses_what_would_come_back_changed(shield: Shield, value: object) -> None:
    with pytest.raises(TypeError, match="JSON"):
        shield.get_or_load("k", lambda: value)


def test_large_integers_are_exact(shield: Shield) -> None:
    assert [shield.get_or_load("k", lambda: 2**64 + 1) for _ in range(2)] == [2**64 + 1] * 2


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


def test_an_exhausted_blocking_pool_is_not_an_outage(redis: Standalone) -> None:
    redis("SET", "k", 1)
    pool = BlockingConnectionPool(1, timeout=0.01, host=HOST, port=redis.port)
    threading.Timer(0.2, pool.release, [pool.get_connection()]).start()
    assert Shield(Redis(connection_pool=pool)).get_or_load("k", lambda: 2, ttl=60) == 1


def test_a_single_connection_waits_in_the_database_that_it_selected(redis: Standalone) -> None:
    redis("SET", "k", 0)
    client = Redis(HOST, redis.port, single_connection_client=True)
    client.select(3)
    client.execute_command("CACHE.GETLOCK", "k", "LEASE", "200ms")
    assert Shield(client).get_or_load("k", lambda: 3, ttl=60) == 3


@pytest.mark.own_servers
def test_the_clients_other_commands_keep_their_retries(redis: Standalone) -> None:
    client = Redis(HOST, redis.port, retry=Retry(ConstantBackoff(0.05), -1))
    redis.owner("k").stop()
    assert Shield(client, redis_timeout="100ms").get_or_load("k", lambda: 1, ttl=60) == 1
    restart = threading.Timer(0.5, redis.owner("k").start)
    restart.start()
    assert client.ping()
    restart.join()


def test_a_failing_hook_fails_no_call(redis: Standalone, caplog: pytest.LogCaptureFixture) -> None:
    def hook(event: Event) -> None:
        raise RuntimeError(event.name)

    assert Shield(Redis(HOST, redis.port), on_event=hook).get_or_load("k", lambda: 1, ttl=60) == 1
    assert "on_event hook raised" in caplog.text


def test_a_forked_child_follows_no_pilot_of_its_parent(shield: Shield, redis: Standalone) -> None:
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
