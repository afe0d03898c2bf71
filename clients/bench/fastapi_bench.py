"""Times a hit on a FastAPI route beside fastapi-cache's Redis backend, through the ASGI call."""

import asyncio
from collections.abc import Callable
from itertools import repeat
from typing import Any

import redis.asyncio
from fastapi import FastAPI
from fastapi_cache import FastAPICache
from fastapi_cache.backends.redis import RedisBackend
from fastapi_cache.decorator import cache as their_cache
from pydantic import BaseModel
from servers import HOST, Standalone
from timing import VALUES, Contender, heading, race, row

from cacheshield.fastapi import ShieldCache

HEADERS = {"host": "shop", "accept": "*/*", "user-agent": "bench", "authorization": "Bearer abc"}


class Item(BaseModel):
    id: int
    name: str
    tags: list[str]
    bio: str


def contender(decorate: Callable[..., Any], rows: int, loads: list[int]) -> Contender:
    app = FastAPI()

    @app.get("/items/{id}", response_model=list[Item])
    @decorate
    async def items(id: int) -> Any:
        loads.append(id)
        return [VALUES["300 B"]] * rows

    async def receive() -> Any:
        return {"type": "http.request"}

    async def send(message: Any) -> None:
        assert message.get("status", 200) == 200

    headers = [(name.encode(), text.encode()) for name, text in HEADERS.items()]
    scope = {"type": "http", "method": "GET", "query_string": b"", "headers": headers}
    return lambda path: app({**scope, "path": path}, receive, send)


def main() -> None:
    heading("A hit, µs", "response", "callers", "fastapi-cache", "Cacheshield", "ratio")
    with Standalone() as server, asyncio.Runner() as runner:
        client = redis.asyncio.Redis(host=HOST, port=server.port)
        FastAPICache.init(RedisBackend(client))
        cache = ShieldCache(client)
        decorators = {"theirs": their_cache(expire=3600), "ours": cache.route(ttl="1h")}
        for size, rows, callers in (("300 B", 1, 1), ("300 B", 1, 16), ("30 kB", 100, 1)):
            loads: list[int] = []
            path = f"/items/{rows}{callers}"
            apps = {name: contender(each, rows, loads) for name, each in decorators.items()}
            for call in apps.values():
                runner.run(call(path))
            contenders = {name: (call, repeat(path)) for name, call in apps.items()}
            times = race(contenders, runner, callers=callers, calls=48 // callers, rounds=30)
            assert len(loads) == len(apps), "every timed call must be a hit"
            theirs, ours = times.values()
            row(size, callers, f"{theirs.micros:.0f}", f"{ours.micros:.0f}", f"{ours.ratio:.2f}")
        runner.run(cache.shield.aclose())
        runner.run(client.aclose())


if __name__ == "__main__":
    main()
