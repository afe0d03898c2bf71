"""Times each call of the Python package beside the bare client's commands for the same work."""

import asyncio
import json
from collections.abc import Iterator
from itertools import count, cycle
from typing import Any

import redis
import redis.asyncio
from servers import HOST, Cluster, Standalone
from timing import VALUES, Contender, heading, race, row

from cacheshield import AsyncShield, Shield

TTL, BATCH = 3600, 20
COLUMNS = ("hit", "decorator", "get", "get_many", "miss", "set", "invalidate")
Calls = dict[str, Contender]


def blocking(client: Any, value: Any) -> tuple[Calls, Any]:
    """The bare client's calls, and a loader."""
    get_all = client.mget if isinstance(client, redis.Redis) else client.mget_nonatomic

    def miss(key: str) -> None:
        client.get(key)
        client.set(key, json.dumps(value), ex=TTL)

    calls = {
        "hit": lambda key: json.loads(client.get(key).decode()),
        "get_many": lambda keys: [json.loads(data.decode()) for data in get_all(keys)],
        "miss": miss,
    }
    return calls, lambda key=None: value


def asynchronous(client: Any, value: Any) -> tuple[Calls, Any]:
    get_all = client.mget if isinstance(client, redis.asyncio.Redis) else client.mget_nonatomic

    async def hit(key: str) -> Any:
        return json.loads((await client.get(key)).decode())

    async def get_many(keys: list[str]) -> Any:
        return [json.loads(data.decode()) for data in await get_all(keys)]

    async def miss(key: str) -> None:
        await client.get(key)
        await client.set(key, json.dumps(value), ex=TTL)

    async def load(key: object = None) -> Any:
        return value

    return {"hit": hit, "get_many": get_many, "miss": miss}, load


def contenders(client: Any, shield: Any, value: Any) -> tuple[Calls, Calls]:
    bare, load = (blocking if isinstance(shield, Shield) else asynchronous)(client, value)
    bare["set"] = lambda key: client.set(key, json.dumps(value), ex=TTL)
    bare["invalidate"] = client.delete
    own = {
        "hit": lambda key: shield.get_or_load(key, load, ttl=TTL),
        "decorator": shield.cached("own:{key}", ttl=TTL)(load),
        "get": shield.get,
        "get_many": lambda keys: shield.get_many(keys, load, ttl=TTL),
        "miss": lambda key: shield.get_or_load(key, load, ttl=TTL),
        "set": lambda key: shield.set(key, value, ttl=TTL),
        "invalidate": shield.invalidate,
    }
    return bare, own


def arguments(call: str, owner: str, keys: int) -> Iterator[Any]:
    names = [f"{owner}:{at}" for at in range(keys)]
    if call == "decorator" and owner == "own":
        return cycle(range(keys))
    if call == "get_many":
        return cycle(names[at : at + BATCH] for at in range(0, keys, BATCH))
    if call in ("miss", "invalidate"):
        return (f"{owner}:new:{at}" for at in count())
    return cycle(names)


def measure(servers: Standalone, runner: asyncio.Runner | None, size: str, callers: int) -> None:
    library, kind = (redis.asyncio, AsyncShield) if runner else (redis, Shield)
    connect = library.RedisCluster if servers.kind == "cluster" else library.Redis
    shield = kind(client := connect(host=HOST, port=servers.port))
    large, text = size == "1 MB", json.dumps(VALUES[size], separators=(",", ":"))
    keys = 2 if large else 1000
    servers.reset()
    servers.pipeline([("SET", f"bare:{at}", text) for at in range(keys)])
    servers.pipeline([("CACHE.SETJ", f"own:{at}", text, TTL, "STALE", 0) for at in range(keys)])
    bare, own = contenders(client, shield, VALUES[size])
    cells = []
    for call in COLUMNS:
        # 64 callers of every call with a megabyte would take minutes, nearly all of it in JSON.
        if large and callers > 1 and call != "hit":
            cells.append("-")
            continue
        pair = {
            "bare": (bare.get(call, bare["hit"]), arguments(call, "bare", keys)),
            "own": (own[call], arguments(call, "own", keys)),
        }
        quoted = size == "300 B" and (
            call in ("hit", "decorator") or (call, callers) == ("miss", 1)
        )
        # A round is long enough that starting its callers counts for little.
        calls = 1 if large else 40 if callers == 1 or (runner and quoted) else 4
        calls = max(1, calls // 8) if call == "get_many" else calls
        rounds = (40 if callers == 1 else 7) if quoted else (1 if large and callers > 1 else 3)
        timings = race(pair, runner, callers=callers, calls=calls, rounds=rounds)
        micros, ratio = timings["own"]
        cell = f"{ratio:.2f}" if callers == 1 else f"{1 / ratio:.1f}"
        cells.append(f"{cell} ({micros:,.0f} µs)")
    row(f"{library.__name__}, {servers.kind}, {size}", *cells)
    for each in (shield, client):
        runner.run(each.aclose()) if runner else each.close()


def main() -> None:
    titles = {
        1: "Python, one caller: the time as a multiple of the bare client's. Less is better.",
        64: "Python, 64 callers: the rate as a multiple of the bare client's. More is better.",
    }
    with Standalone() as alone, Cluster() as cluster, asyncio.Runner() as runner:
        for callers, title in titles.items():
            heading(title, "", *COLUMNS)
            for servers in (alone, cluster):
                for size in VALUES:
                    for runtime in (None, runner):
                        measure(servers, runtime, size, callers)
