"""The Python package on redis-py clients, servers and processes that are set up in awkward ways."""

import asyncio
import inspect
import logging
import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pytest
import redis as blocking
import redis.asyncio as awaiting
from redis.backoff import ExponentialBackoff
from redis.crc import key_slot
from redis.exceptions import AuthenticationError, NoPermissionError, ResponseError
from servers import (
    HOST,
    PASSWORD,
    PATIENCE,
    PATIENT,
    ROOT,
    SERVICE,
    USER,
    Cluster,
    Sentinel,
    Server,
    Standalone,
    eventually,
)

from cacheshield import AsyncShield, Guard, ModuleMissingError, Shield, UnavailableError

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

HASTY = {"redis_timeout": "500ms", "breaker_cooldown": "100ms"}


class Rig:
    """Makes clients and shields for threads or for asyncio, and calls both in the same way."""

    def __init__(self, library: Any, stack: ExitStack) -> None:
        self.library = library
        self.events: list[str] = []
        self._stack = stack
        self._runner = stack.enter_context(asyncio.Runner())

    def __call__(self, result: Any) -> Any:
        async def resolve() -> Any:
            return await result

        return self._runner.run(resolve()) if inspect.isawaitable(result) else result

    def close(self, closable: Any) -> None:
        self(closable.close() if self.library is blocking else closable.aclose())

    def keep(self, closable: Any) -> Any:
        self._stack.callback(self.close, closable)
        return closable

    def client(self, redis: Standalone, **options: Any) -> Any:
        if redis.kind == "sentinel":
            sentinel = self.library.Sentinel([(HOST, redis.port)])
            return self.keep(sentinel.master_for(SERVICE, **options))
        kind = self.library.RedisCluster if redis.kind == "cluster" else self.library.Redis
        return self.keep(kind(host=HOST, port=redis.port, **options))

    def shield(self, client: Any, **settings: Any) -> Any:
        kind = Shield if self.library is blocking else AsyncShield
        settings = PATIENT | settings
        shield = kind(client, ttl="1h", on_event=lambda e: self.events.append(e.name), **settings)
        return self.keep(shield)

    def read(self, shield: Any, key: str, **options: Any) -> Any:
        return self(shield.get_or_load(key, lambda: "loaded", **options))

    def await_hit(self, shield: Any, key: str) -> None:
        """For a hasty shield, which loads directly if connecting takes too long."""
        eventually("the shield reads from Redis", lambda: self.read(shield, key) == "cached")


@pytest.fixture(params=["threads", "asyncio"])
def rig(request: pytest.FixtureRequest) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(blocking if request.param == "threads" else awaiting, stack)


@contextmanager
def user(redis: Standalone, *rules: str) -> Iterator[dict[str, str]]:
    """The login of a user that may do everything, until `rules` or the test say otherwise."""
    servers = redis.primaries()
    for server in servers:
        server("ACL", "SETUSER", "guest", "on", ">secret", "~*", "+@all", *rules)
    try:
        yield {"username": "guest", "password": "secret"}
    finally:
        for server in servers:
            server("ACL", "DELUSER", "guest")


def store(redis: Standalone, *keys: str) -> None:
    for key in keys:
        redis("CACHE.SETJ", key, '"cached"', "1h")


def key_on(redis: Standalone, server: Server) -> str:
    return next(key for n in count() if redis.owner(key := f"k{n}") is server)


def environment() -> dict[str, str]:
    paths = [str(ROOT / "clients/python/src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def run_program(source: str, redis: Standalone) -> str:
    """The output of a program that must end well and give no warning."""
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", source, HOST, str(redis.port)]
    done = subprocess.run(
        command, env=environment(), capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_wrong_password_raises(rig: Rig, redis: Standalone) -> None:
    with user(redis) as login:
        # A blocking cluster client logs in when it is made, so the password changes after that.
        shield = rig.shield(rig.client(redis, **login), breaker_failures=1)
        for server in redis.primaries():
            server("ACL", "SETUSER", "guest", "resetpass", ">another")
        for _ in range(2):
            with pytest.raises(AuthenticationError):
                rig.read(shield, "k")
    assert "direct_load" not in rig.events


@pytest.mark.only("cluster")
def test_an_acl_without_cluster_slots_raises(rig: Rig, redis: Standalone) -> None:
    with user(redis) as login:
        shield = rig.shield(rig.client(redis, **login), breaker_failures=1)
        for server in redis.primaries():
            server("ACL", "SETUSER", "guest", "-cluster|slots")
        for _ in range(2):
            with pytest.raises(NoPermissionError, match=r"cluster\|slots"):
                rig.read(shield, "k")


def test_other_refusals_are_the_librarys_own_errors(rig: Rig, redis: Standalone) -> None:
    redis("RPUSH", "list", 1)
    with user(redis, "-cache.invalidate") as login:
        shield = rig.shield(rig.client(redis, **login))
        with pytest.raises(NoPermissionError):
            rig(shield.invalidate("k"))
        with pytest.raises(ResponseError, match="WRONGTYPE"):
            rig.read(shield, "list")


@contextmanager
def proxy(*, answers: bool) -> Iterator[int]:
    """The port of a mock that closes on our commands, as twemproxy does, or on every command."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            while header := self.rfile.readline():
                name, *_ = (self.argument() for _ in range(int(header[1:])))
                if not answers or name.startswith(b"CACHE."):
                    return
                self.wfile.write(b"+PONG\r\n" if name == b"PING" else b"+OK\r\n")

        def argument(self) -> bytes:
            return self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2]

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_a_proxy_that_closes_on_our_commands_raises(rig: Rig) -> None:
    with proxy(answers=True) as port:
        shield = rig.shield(rig.keep(rig.library.Redis(host=HOST, port=port)))
        with pytest.raises(ModuleMissingError, match="proxy"):
            rig.read(shield, "k")
        with pytest.raises(ModuleMissingError, match="proxy"):
            rig(shield.get_many(["a", "b"], lambda keys: {}))


def test_a_proxy_that_closes_on_everything_is_an_outage(rig: Rig) -> None:
    with proxy(answers=False) as port:
        shield = rig.shield(rig.keep(rig.library.Redis(host=HOST, port=port)))
        assert rig.read(shield, "k") == "loaded"
    assert "direct_load" in rig.events


@pytest.mark.only("cluster")
@pytest.mark.own_servers
def test_a_cluster_client_with_a_slow_retry_recovers(
    rig: Rig, redis: Standalone, caplog: pytest.LogCaptureFixture
) -> None:
    retry = rig.library.retry.Retry(ExponentialBackoff(10, 1), 3)
    client = rig.client(redis, retry=retry)
    shield = rig.shield(client, breaker_failures=1, **HASTY)
    store(redis, "k")
    rig.await_hit(shield, "k")
    caplog.set_level(logging.INFO, "cacheshield")
    caplog.clear()
    with ExitStack() as outage:
        for server in redis.servers:
            outage.enter_context(server.down())
        assert [rig.read(shield, "k") for _ in range(20)] == ["loaded"] * 20
    rig.await_hit(shield, "k")
    assert len([record for record in caplog.records if record.name == "cacheshield"]) == 2
    assert client.retry is retry
    assert rig(client.exists("k")) == 1


@pytest.mark.only("standalone")
def test_a_blocking_pool_with_a_retry_works_while_exhausted(rig: Rig, redis: Standalone) -> None:
    retry = rig.library.retry.Retry(ExponentialBackoff(), 3)
    pool = rig.library.BlockingConnectionPool(
        max_connections=1, host=HOST, port=redis.port, retry=retry
    )
    client = rig.keep(rig.library.Redis.from_pool(pool))
    taken = rig(pool.get_connection())
    store(redis, "k")
    assert rig.read(rig.shield(client), "k") == "cached"
    rig(pool.release(taken))


@pytest.mark.only("cluster")
def test_filter_calls_work_on_every_shard(rig: Rig, redis: Standalone) -> None:
    shield = rig.shield(rig.client(redis, username=USER, password=PASSWORD))
    for server in redis.primaries():
        name = key_on(redis, server)
        assert rig(shield.rebuild_filter(name, lambda: ["1"], capacity=1000))
        rig(shield.add_to_filter(name, ["2"]))
        found = [rig.read(shield, f"{name}:{n}", guard=Guard(name, n)) for n in "123"]
        assert found == ["loaded", "loaded", None]


@pytest.mark.only("cluster")
@pytest.mark.parametrize("warm", [False, True])
def test_a_hung_default_node_fails_only_its_own_keys(
    rig: Rig, redis: Standalone, warm: bool
) -> None:
    keys = [f"k{n}" for n in range(30)]
    store(redis, *keys)
    client = rig.client(redis)
    rig(client.ping())
    (hung,) = (s for s in redis.servers if s.port == client.get_default_node().port)
    expected = {key: "loaded" if redis.owner(key) is hung else "cached" for key in keys}
    shield = rig.shield(client, **HASTY | {"redis_timeout": "2s"})
    if warm:
        rig.await_hit(shield, "k0")
    with hung.frozen():
        assert rig(shield.get_many(keys, lambda keys: dict.fromkeys(keys, "loaded"))) == expected


@pytest.mark.parametrize("warm", [False, True])
def test_a_hung_server_is_given_up_with_default_settings(
    rig: Rig, redis: Standalone, warm: bool
) -> None:
    store(redis, "k")
    shield = rig.shield(rig.client(redis), **HASTY)
    if warm:
        rig.await_hit(shield, "k")
    with ExitStack() as outage:
        for server in redis.primaries():
            outage.enter_context(server.frozen())
        # Past its timeout, a call raises rather than loads. redis-py's own is 5 s, or none.
        assert rig.read(shield, "k", timeout="4s") == "loaded"
        with pytest.raises(UnavailableError, match=r"no reply in 0\.5 s"):
            rig(shield.invalidate("other"))
    rig.await_hit(shield, "k")


@pytest.mark.only("sentinel")
def test_a_hung_sentinel_is_passed_over(rig: Rig, redis: Standalone) -> None:
    store(redis, "k")
    with socket.create_server((HOST, 0)) as silent:
        sentinel = rig.library.Sentinel([silent.getsockname(), (HOST, redis.port)])
        before = list(sentinel.sentinels)
        shield = rig.shield(rig.keep(sentinel.master_for(SERVICE)), redis_timeout="2s")
        assert rig.read(shield, "k") == "cached"
    assert sentinel.sentinels == before


@pytest.mark.only("sentinel")
@pytest.mark.own_servers
def test_the_first_call_after_a_failover_finds_the_new_primary(rig: Rig, redis: Sentinel) -> None:
    shield = rig.shield(rig.client(redis))
    rig(shield.set("k", 1))
    redis.fail_over()
    sentinel, port = redis.servers[0].client, redis.owner("k").port
    eventually(
        "the failover has ended", lambda: sentinel.sentinel_masters()[SERVICE]["port"] == port
    )
    rig(shield.set("k", 2))
    assert redis("CACHE.GET", "k")[1] == "2"


@pytest.mark.only("cluster")
@pytest.mark.own_servers
def test_a_migrating_slot_is_followed(rig: Rig, redis: Cluster) -> None:
    keys = ["{m}gone", "{m}left"]
    store(redis, *keys)
    shield = rig.shield(rig.client(redis, username=USER, password=PASSWORD))
    slot, source = key_slot(b"m"), redis.owner("m")
    target = next(server for server in redis.servers if server is not source)
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source("CLUSTER", "MYID"))
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target("CLUSTER", "MYID"))
    source("MIGRATE", HOST, target.port, keys[0], 0, 10_000)
    assert [rig.read(shield, key) for key in keys] == ["cached"] * 2
    redis.move("m")
    assert rig(shield.get_many(keys, lambda keys: {})) == dict.fromkeys(keys, "cached")
    assert "redis_error" not in rig.events


@pytest.mark.only("cluster")
def test_a_clusters_addresses_are_remapped(rig: Rig, redis: Standalone) -> None:
    hidden, visible = (key_on(redis, server) for server in redis.servers[1:])
    store(redis, hidden, visible)
    with proxy(answers=True) as port:
        ports: dict[int, int] = {}
        client = rig.client(redis, address_remap=lambda at: (at[0], ports.get(at[1], at[1])))
        ports[redis.owner(hidden).port] = port
        shield = rig.shield(client)
        assert rig.read(shield, visible) == "cached"
        with pytest.raises(ModuleMissingError):
            rig.read(shield, hidden)


def test_a_connection_that_the_server_closed_is_replaced(rig: Rig, redis: Standalone) -> None:
    store(redis, "k")
    shield = rig.shield(rig.client(redis, username=USER, password=PASSWORD))
    for _ in range(3):
        assert rig.read(shield, "k") == "cached"
        assert redis.owner("k")("CLIENT", "KILL", "USER", USER)
    assert rig.events == ["hit"] * 3


def test_the_users_client_is_neither_changed_nor_used(rig: Rig, redis: Standalone) -> None:
    client = rig.client(redis, decode_responses=True, protocol=3)
    holder = client.nodes_manager if redis.kind == "cluster" else client.connection_pool
    client.execute_command = client.pipeline = lambda *_, **__: pytest.fail("the client was used")

    def state() -> list[dict[str, Any]]:
        slots = {name: getattr(holder, name, None) for name in getattr(holder, "__slots__", ())}
        return [dict(vars(client)), slots or dict(vars(holder)), dict(holder.connection_kwargs)]

    before = state()
    shield = rig.shield(client)
    assert rig.read(shield, "k") == "loaded"
    assert rig(shield.invalidate_many(["k", "l"])) == 1
    rig.close(shield)
    assert state() == before


@pytest.mark.only("standalone", "sentinel")
def test_the_clients_database_and_name_are_used(rig: Rig, redis: Standalone) -> None:
    shield = rig.shield(rig.client(redis, db=2, client_name="shop"))
    rig.read(shield, "k")
    client = redis.owner("k").client
    assert list(client.info("keyspace")) == ["db2"]
    eventually("it is named", lambda: any(c["name"] == "shop" for c in client.client_list()))
    rig.close(shield)
    eventually("it is closed", lambda: all(c["name"] != "shop" for c in client.client_list()))


@pytest.mark.only("standalone")
def test_a_single_connection_is_followed_to_its_database(rig: Rig, redis: Standalone) -> None:
    store(redis, "k")
    client = rig.client(redis, single_connection_client=True)
    rig(client.select(3))
    assert rig.read(rig.shield(client), "k") == "loaded"
    assert rig(client.exists("k")) == 1


def test_tls_and_unix_sockets(rig: Rig, tmp_path: Path) -> None:
    key, certificate, path = (str(tmp_path / name) for name in ("key", "certificate", "s"))
    request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={HOST}"
    names = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    config = [f"unixsocket {path}", "tls-port {bus}", f"tls-key-file {key}"]
    config += [f"tls-cert-file {certificate}", f"tls-ca-cert-file {certificate}"]
    with closing(Server("\n".join(config))) as server:
        server("CACHE.SETJ", "k", '"cached"', "1h")
        tls = {"ssl_ca_certs": certificate, "ssl_certfile": certificate, "ssl_keyfile": key}
        for client in (
            rig.library.Redis(unix_socket_path=path),
            rig.library.Redis(host=HOST, port=server.bus_port, ssl=True, **tls),
        ):
            assert rig.read(rig.shield(rig.keep(client)), "k") == "cached"


@pytest.mark.only("standalone")
def test_threads_share_no_more_connections_than_the_client_allows(redis: Standalone) -> None:
    store(redis, "k")
    client = blocking.Redis(HOST, redis.port, max_connections=2, client_name="few")
    with Shield(client, ttl="1h", redis_timeout="20s") as shield, ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda _: shield.get_or_load("k", str), range(1000))) == {"cached"}
        assert [c["name"] for c in redis.owner("k").client.client_list()].count("few") in (1, 2)


@pytest.mark.only("standalone")
def test_a_lease_that_comes_too_late_is_withdrawn_alone(rig: Rig, redis: Standalone) -> None:
    shield = rig.shield(rig.client(redis))
    server = redis.owner("k")
    hurried = partial(shield.get_or_load, "late", str, timeout="50ms", lease="10m")

    # Each gives up on a read, while the inbox holds the outer call's lease.
    def load() -> str:
        with server.frozen(), pytest.raises(TimeoutError):
            hurried()
        return "loaded"

    async def load_async() -> str:
        with server.frozen(), pytest.raises(TimeoutError):
            await hurried()
        return "loaded"

    loader = load if rig.library is blocking else load_async
    assert rig(shield.get_or_load("k", loader)) == "loaded"
    assert redis("CACHE.GET", "k")[1] == '"loaded"'
    assert rig.read(shield, "late") == "loaded"
    assert redis.calls("CACHE.WITHDRAW") >= 1


@pytest.mark.parametrize("rig", ["asyncio"], indirect=True)
def test_a_blocked_event_loop_is_no_outage(rig: Rig, redis: Standalone) -> None:
    store(redis, "k")
    shield = rig.shield(rig.client(redis), **HASTY | {"redis_timeout": "1s"})

    async def read_and_block(turns: int) -> str:
        read = asyncio.create_task(shield.get_or_load("k", str))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(1.2)  # noqa: ASYNC251
        return await read

    # While it connects, before it has written, and before it has read.
    assert [rig(read_and_block(turns)) for turns in (4, 1, 2)] == ["cached"] * 3


@pytest.mark.only("standalone")
@pytest.mark.parametrize("rig", ["asyncio"], indirect=True)
def test_a_crowd_on_a_new_shield_gets_hits(rig: Rig, redis: Standalone) -> None:
    store(redis, "k")
    shield = rig.shield(rig.client(redis))

    async def crowd() -> list[str]:
        return await asyncio.gather(*(shield.get_or_load("k", str) for _ in range(25_000)))

    assert set(rig(crowd())) == {"cached"}


def test_a_shield_waits_on_one_event_loop_after_another(redis: Standalone) -> None:
    with ExitStack() as stack:
        rig = Rig(awaiting, stack)
        shield = rig.shield(rig.client(redis))

        async def wait(key: str) -> str:
            token = redis.hold(key)
            call = asyncio.create_task(shield.get_or_load(key, str))
            await asyncio.to_thread(redis.await_waiters, 1)
            redis("CACHE.SETJ", key, '"filled"', "1h", "TOKEN", token)
            return await call

        assert [asyncio.run(wait(f"{{k}}{n}")) for n in range(2)] == ["filled"] * 2
    assert "redis_error" not in rig.events


ASYNC_PROGRAM = """
import asyncio, gc, sys, uuid, redis.asyncio
from cacheshield import AsyncShield

client = redis.asyncio.Redis(host=sys.argv[1], port=int(sys.argv[2]), client_name="ours")
shield = AsyncShield(client, ttl="1h", redis_timeout="20s")

async def read(shield=shield):
    await shield.get_or_load(str(uuid.uuid4()), str)
    print(await shield.get_or_load("k", str), end=" ")
"""
ENDINGS = {
    "two runs": "asyncio.run(read()); gc.collect(); asyncio.run(read())",
    "a loop left open": """
loop = asyncio.new_event_loop()
loop.run_until_complete(read())
loop.run_until_complete(read())
""",
    "a loop closed by hand": """
loop = asyncio.new_event_loop()
for step in (read(), read(), client.aclose()):
    loop.run_until_complete(step)
loop.close()
""",
    "dropped shields": """
async def main():
    for _ in range(2):
        await read(AsyncShield(client, ttl="1h", redis_timeout="20s"))
        gc.collect()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
asyncio.run(main())
""",
    "threads": """
import atexit
from cacheshield import Shield
for call in (lambda read: read(), atexit.register):
    shield = Shield(redis.Redis(sys.argv[1], int(sys.argv[2])), ttl="1h", redis_timeout="20s")
    call(lambda shield=shield: print(shield.get_or_load("k", str), end=" "))
    gc.collect()
""",
}


@pytest.mark.only("standalone")
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_that_closes_no_shield_ends_quietly(redis: Standalone, ending: str) -> None:
    store(redis, "k")
    assert run_program(ASYNC_PROGRAM + ENDINGS[ending], redis) == "cached cached"


FORKING = """
import multiprocessing, time
from concurrent.futures import ProcessPoolExecutor

def job():
    gc.collect()
    return asyncio.run(shield.get("k"))

async def main():
    events = []
    waiter = AsyncShield(client, ttl="1h", redis_timeout="20s", on_event=events.append)

    async def wait(key):
        token = (await client.execute_command("CACHE.GETLOCK", key, "LEASE", "10m"))[2]
        call = asyncio.create_task(waiter.get_or_load(key, str, timeout="10m"))
        while not (await client.info("cacheshield"))["cacheshield_waiters"]:
            await asyncio.sleep(0.005)
        await client.execute_command("CACHE.SETJ", key, '"filled"', "1h", "TOKEN", token)
        print(await call, end=" ")

    async def connections():
        return {each["id"] for each in await client.client_list() if each["name"] == "ours"}

    await read()
    await wait("before")
    before = await connections()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        sys.stdout.flush()
        print(await asyncio.get_running_loop().run_in_executor(pool, job), end=" ")
    await read()
    await wait("after")
    assert before <= await connections()
    assert "redis_error" not in [event.name for event in events]
    await client.aclose()

import warnings
warnings.simplefilter("ignore", DeprecationWarning)
asyncio.run(main())
"""


@pytest.mark.only("standalone")
def test_a_process_pool_leaves_the_parents_connections_working(redis: Standalone) -> None:
    store(redis, "k")
    assert run_program(ASYNC_PROGRAM + FORKING, redis) == "cached filled cached cached filled"


WEB_APP = """
import redis
from cacheshield import Shield

client = redis.Redis({host!r}, {port}, max_connections=4)
shield = Shield(client, ttl="1h", redis_timeout="20s")
shield.get_or_load("opens an inbox before the fork", str)
arrived = []

def app(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/arrived":
        return [str(len(arrived)).encode()]
    arrived.append(1)
    return [shield.get_or_load(environ["PATH_INFO"][1:], str, timeout="20s").encode()]
"""


@pytest.mark.only("standalone")
def test_a_preloaded_gevent_worker_serves_through_a_pause_and_a_wait(
    redis: Standalone, tmp_path: Path
) -> None:
    store(redis, "k")
    (tmp_path / "web.py").write_text(WEB_APP.format(host=HOST, port=redis.port))
    with socket.create_server((HOST, 0), backlog=256) as listener, ThreadPoolExecutor(150) as pool:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def get(path: str) -> str:
            url = f"http://{HOST}:{listener.getsockname()[1]}/{path}"
            with opener.open(url, timeout=PATIENCE) as response:
                return response.read().decode()

        options = f"--preload -k gevent --no-control-socket --bind fd://{listener.fileno()} web:app"
        gunicorn = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options.split()],
            cwd=tmp_path,
            env=environment(),
            pass_fds=[listener.fileno()],
        )
        try:
            assert get("arrived") == "0"
            with redis.owner("k").frozen():
                answers = pool.map(get, ["k"] * 150)
                eventually("the worker has taken every request", lambda: get("arrived") == "150")
            assert list(answers) == ["cached"] * 150
            token = redis.hold("cold")
            answers = pool.map(get, ["cold"] * 150)
            redis.await_waiters(150)
            redis("CACHE.SETJ", "cold", '"filled"', "1h", "TOKEN", token)
            assert list(answers) == ["filled"] * 150
        finally:
            gunicorn.terminate()
            gunicorn.wait()
