"""The Python package's plain calls and bridge, on a server and in the fake, and some refusals."""

# ruff: noqa: ANN001, ANN201, ANN202

import asyncio
import inspect
import socket
import socketserver
import threading

import pytest
from redis import Redis, ResponseError
from redis.asyncio import Redis as AsyncRedis
from servers import HOST, PATIENT

from cacheshield import AsyncShield, Guard, Shield, UnavailableError
from cacheshield.testing import AsyncFakeShield, FakeShield

pytestmark = pytest.mark.only("standalone")


@pytest.fixture(params=["server", "fake"])
def make(request, redis):
    if request.param == "fake":
        return AsyncFakeShield
    return lambda **settings: AsyncShield(
        AsyncRedis(host=HOST, port=redis.port), **PATIENT, **settings
    )


def test_the_plain_calls(make):
    async def scenario():
        async with make(prefix="p:") as shield:
            assert (await shield.incr("a"), await shield.touch("a", 5)) == (None, False)
            assert (await shield.add("a", 1, 60), await shield.add("a", 2, 60)) == (True, False)
            await shield.put_many({"b": [2], "c": 3}, "forever")
            assert (await shield.incr("a", 4), await shield.touch("a", "1h")) == (5, True)
            assert await shield.delete_many(["c", "d"]) == 1
            with pytest.raises(ValueError, match="None"):
                await shield.put_many({"c": 1, "d": None}, 60)
            assert await shield.peek_many(list("abcd")) == {"a": 5, "b": [2]}

    asyncio.run(scenario())


def test_the_bridge_stores_only_what_a_string_can_hold(make):
    async def load(keys):
        return {key: key for key in keys if key != "absent"}

    async def scenario():
        async with make(bridge=True, ttl=60, stale=60) as shield:
            keys = ["a", "b", "c", "tagged", "absent"]
            await shield.get_many(keys, load, tags=lambda v: ["t"] if v == "tagged" else [])
            assert await shield.peek_many(keys) == {"a": "a", "b": "b", "c": "c"}
            assert await shield.refresh("a", lambda: load(["new"]))
            await shield.set("b", 1, tags=["t"])
            await shield.invalidate("c", stale=60)
            assert await shield.peek_many(keys) == {"a": {"new": "new"}}

    asyncio.run(scenario())


class LosesOneReply(socketserver.BaseRequestHandler):
    """Relays commands, but closes in place of the first answer to one that names the key `cut`."""

    def handle(self):
        with socket.create_connection((HOST, self.server.target)) as redis:
            while command := self.request.recv(65536):
                redis.sendall(command)
                reply = redis.recv(65536)
                if b"\r\ncut\r\n" in command and self.server.armed.acquire(blocking=False):
                    return
                self.request.sendall(reply)


async def settled(result):
    return await result if inspect.isawaitable(result) else result


def connected(threads, port):
    shield, client = (Shield, Redis) if threads else (AsyncShield, AsyncRedis)
    return shield(client(host=HOST, port=port, protocol=2), **PATIENT)


ONCE = {
    "add": lambda shield: shield.add("cut", 1, 60),
    "incr": lambda shield: shield.incr("cut"),
    "delete": lambda shield: shield.delete_many(["cut"]),
}


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("call", ONCE)
def test_a_call_whose_reply_is_lost_is_not_sent_again(redis, call, threads):
    async def scenario(shield):
        with pytest.raises(UnavailableError):
            await settled(ONCE[call](shield))
        await settled(shield.close() if threads else shield.aclose())

    redis("SET", "cut", 1)
    with socketserver.ThreadingTCPServer((HOST, 0), LosesOneReply) as relay:
        relay.target, relay.armed, relay.daemon_threads = redis.port, threading.Lock(), True
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        try:
            asyncio.run(scenario(connected(threads, relay.server_address[1])))
        finally:
            relay.shutdown()
    assert redis("GET", "cut") == {"add": "1", "incr": "2", "delete": None}[call]


@pytest.mark.parametrize("threads", [True, False])
def test_an_idle_connection_that_was_closed_fails_no_such_call(redis, threads):
    async def scenario(shield):
        await settled(shield.touch("cut", 1))
        for call, result in zip(ONCE.values(), (True, 2, 1), strict=True):
            redis.servers[0]("CLIENT", "KILL", "TYPE", "normal")
            assert await settled(call(shield)) == result
        await settled(shield.close() if threads else shield.aclose())

    asyncio.run(scenario(connected(threads, redis.port)))


def test_a_wrong_type_names_its_key(redis):
    redis("LPUSH", "list", 1)
    with Shield(Redis(HOST, redis.port), ttl=60, **PATIENT) as shield:
        for call in (
            lambda: shield.get("list"),
            lambda: shield.get_or_load("list", int),
            lambda: shield.get_or_load("k", int, guard=Guard("list", 1)),
            lambda: shield.get_many(["k", "list"], dict.fromkeys),
        ):
            with pytest.raises(ResponseError, match=r"WRONGTYPE.*'list'"):
                call()


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match=r"local_size.*wait_connections"):
        FakeShield(local_size=1, wait_connections=0)
    with pytest.raises(ValueError, match="ttl is too long"):
        FakeShield(ttl="99999999999d")
