"""Disposable servers on 127.0.0.1: one alone, a cluster of three shards, a pair under Sentinel."""

import os
import random
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
SERVICE = "cache"
USER, PASSWORD = "app", "password"
PATIENCE = 30
PATIENT = {"redis_timeout": "20s"}
"""Settings under which a stalled machine doesn't pass for an outage."""
_SERVER = os.environ.get("CACHESHIELD_SERVER") or (
    Path.home() / ".cache/cacheshield/redis-8/bin/redis-server"
)
_MODULE = Path(os.environ.get("CACHESHIELD_MODULE") or ROOT / "target/release/libcacheshield.so")


def eventually(what: str, probe: Callable[[], T], patience: float = PATIENCE) -> T:
    """The first true result of `probe`."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(redis.ConnectionError):
            if result := probe():
                return result
        time.sleep(0.005)
    raise AssertionError(f"never happened: {what}")


@contextmanager
def frozen(process: subprocess.Popen) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def documented_acl() -> list[str]:
    """The rules that docs/operations.md gives an application that also builds filters."""
    page = (ROOT / "docs/operations.md").read_text()
    rules = re.findall(rf"^ACL SETUSER {USER} (.*)$", page, re.MULTILINE)
    rules += re.findall(r"builds a filter also needs `(.*?)`", page)
    return " ".join(rules).split()


def _app_user(*, module: bool) -> str:
    """The documented user, on every key. Without the module, a rule can't name its commands."""
    rules = ("~*" if rule == "~app:*" else rule for rule in documented_acl())
    return " ".join(["user", USER, *(rule for rule in rules if module or "cache." not in rule)])


def _reserve_port() -> socket.socket:
    """Like the Rust rig, claims a TCP port by holding the UDP port of the same number."""
    while True:
        address, claim = (
            (HOST, random.randrange(10_000, 30_000)),
            socket.socket(type=socket.SOCK_DGRAM),
        )
        try:
            claim.bind(address)
            socket.create_server(address).close()
            return claim
        except OSError:
            claim.close()


def _reads_inbox(client: dict[str, str]) -> bool:
    return client["cmd"].lower() == "cache.inbox"


class Server:
    def __init__(self, config: str = "", *, module: bool = True, sentinel: bool = False) -> None:
        self._claims = [_reserve_port(), _reserve_port()]
        self.port, self.bus_port = (claim.getsockname()[1] for claim in self._claims)
        self._folder = tempfile.TemporaryDirectory(prefix="cacheshield-")
        lines = [
            f"bind {HOST}",
            f"port {self.port}",
            "logfile log",
            config.format(bus=self.bus_port),
        ]
        if not sentinel:
            lines += ['save ""', "repl-diskless-sync-delay 0", _app_user(module=module)]
        if module:
            lines.append(f'loadmodule "{_MODULE.resolve(strict=True)}"')
        path = Path(self._folder.name, "server.conf")
        path.write_text("\n".join(lines))
        self._command = [_SERVER, path, *(["--sentinel"] if sentinel else [])]
        self.client = redis.Redis(
            HOST, self.port, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 0)
        )
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, cwd=self._folder.name)

        def answers() -> bool:
            assert self._process.poll() is None, Path(self._folder.name, "log").read_text()
            return self.client.ping()

        eventually(f"the server on port {self.port} answers", answers)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def frozen(self) -> AbstractContextManager[None]:
        """The server accepts connections but answers nothing."""
        return frozen(self._process)

    @contextmanager
    def down(self) -> Iterator[None]:
        """The server is gone, and then returns with its data."""
        self("SAVE")
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def writes_paused(self) -> Iterator[None]:
        """The server answers plain reads, but no write."""
        self("CLIENT", "PAUSE", 600_000, "WRITE")
        try:
            yield
        finally:
            self("CLIENT", "UNPAUSE")

    @contextmanager
    def configured(self, name: str, value: object) -> Iterator[None]:
        before = self.client.config_get(name)[name]
        self.client.config_set(name, value)
        try:
            yield
        finally:
            self.client.config_set(name, before)

    @contextmanager
    def saves_failing(self) -> Iterator[None]:
        """A snapshot has failed, so the server answers writes with MISCONF."""
        obstacle = Path(self._folder.name, "dump.rdb")
        obstacle.unlink(missing_ok=True)
        obstacle.mkdir()
        with self.configured("save", "3600 1"):
            self("BGSAVE")
            eventually("it fails", lambda: self.client.info()["rdb_last_bgsave_status"] == "err")
            yield
        obstacle.rmdir()

    def connections(self) -> set[str]:
        """The ids of the applications' connections."""
        return {client["id"] for client in self.client.client_list() if client["user"] == USER}

    def inbox(self) -> dict[str, str]:
        """CLIENT LIST's entry for the one connection that is blocked on an inbox."""

        def only_one() -> dict[str, str] | None:
            clients = self.client.client_list()
            found = [c for c in clients if "b" in c["flags"] and _reads_inbox(c)]
            return found[0] if len(found) == 1 else None

        return eventually("one connection waits on an inbox", only_one)

    def drop_applications(self) -> None:
        """Closes their connections and every inbox, and spares those between the servers."""
        for client in self.client.client_list():
            if client["user"] not in ("default", "(superuser)") or _reads_inbox(client):
                self("CLIENT", "KILL", "ID", client["id"])

    def refusals(self) -> list[str]:
        """The commands and keys that the documented ACL has denied."""
        if self._process.poll() is not None:
            return []
        entries = (dict(zip(e[::2], e[1::2], strict=True)) for e in self("ACL", "LOG"))
        return [e["object"] for e in entries if e["username"] == USER and e["reason"] != "auth"]

    def __call__(self, *command: object) -> Any:
        return self.client.execute_command(*command)

    def close(self) -> None:
        self.stop()
        self.client.close()
        self._folder.cleanup()
        for claim in self._claims:
            claim.close()


class Standalone:
    kind = "standalone"

    def __init__(self, *, module: bool = True) -> None:
        self.servers = [Server(module=module)]

    @property
    def port(self) -> int:
        """Where clients connect first."""
        return self.servers[0].port

    def primaries(self) -> list[Server]:
        return self.servers

    def owner(self, key: str) -> Server:
        return self.primaries()[0]

    def __call__(self, command: str, key: str, *args: object) -> Any:
        """Sends a command to the key's primary."""
        return self.owner(key)(command, key, *args)

    def pipeline(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """Sends each command to its key's primary, and returns the replies in order."""
        pipes = {server: server.client.pipeline(transaction=False) for server in self.primaries()}
        owners = [self.owner(command[1]) for command in commands]
        for owner, command in zip(owners, commands, strict=True):
            pipes[owner].execute_command(*command)
        replies = {server: iter(pipe.execute()) for server, pipe in pipes.items()}
        return [next(replies[owner]) for owner in owners]

    def stat(self, name: str) -> int:
        """A field of INFO cacheshield, summed over the primaries."""
        return sum(s.client.info("cacheshield")[f"cacheshield_{name}"] for s in self.primaries())

    def describe(self, key: str) -> dict[str, Any]:
        """CACHE.INFO of the key."""
        fields = self("CACHE.INFO", key) or []
        return dict(zip(fields[::2], fields[1::2], strict=True))

    def hold(self, key: str, *options: object) -> str:
        """Takes the key's lease, as another process would, and returns the token."""
        token = self("CACHE.GETLOCK", key, "LEASE", "60s", *options)[2]
        assert token
        return token

    def store_stale(self, key: str, text: str, left: str = "1h") -> None:
        """Stores a value that is past its ttl, and is gone after `left`."""
        self("CACHE.SETJ", key, text, "1ms", "JITTER", 0, "STALE", left)
        eventually(f"{key} is stale", lambda: self.describe(key)["state"] == "stale")

    def wait_for(self, key: str) -> list[Any]:
        """A blocking read, on a new connection, since one that has taken a lease never blocks."""
        with redis.Redis(
            HOST, self.owner(key).port, decode_responses=True, socket_timeout=None
        ) as client:
            return client.execute_command("CACHE.GETLOCK", key, "WAIT", f"{PATIENCE}s")

    def await_waiters(self, count: int) -> None:
        eventually(f"{count} reads are waiting", lambda: self.stat("waiters") == count)

    def commands(self) -> Counter[str]:
        """How often the primaries have run each of the module's commands."""
        counts: Counter[str] = Counter()
        for server in self.primaries():
            for name, figures in server.client.info("commandstats").items():
                counts[name.upper().removeprefix("CMDSTAT_")] += figures["calls"]
        return Counter({name: n for name, n in counts.items() if name.startswith("CACHE.")})

    def calls(self, command: str) -> int:
        return self.commands()[command]

    def reset(self) -> None:
        for server in self.primaries():
            for command in ("FLUSHALL", "CACHE.RESETSTAT", "CONFIG RESETSTAT"):
                server(command)
        for server in self.servers:
            server("ACL", "LOG", "RESET")

    def renew(self) -> Self:
        """For the next scenario, which must meet no inbox or late command of an earlier one."""

        def is_idle() -> bool:
            for server in self.primaries():
                server.drop_applications()
            self.reset()
            return not any(map(self.stat, ("inboxes", "waiters", "leases")))

        eventually("no inbox, waiter or lease is left", is_idle)
        return self

    def has_loads(self) -> bool:
        return any(server("CACHE.LOADS", "RUNNING") for server in self.primaries())

    def close(self) -> None:
        for server in self.servers:
            server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Cluster(Standalone):
    kind = "cluster"
    _CONFIG = "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 120000"

    def __init__(self, *, module: bool = True) -> None:
        self.servers = [Server(self._CONFIG, module=module) for _ in range(3)]
        self._owners: list[Server] = []
        self._has_moved = False
        for at, server in enumerate(self.servers):
            first, end = len(self._owners), 16384 * (at + 1) // 3
            self._owners += [server] * (end - first)
            server("CLUSTER", "SET-CONFIG-EPOCH", at + 1)
            server("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for at, server in enumerate(self.servers):
            for other in self.servers[:at]:
                server("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        for server in self.servers:
            eventually("the cluster forms", lambda s=server: "state:ok" in s("CLUSTER", "INFO"))

    def owner(self, key: str) -> Server:
        return self._owners[key_slot(key.encode())]

    def add_primary(self) -> Server:
        """One that has no slots."""
        self.servers.append(new := Server(self._CONFIG))
        for other in self.servers[:-1]:
            new("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        name = new("CLUSTER", "MYID")
        for server in self.servers:
            eventually("all know it", lambda s=server: name in s("CLUSTER", "NODES"))
        eventually("it knows the slots", lambda: "state:ok" in new("CLUSTER", "INFO"))
        return new

    def renew(self) -> Self:
        assert not self._has_moved, "a scenario that moves a slot must be marked own_servers"
        return super().renew()

    def move(self, key: str) -> None:
        """Moves the key's slot to another shard."""
        slot, source = key_slot(key.encode()), self.owner(key)
        target = next(server for server in self.servers if server is not source)
        self._has_moved = True
        source_id, target_id = source("CLUSTER", "MYID"), target("CLUSTER", "MYID")
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        for name in source("CLUSTER", "GETKEYSINSLOT", slot, 1000):
            source("MIGRATE", HOST, target.port, name, 0, 10_000)
        for server in sorted(self.servers, key=lambda server: server is not target):
            server("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        self._owners[slot] = target
        eventually("the nodes agree on the move", self._agrees)

    def _agrees(self) -> bool:
        """A node that takes a slot before it knows the latest epoch can lose it to old gossip."""
        views = set()
        for server in self.servers:
            epoch = re.search(r"current_epoch:(\d+)", server("CLUSTER", "INFO"))[1]
            ranges = sorted((run[0], run[1], run[2][1]) for run in server("CLUSTER", "SLOTS"))
            views.add((epoch, *ranges))
        return len(views) == 1


class Sentinel(Standalone):
    kind = "sentinel"

    def __init__(self, *, module: bool = True) -> None:
        primary = Server(module=module)
        replica = Server(f"replicaof {HOST} {primary.port}", module=module)
        eventually(
            "the replica is in sync", lambda: replica.client.info()["master_link_status"] == "up"
        )
        config = f"sentinel monitor {SERVICE} {HOST} {primary.port} 1"
        self.servers = [Server(config, module=False, sentinel=True), primary, replica]
        # Or else a stall of 2 s would put off every failover for 30 s.
        self.servers[0]("SENTINEL", "DEBUG", "TILT-TRIGGER", 600_000)

    def primaries(self) -> list[Server]:
        _, port = self.servers[0]("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)
        return [server for server in self.servers if server.port == int(port)]

    def fail_over(self) -> None:
        """Promotes the replica, and ends the old primary."""
        (old,) = self.primaries()

        def done() -> bool:
            # Sentinel gives one up if its news is too old. One reply must show that it has, or a
            # second failover could undo a first that has just ended.
            seen = self.servers[0].client.sentinel_masters()[SERVICE]
            if seen["port"] == old.port and "failover" not in seen["flags"]:
                with suppress(redis.ResponseError):
                    self.servers[0]("SENTINEL", "FAILOVER", SERVICE)
            return self.primaries() != [old]

        eventually("Sentinel fails over", done)
        old.stop()


KINDS = {kind.kind: kind for kind in (Standalone, Cluster, Sentinel)}
