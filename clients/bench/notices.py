"""Times the end of a Python process's local copy, from when another process sends an invalidation.

The reader looks at its copy every 0.1 ms or so, which is part of the figure.
"""

import asyncio
import multiprocessing
import time
from multiprocessing.connection import Connection
from statistics import quantiles

import redis
import redis.asyncio
from servers import HOST, Standalone
from timing import heading, row

from cacheshield import AsyncShield, Event, Shield

SAMPLES, PAUSE = 500, 0.0001


class Watcher:
    """Tells the other process when the key has a copy, and when a read first finds none."""

    def __init__(self, pipe: Connection) -> None:
        self.left = SAMPLES
        self._pipe = pipe
        self._copied = False

    def __call__(self, event: Event) -> None:
        if (event.name == "local_hit") != self._copied:
            self._copied = not self._copied
            self.left -= not self._copied
            self._pipe.send(self.began)

    def look(self) -> bool:
        self.began = time.monotonic()
        return self.left > 0


def on_threads(port: int, pipe: Connection) -> None:
    watcher = Watcher(pipe)
    with Shield(redis.Redis(HOST, port), local_size=10, on_event=watcher) as shield:
        while watcher.look():
            shield.get_or_load("k", lambda: 1, ttl="1h", tags=["t"])
            time.sleep(PAUSE)


def on_asyncio(port: int, pipe: Connection) -> None:
    async def watch() -> None:
        watcher, client = Watcher(pipe), redis.asyncio.Redis(host=HOST, port=port)
        async with AsyncShield(client, local_size=10, on_event=watcher) as shield:
            while watcher.look():
                await shield.get_or_load("k", lambda: asyncio.sleep(0, 1), ttl="1h", tags=["t"])
                # A timer of the event loop would take a millisecond.
                time.sleep(PAUSE)  # noqa: ASYNC251
                await asyncio.sleep(0)

    asyncio.run(watch())


def main() -> None:
    title = "From another process's invalidation to the end of a local copy, in Python, ms"
    heading(title, "", "median", "99th percentile", "longest")
    ways = {"key": ("CACHE.INVALIDATE", "k"), "tag": ("CACHE.INVALIDATETAGS", 1, "t")}
    context = multiprocessing.get_context("spawn")
    with Standalone() as servers:
        for name, reader in (("threads", on_threads), ("asyncio", on_asyncio)):
            for way, command in ways.items():
                ours, theirs = context.Pipe()
                process = context.Process(target=reader, args=(servers.port, theirs), daemon=True)
                process.start()
                theirs.close()
                lags = []
                for _ in range(SAMPLES):
                    ours.recv()
                    sent = time.monotonic()
                    servers.owner("k")(*command)
                    lags.append((ours.recv() - sent) * 1000)
                process.join()
                cuts = quantiles(lags, n=100)
                row(f"{name}, by {way}", *(f"{ms:.2f}" for ms in (cuts[49], cuts[98], max(lags))))
