"""The Python contenders. Takes orders from rivals.py, one JSON line each."""

import asyncio
import json
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import cashews
import dogpile.cache
import redis
import redis.asyncio

from cacheshield import AsyncShield, Shield

HOST, PORT, VALUE = "127.0.0.1", int(sys.argv[1]), json.loads(sys.argv[2])
TTL = 3600
load_seconds = 0.0
load_ends: list[float] = []


def load() -> Any:
    time.sleep(load_seconds)
    load_ends.append(time.monotonic())
    return VALUE


async def load_async() -> Any:
    await asyncio.sleep(load_seconds)
    load_ends.append(time.monotonic())
    return VALUE


client = redis.Redis(HOST, PORT)
shield = Shield(client)
region = dogpile.cache.make_region().configure(
    "dogpile.cache.redis",
    expiration_time=TTL,
    arguments={"host": HOST, "port": PORT, "distributed_lock": True, "thread_local_lock": False},
)
THREADED: dict[str, Callable[[str], Any]] = {
    "redis-py": lambda key: json.loads(client.get(key).decode()),
    "Cacheshield on redis-py": lambda key: shield.get_or_load(key, load, ttl=TTL),
    "dogpile.cache": lambda key: region.get_or_create(key, load),
}

async_client = redis.asyncio.Redis(host=HOST, port=PORT)
async_shield = AsyncShield(async_client)
cashews.cache.setup(f"redis://{HOST}:{PORT}")


async def bare_async(key: str) -> Any:
    return json.loads((await async_client.get(key)).decode())


@cashews.cache(ttl=TTL, key="{key}", lock=True)
async def through_cashews(key: str) -> Any:
    return await load_async()


ASYNC: dict[str, Callable[[str], Awaitable[Any]]] = {
    "redis.asyncio": bare_async,
    "Cacheshield on redis.asyncio": lambda key: async_shield.get_or_load(key, load_async, ttl=TTL),
    "cashews": through_cashews,
}


def run_threads(get: Callable[[], Any], callers: int, calls: int) -> list[float]:
    """When each caller got its last answer."""
    ends: list[float] = []
    # Threads that exit would take the interpreter from those that still wait for an answer.
    everybody = threading.Barrier(callers)

    def caller() -> None:
        try:
            for _ in range(calls):
                value = get()
            if value == VALUE:
                ends.append(time.monotonic())
        finally:
            everybody.wait()

    threads = [threading.Thread(target=caller) for _ in range(callers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return ends


async def run_tasks(get: Callable[[], Awaitable[Any]], callers: int, calls: int) -> list[float]:
    async def caller() -> float:
        for _ in range(calls):
            value = await get()
        assert value == VALUE
        return time.monotonic()

    return await asyncio.gather(*(caller() for _ in range(callers)))


with asyncio.Runner() as runner:
    for line in sys.stdin:
        order = json.loads(line)
        name, key, size = order["name"], order["key"], (order["callers"], order["calls"])
        load_seconds, load_ends, began = order["load"], [], time.monotonic()
        if name in THREADED:
            ends = run_threads(partial(THREADED[name], key), *size)
        else:
            ends = runner.run(run_tasks(partial(ASYNC[name], key), *size))
        assert len(ends) == order["callers"]
        print(json.dumps({"began": began, "ended": max(ends), "loads": load_ends}), flush=True)
