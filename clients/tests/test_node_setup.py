"""The Node package on every kind of client, set up rightly and wrongly."""

import json
import socketserver
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from servers import HOST, PASSWORD, PATIENCE, ROOT, Standalone, documented_acl, eventually

Run = Callable[..., str]

CLIENTS = [
    (library, kind)
    for library in ("ioredis", "node-redis")
    for kind in ("standalone", "cluster", "sentinel")
] + [("node-redis-pool", "standalone")]
# A user of these tests' own, which they can change.
LOGIN = {"username": "trial", "password": PASSWORD}


def on(*names: str) -> pytest.MarkDecorator:
    """Runs a test on the clients that have one of these libraries or kinds, or on all."""
    clients = [pair for pair in CLIENTS if not names or set(pair) & set(names)]
    return pytest.mark.parametrize(("library", "layout"), clients)


@pytest.fixture
def servers(deployments: Callable[[str], Standalone], layout: str) -> Iterator[Standalone]:
    deployment = deployments(layout)
    yield deployment
    for server in deployment.primaries():
        server("ACL", "DELUSER", "trial")
        server("ACL", "SETUSER", "default", "nopass")


@pytest.fixture
def run(library: str, layout: str, servers: Standalone) -> Run:
    """Runs a program that has `client`, `close`, `assert`, `sleep` and the package's exports."""

    def run(program: str, port: int = 0, client: Any = None, **options: Any) -> str:
        spec = {"kind": layout, "port": port or servers.port}
        spec |= {"options": options, "clientOptions": client}
        command = ["node", ROOT / "clients/node/test/setup.mjs", library, json.dumps(spec), program]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def add_documented_user(servers: Standalone, *changes: str) -> None:
    for server in servers.primaries():
        server("ACL", "SETUSER", "trial", *documented_acl(), *changes)


def raises(error: str, patience: str = "1s") -> str:
    """A program in which every call must raise, well past the breaker's threshold."""
    return f"""
        const settings = {{ ttl: "1m", redisTimeout: "{patience}", breakerFailures: 1 }};
        const shield = new Shield(client, settings);
        const load = () => assert.fail("it passed for an outage");
        for (const _ of [1, 2]) await assert.rejects(shield.getOrLoad("app:k", load), {error});
        await assert.rejects(shield.invalidate("app:k"), {error});
        process.exit();
    """


def waits(run: Run, servers: Standalone, key: str, program: str, **options: Any) -> str:
    """Runs a program that waits for `key` in its inbox, and fills it with 1."""
    token = servers.hold(key)
    with ThreadPoolExecutor() as threads:
        output = threads.submit(run, program, **options)
        eventually("it waits", lambda: output.done() or servers.stat("waiters"))
        servers("CACHE.SETJ", key, "1", 60, "TOKEN", token)
        return output.result()


@on()
def test_a_wrong_password_raises(run: Run, servers: Standalone) -> None:
    add_documented_user(servers)
    # After a failed login, node-redis sends what it has queued as the default user.
    for server in servers.primaries():
        server("ACL", "SETUSER", "default", ">another")
    one_try = {"maxCommandRediscovers": 0}
    run(raises("/WRONGPASS|NOAUTH/"), client=one_try, username="trial", password="wrong")


@on("cluster")
def test_an_acl_without_cluster_slots_raises(run: Run, servers: Standalone) -> None:
    add_documented_user(servers, "-cluster|slots")
    run(raises("/NOPERM.*cluster.slots/"), **LOGIN)


@pytest.mark.parametrize(("library", "layout"), [("ioredis", "cluster")])
def test_an_acl_that_fails_the_ready_check_raises(run: Run, servers: Standalone) -> None:
    add_documented_user(servers, "-cluster|info")
    run(raises("/NOPERM.*cluster.info/"), **LOGIN)


class Proxy(socketserver.StreamRequestHandler):
    """Like twemproxy, answers PING and closes the connection on a command that it doesn't know."""

    def handle(self) -> None:
        while header := self.rfile.readline():
            words = [self.word() for _ in range(int(header[1:]))]
            if words[0].upper() != b"PING":
                time.sleep(0.1)  # A client is "ready" meanwhile.
                return
            self.wfile.write(b"+PONG\r\n")

    def word(self) -> bytes:
        return self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2]


@on("standalone")
def test_a_proxy_that_closes_on_our_commands_lacks_the_module(run: Run) -> None:
    no_handshake = {"protocol": 2, "RESP": 2, "enableReadyCheck": False, "disableClientInfo": True}
    with socketserver.ThreadingTCPServer((HOST, 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            error = "{ name: 'ModuleMissingError', message: /proxy/ }"
            run(raises(error, "3s"), port=proxy.server_address[1], **no_handshake)
        finally:
            proxy.shutdown()


@on()
def test_an_outage_is_logged_once_and_so_is_its_end(run: Run, servers: Standalone) -> None:
    pid = servers.owner("k").client.info()["process_id"]
    program = f"""
        const lines = [];
        const logger = {{ warn: (line) => lines.push(line) }};
        const settings = {{ redisTimeout: "1s", breakerFailures: 2, breakerCooldown: "10ms" }};
        const shield = new Shield(client, {{ ttl: "1m", logger, ...settings }});
        const read = () => shield.getOrLoad("k", () => "direct");
        await client.set("{{k}}:connected", "1");
        await shield.set("k", "cached");
        process.kill({pid}, "SIGSTOP");
        try {{
          for (const _ of [1, 2, 3, 4]) assert.equal(await read(), "direct");
        }} finally {{
          process.kill({pid}, "SIGCONT");
        }}
        assert.equal(lines.length, 1);
        while ((await read()) !== "cached") await sleep(10);
        assert.equal(lines.length, 2);
        await shield.close();
        await close();
    """
    run(program)


@on()
def test_the_documented_acl_is_enough(run: Run, servers: Standalone) -> None:
    add_documented_user(servers)
    program = """
        const shield = new Shield(client, { ttl: "1m", redisTimeout: "20s", prefix: "app:" });
        assert.equal(await shield.getOrLoad("held", () => 0), 1);
        assert.equal(await shield.getOrLoad("a", () => 2), 2);
        await shield.set("b", 3);
        assert.equal(await shield.get("b"), 3);
        assert.equal((await shield.getMany(["a", "b", "c"], () => new Map())).get("a"), 2);
        assert.equal(await shield.invalidateMany(["a", "b"]), 2);
        await shield.close();
        await close();
    """
    waits(run, servers, "app:held", program, **LOGIN)
    refused = [entry for server in servers.primaries() for entry in server.client.acl_log()]
    assert refused == []


@on()
def test_the_clients_key_prefix_applies(run: Run, servers: Standalone) -> None:
    program = """
        const shield = new Shield(client, { ttl: "1m", redisTimeout: "20s" });
        assert.equal(await shield.getOrLoad("k", () => 0), 1);
        await shield.close();
        await close();
    """
    waits(run, servers, "p:k", program, client={"keyPrefix": "p:"})


@on()
def test_a_wait_keeps_the_process_alive_no_longer_than_the_client(
    run: Run, servers: Standalone
) -> None:
    program = """
        console.log(await new Shield(client, { ttl: "1m" }).getOrLoad("k", () => 0));
        await close();
    """
    assert waits(run, servers, "k", program) == "1\n"


@pytest.mark.parametrize(
    ("library", "layout"), [("ioredis", "standalone"), ("node-redis", "standalone")]
)
def test_a_waiting_call_keeps_the_process_alive_and_an_idle_inbox_does_not(
    run: Run, servers: Standalone
) -> None:
    program = """
        await client.ping();
        (client.stream ?? client).unref();
        console.log(await new Shield(client, { ttl: "1m" }).getOrLoad("k", () => 0));
    """
    assert waits(run, servers, "k", program) == "1\n"


@on()
def test_a_filter_is_kept_on_a_client_that_has_just_been_made(
    run: Run, servers: Standalone
) -> None:
    """Its build belongs to an inbox, so the exit of its process ends it."""
    run("""
        new Shield(client).keepFilter("ids", () => process.exit(), { capacity: 10 });
        await sleep(60_000);
    """)
    begin = ("CACHE.BF.BEGIN", "ids", 0.01, 10, "NX")
    assert servers.calls("CACHE.BF.BEGIN") == 1
    eventually("another build begins", lambda: servers(*begin))


@on("cluster")
@pytest.mark.parametrize("client", [{}, {"enableAutoPipelining": True, "lazyConnect": True}])
def test_a_stable_cluster_redirects_nothing(run: Run, servers: Standalone, client: Any) -> None:
    program = """
        const shield = new Shield(client, { ttl: "1m", redisTimeout: "20s" });
        const keys = Array.from({ length: 50 }, (_, at) => `k${at}`);
        await Promise.all(keys.map((key) => shield.getOrLoad(key, () => key)));
        for (const key of keys) assert.equal(await shield.get(key), key);
        await shield.close();
        await close();
    """
    run(program, client=client)
    for server in servers.primaries():
        assert "errorstat_MOVED" not in server.client.info("errorstats")


@on()
def test_the_client_is_left_as_it_was(run: Run, servers: Standalone) -> None:
    program = """
        await client.get("k:connected");
        const look = () => ({
          methods: Object.entries(client).filter(([, value]) => typeof value === "function"),
          options: { ...client.options },
          listeners: client.eventNames().map((name) => [name, client.listenerCount(name)]),
        });
        const before = look();
        const shield = new Shield(client, { ttl: "1m", redisTimeout: "20s" });
        assert.equal(await shield.getOrLoad("k", () => 0), 1);
        await shield.close();
        assert.deepEqual(look(), before);
        await close();
    """
    waits(run, servers, "k", program)


@pytest.mark.parametrize(("library", "layout"), [("ioredis", "standalone")])
def test_durations_as_people_type_them(run: Run, servers: Standalone) -> None:
    seconds = {"10S": 10, "10 s": 10, "1m30s": 90}
    run(f"""
        const shield = new Shield(client, {{ jitter: 0, redisTimeout: "20s" }});
        for (const ttl of {list(seconds)}) await shield.set(ttl, 1, {{ ttl }});
        await assert.rejects(async () => shield.set("k", 1, {{ ttl: "1M" }}), /1M/);
        await close();
    """)
    for key, ttl in seconds.items():
        assert ttl - 5 < servers("TTL", key) <= ttl


@pytest.mark.parametrize(("library", "layout"), [("ioredis", "cluster")])
def test_an_outage_that_hides_the_slot_map_ends_too(run: Run, servers: Standalone) -> None:
    """The client's one seed is a relay, which is silent at first."""
    run(f"""
        const net = await import("node:net");
        let open;
        const opened = new Promise((resolve) => (open = resolve));
        const relay = net.createServer(async (near) => {{
            near.on("error", () => {{}});
            await opened;
            near.pipe(net.connect({servers.port}, "{HOST}").on("error", () => {{}})).pipe(near);
        }});
        await new Promise((resolve) => relay.listen(0, "{HOST}", resolve));
        const seed = {{ host: "{HOST}", port: relay.address().port }};
        const late = client.duplicate([seed]).on("error", () => {{}});
        const events = [];
        const count = (name) => events.filter((event) => event.name === name).length;
        const hasty = {{ redisTimeout: "200ms", breakerFailures: 1, breakerCooldown: "50ms" }};
        const shield = new Shield(late, {{ ttl: "1m", onEvent: (e) => events.push(e), ...hasty }});
        assert.equal(await shield.getOrLoad("k", () => 1), 1);
        assert.equal(count("breaker_open"), 1);
        open();
        await new Promise((resolve) => late.once("ready", resolve));
        while (!count("hit")) await shield.getOrLoad("k", () => 1);
        assert.equal(count("breaker_closed"), count("breaker_open"));
        process.exit();
    """)
