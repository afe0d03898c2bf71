"""The local tier: a copy ends when anybody changes its key, or when the link can't say so."""

import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pytest
from apps import App, Start
from servers import HOST, USER, Standalone, eventually, frozen

standalone = pytest.mark.only("standalone")
sharded = pytest.mark.only("standalone", "cluster")

TIER = {"local_size": 100, "local_ttl": "1h"}
TTL = 0.3
BRIEF = {"local_size": 100, "local_ttl": f"{TTL}s"}


class Relay:
    """A link to a server that can hold back the answers to inboxes, with no sign of failure."""

    def __init__(self, port: int) -> None:
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    @contextmanager
    def stalled(self) -> Iterator[None]:
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection((HOST, port))
                is_inbox = threading.Event()
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=(*ends, is_inbox), daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, is_inbox: threading.Event) -> None:
        with source, suppress(OSError):
            while data := source.recv(65536):
                if b"cache.inbox" in data.lower():
                    is_inbox.set()
                if is_inbox.is_set():
                    self._flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(redis: Standalone) -> Iterator[Relay]:
    relay = Relay(redis.port)
    yield relay
    relay.close()


def store(redis: Standalone, key: str, text: object, *options: object) -> None:
    redis("CACHE.SETJ", key, text, "1h", "STALE", 0, *options)


def is_local(app: App, key: str, **options: object) -> bool:
    before = app.events["local_hit"]
    assert "error" not in app.get(key, **{"returns": "loaded"} | options).answer
    return app.events["local_hit"] > before


def copy(app: App, *keys: str, **options: object) -> None:
    for key in keys:
        eventually(f"{key} is copied", lambda key=key: is_local(app, key, **options))


def comes_to(app: App, key: str, value: object) -> None:
    """A single call can't be a busy copy's next read, so only a notice or a lapse ends this."""
    for _ in range(90):
        if app.get(key, returns="loaded").value == value:
            return
        time.sleep(0.1)
    raise AssertionError(f"the copy of {key} never ended")


CHANGES = {
    "invalidate": (lambda redis, key: redis("CACHE.INVALIDATE", key), "loaded"),
    "stale": (lambda redis, key: redis("CACHE.INVALIDATE", key, "STALE", "1m"), "loaded"),
    "del": (lambda redis, key: redis("DEL", key), "loaded"),
    "set": (lambda redis, key: redis("SET", key, 2), 2),
    "setnull": (lambda redis, key: redis("CACHE.SETNULL", key), None),
    "refill": (lambda redis, key: store(redis, key, 2, "TOKEN", redis.hold(key, "REFRESH")), 2),
    "tag": (lambda redis, key: redis.owner(key)("CACHE.INVALIDATETAGS", 1, key), "loaded"),
    "flush": (lambda redis, key: redis.owner(key)("FLUSHALL"), "loaded"),
}


def test_anybodys_change_ends_the_copy(start: Start, redis: Standalone) -> None:
    app = start(**TIER)
    for key, (change, value) in CHANGES.items():
        store(redis, key, 1, "TAGS", 1, key)
        copy(app, key)
        change(redis, key)
        comes_to(app, key, value)


@standalone
def test_swapdb_ends_the_copy(start: Start, redis: Standalone) -> None:
    app = start(**TIER)
    store(redis, "k", 1)
    copy(app, "k")
    redis.owner("k")("SWAPDB", 0, 1)
    comes_to(app, "k", "loaded")


@pytest.mark.only("cluster")
@pytest.mark.own_servers
def test_a_slot_move_ends_the_copy(start: Start, redis: Standalone) -> None:
    app = start(**TIER, breaker_cooldown="50ms")
    store(redis, "k", 1)
    copy(app, "k")
    redis.move("k")
    for value in (2, 3):
        store(redis, "k", value)
        comes_to(app, "k", value)
        copy(app, "k")


@sharded
def test_notices_name_keys_with_their_prefixes(
    start: Start, redis: Standalone, driver: str
) -> None:
    client = {"prefix": "é:"} if driver in ("ioredis", "node-redis") else {}
    app, name = start(**TIER, prefix="ü:", client=client), client.get("prefix", "") + "ü:ключ"
    store(redis, name, 1)
    copy(app, "ключ")
    store(redis, name, 2)
    comes_to(app, "ключ", 2)


@standalone
def test_what_is_copied(start: Start, redis: Standalone) -> None:
    app = start(**TIER)
    redis("CACHE.SETNULL", "absent")
    assert app.set("set", 1).value is None
    copy(app, "absent", "set")
    store(redis, "batch", 1)
    redis("SET", "plain", 1)
    before = app.events["local_hit"]
    for _ in range(2):
        assert app.get_many(["batch", "plain"]).value == {"batch": 1, "plain": 1}
    assert (app.peek("absent").value, app.peek("set").value) == (None, 1)
    assert app.events["local_hit"] - before == 3


@standalone
def test_a_process_reads_its_own_writes_ahead_of_the_notices(
    start: Start, redis: Standalone, relay: Relay
) -> None:
    app = start(**TIER, client={"port": relay.port})
    for key in ("set", "invalidated", "refreshed", "tagged", "other"):
        store(redis, key, 1, "TAGS", 1, key)
        copy(app, key)
    with relay.stalled():
        assert (app.set("set", 2).value, app.get("set").value) == (None, 2)
        assert app.invalidate("invalidated").value
        assert app.get("invalidated", returns=2).value == 2
        assert (app.refresh("refreshed", returns=2).value, app.get("refreshed").value) == (True, 2)
        assert is_local(app, "other")
        assert app.invalidate_tags(["tagged"]).value is None
        assert app.get("tagged", returns=2).value == 2
    copy(app, "other")


@sharded
def test_other_writes_leave_the_tier_alone(start: Start, redis: Standalone) -> None:
    app, keys = start(**TIER), [f"k{at}" for at in range(6)]
    for key in keys:
        store(redis, key, 1, "TAGS", 1, "kept")
    copy(app, *keys)
    for turn in range(3):
        assert (app.set("a", turn).value, app.invalidate("b").value) == (None, False)
        assert app.invalidate_tags(["unused"]).value is None
        store(redis, "c", turn)
        comes_to(app, "c", turn)
        copy(app, "c")
        assert all(is_local(app, key) for key in keys)


@standalone
def test_a_copy_outlives_local_ttl_on_a_live_link(start: Start, redis: Standalone) -> None:
    app = start(**BRIEF)
    store(redis, "k", 1)

    def survives() -> bool:
        copy(app, "k")
        time.sleep(2 * TTL)
        return is_local(app, "k")

    eventually("a copy outlives local_ttl, unless the machine stalls", survives)


@standalone
def test_a_silent_link_ends_copies_within_local_ttl(
    start: Start, redis: Standalone, relay: Relay
) -> None:
    app = start(**BRIEF, client={"port": relay.port})
    store(redis, "k", 1)
    copy(app, "k")
    with relay.stalled():
        for value in (2, 3):
            store(redis, "k", value)
            time.sleep(TTL if value == 2 else 0)
            assert app.get("k").value == value
    copy(app, "k")
    assert app.get("k").value == 3


@standalone
def test_a_killed_link_ends_copies_at_once(start: Start, redis: Standalone) -> None:
    app, server = start(**TIER), redis.owner("k")
    store(redis, "k", 1)
    copy(app, "k")
    server("CLIENT", "KILL", "ID", server.inbox()["id"])
    store(redis, "k", 2)
    comes_to(app, "k", 2)
    copy(app, "k")


@standalone
def test_the_tier_holds_local_size_keys_and_spares_a_hot_one(
    start: Start, redis: Standalone
) -> None:
    app, keys = start(**TIER | {"local_size": 3}), [f"k{at}" for at in range(10)]
    for key in ("hot", *keys):
        store(redis, key, 1)
    copy(app, "hot")
    for key in keys:
        assert not is_local(app, key)
        assert is_local(app, "hot")
    before = app.events["local_hit"]
    assert app.get_many(keys).value
    assert app.events["local_hit"] - before <= 2


@standalone
def test_a_busy_copy_is_read_again(start: Start, redis: Standalone) -> None:
    app = start(**TIER)
    store(redis, "k", 1)
    copy(app, "k")
    hits, copies = app.events["hit"], app.events["local_hit"]
    eventually("it is read", lambda: app.crowd(["k"] * 20).value and app.events["hit"] > hits)
    assert (app.events["hit"] - hits, app.events["local_hit"] - copies >= 99) == (1, True)
    assert is_local(app, "k")


@standalone
def test_a_copied_key_is_refreshed_early(start: Start, redis: Standalone) -> None:
    app = start(**TIER, beta=1e12)
    app.warm()
    # It can be copied in the first half of its life, and is refreshed in the second.
    redis("CACHE.SETJ", "k", 1, "5s", "JITTER", 0, "STALE", 0, "DELTA", "1s")
    copy(app, "k")
    eventually("it is loaded", lambda: app.get("k", returns=2).value == 2)
    assert redis.stat("early_refreshes") == 1


@standalone
@pytest.mark.parametrize("decoded", [False, True])
def test_each_codec_gets_its_own_value(start: Start, redis: Standalone, decoded: bool) -> None:
    app = start(**TIER, local_decoded=decoded)
    store(redis, "k", '"A"')
    copy(app, "k")
    for _ in range(2):
        assert (app.get("k").value, app.get("k", codec="shouting").value) == ("A", '"a"')
    store(redis, "k", '"B"')
    comes_to(app, "k", "B")


@standalone
def test_decoded_values_need_the_tier(app: App, redis: Standalone) -> None:
    assert app.call("try_settings", settings={"local_decoded": True}).names("local_size")


@pytest.mark.only("standalone", "sentinel")
@pytest.mark.own_servers
def test_no_copy_outlives_its_invalidation_by_more_than_local_ttl(
    start: Start, redis: Standalone, relay: Relay
) -> None:
    client = {"port": relay.port} if redis.kind == "standalone" else {}
    app = start(**BRIEF, client=client, redis_timeout="500ms", breaker_cooldown="50ms")
    dice = random.Random(13)
    # When each version of a key was invalidated.
    ended = {f"k{at}": [] for at in range(4)}

    def write(key: str) -> None:
        redis("CACHE.INVALIDATE", key)
        ended[key].append(time.monotonic())

    def read(key: str) -> bool:
        began, before = time.monotonic(), app.events["local_hit"]
        version = app.get(key, returns=len(ended[key])).value
        assert all(began - moment <= TTL for moment in ended[key][version:]), (key, version)
        return app.events["local_hit"] > before

    def traffic() -> None:
        write(dice.choice(list(ended)))
        end = time.monotonic() + TTL * 1.3
        while time.monotonic() < end:
            read(dice.choice(list(ended)))
            time.sleep(0.01)

    def kill() -> None:
        redis.owner("")("CLIENT", "KILL", "USER", USER)

    def pause_process() -> None:
        with frozen(app.worker.process):
            for key in ended:
                write(key)
            time.sleep(TTL)

    def pause_server() -> None:
        with redis.owner("").frozen():
            time.sleep(TTL)

    def stall() -> None:
        with relay.stalled():
            traffic()

    def fail_over() -> None:
        assert redis.owner("")("WAIT", 1, 10_000) == 1
        redis.fail_over()

    faults = [kill, pause_process, pause_server, stall if client else fail_over]
    for fault in dice.sample(faults, len(faults)):
        for key in ended:
            eventually(f"{key} is copied", lambda key=key: read(key))
        fault()
        traffic()
    for key in ended:
        eventually(f"{key} is copied again", lambda key=key: read(key))
