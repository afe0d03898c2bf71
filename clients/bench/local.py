"""Times the Python package's local hit beside those of redis-py and cashews."""

import asyncio
import json
from itertools import cycle
from typing import Any

import cashews
import redis
import redis.asyncio
from redis.cache import CacheConfig
from servers import HOST, Standalone
from timing import VALUES, Contender, heading, race, row

from cacheshield import AsyncShield, Shield

KEYS, TTL, VALUE = 1000, 3600, VALUES["300 B"]


def load(key: object = None) -> Any:
    return VALUE


async def load_async(key: object = None) -> Any:
    return VALUE


def shields(kind: Any, client: Any, loader: Any) -> dict[str, Contender]:
    calls = {}
    for mode, decoded in (("", False), (", `local_decoded`", True)):
        # An event loop doesn't read its inbox while a round of local hits keeps it busy.
        shield = kind(client, local_size=2 * KEYS, local_ttl="10s", local_decoded=decoded)
        name = f"`{kind.__name__}`{mode}"
        calls[name] = lambda key, shield=shield: shield.get_or_load(key, loader, ttl=TTL)
        calls[f"{name}, decorator"] = shield.cached("d:{key}", ttl=TTL)(loader)
    return calls


def report(title: str, calls: dict[str, Contender], runner: asyncio.Runner | None) -> None:
    """The first contender is the peer."""
    heading(title, "", "µs", "times quicker")
    keys = [str(at) for at in range(KEYS)]
    contenders = {name: (call, cycle(keys)) for name, call in calls.items()}
    race(contenders, runner, calls=KEYS, rounds=2)
    for name, (micros, ratio) in race(contenders, runner, calls=KEYS, rounds=21).items():
        row(name, f"{micros:.1f}", f"{1 / ratio:.1f}")


async def cashews_tier(port: int) -> cashews.Cache:
    cache = cashews.Cache()
    cache.setup(f"redis://{HOST}:{port}", client_side=True)
    await cache.init()
    for at in range(KEYS):
        await cache.set(str(at), VALUE, expire=TTL)
    assert await cache.get("0") == VALUE
    return cache


def main() -> None:
    with Standalone() as servers, asyncio.Runner() as runner:
        servers.pipeline([("SET", f"bare:{at}", json.dumps(VALUE)) for at in range(KEYS)])
        peer = redis.Redis(HOST, servers.port, protocol=3, cache_config=CacheConfig())
        calls = {
            "redis-py's client-side cache": lambda k: json.loads(peer.get("bare:" + k).decode())
        }
        calls |= shields(Shield, redis.Redis(HOST, servers.port), load)
        report("A local hit on threads, 300 B, 1,000 keys", calls, None)

        cache = runner.run(cashews_tier(servers.port))
        calls = {"cashews' client-side tier": lambda key: cache.get(key)}
        calls |= shields(AsyncShield, redis.asyncio.Redis(host=HOST, port=servers.port), load_async)
        report("A local hit on asyncio, 300 B, 1,000 keys", calls, runner)
        runner.run(cache.close())
