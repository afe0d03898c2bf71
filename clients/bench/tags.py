"""Times the invalidation of one tag that many entries have, beside cashews' `delete_tags`."""

import asyncio
import json
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import cashews
import redis.asyncio
from servers import HOST, Standalone
from timing import VALUES, heading, row

from cacheshield import AsyncShield

VALUE, TTL, AT_ONCE = VALUES["300 B"], 3600, 5000


def fill(servers: Standalone, entries: int, commands: Callable[[list[str]], Sequence[Any]]) -> None:
    for first in range(0, entries, AT_ONCE):
        servers.pipeline(
            commands([f"k:{at}" for at in range(first, min(first + AT_ONCE, entries))])
        )


async def own(servers: Standalone, entries: int) -> float:
    text, last = json.dumps(VALUE), f"k:{entries - 1}"
    fill(
        servers, entries, lambda keys: [("CACHE.SETJ", k, text, TTL, "TAGS", 1, "t") for k in keys]
    )
    async with AsyncShield(redis.asyncio.Redis(host=HOST, port=servers.port)) as shield:
        assert await shield.get(last) == VALUE
        began = perf_counter()
        await shield.invalidate_tags(["t"])
        took = perf_counter() - began
        assert await shield.get(last) is None
    return took


async def rival(servers: Standalone, entries: int) -> float:
    """An entry that cashews writes shows its layout: the value's bytes and the tag's set."""
    cache, last = cashews.Cache(), f"k:{entries - 1}"
    cache.setup(f"redis://{HOST}:{servers.port}")
    await cache.set("k:0", VALUE, expire=TTL, tags=["t"])
    with redis.Redis(HOST, servers.port) as client:
        data, (members,) = client.get("k:0"), set(client.keys()) - {b"k:0"}

    def commands(keys: list[str]) -> list[Any]:
        return [*(("SET", key, data, "EX", TTL) for key in keys), ("SADD", members.decode(), *keys)]

    fill(servers, entries, commands)
    assert await cache.get(last) == VALUE
    began = perf_counter()
    await cache.delete_tags("t")
    took = perf_counter() - began
    assert servers.owner("").client.dbsize() == 0
    await cache.close()
    return took


def main(entries: int) -> None:
    heading(f"Invalidating one tag of {entries:,} entries", "", "ms", "times as long")
    times = {}
    for name, contender in (("`invalidate_tags`", own), ("cashews' `delete_tags`", rival)):
        with Standalone() as servers:
            times[name] = asyncio.run(contender(servers, entries))
    for name, took in times.items():
        row(name, f"{took * 1000:,.2f}", f"{took / next(iter(times.values())):,.0f}")
