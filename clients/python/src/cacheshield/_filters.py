"""Keeping a guard's Bloom filter complete.

A rebuild is a load like any other, of a companion key: that key's lease elects the builder, and its
remaining life gives the age of the last build. Unlike `BEGIN NX`, a lease passes on as soon as a
builder dies, and no caller can start a build between another's commit and its record of it.
"""

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from itertools import islice
from typing import Any

from ._call import HIT, Call, Reply
from ._codec import JSON
from ._engine import Engine, checked
from ._errors import ShieldError
from ._loading import Loaded
from ._options import Duration, Item, Policy, count, milliseconds, span
from ._server import BATCH

Items = Iterable[Item] | AsyncIterable[Item]

_RECORD_LIFE_MS = 3650 * 86_400_000


async def add(engine: Engine, name: str, items: Items, call: Call | None = None) -> None:
    async for batch in _batches(items):
        if call is not None and not call.remaining():
            raise call.expired(name)
        for answer in await engine.server.send(name, ("CACHE.BF.MADD", checked(name), *batch)):
            if isinstance(answer, Exception):
                raise answer


async def rebuild(
    engine: Engine,
    name: str,
    scan: Callable[[], Any],
    capacity: int,
    error_rate: float,
    every: Duration,
    timeout: Duration,
) -> bool:
    if not 0 < error_rate < 1:
        raise ValueError(f"error_rate must be between 0 and 1, not {error_rate!r}")
    shape = (error_rate, count("capacity", capacity, 1), b"TIMEOUT", span("timeout", timeout, 1))
    server, loading, record = engine.server, engine.loading, f"{checked(name)}:built"
    oldest = math.inf if every == "forever" else milliseconds("every", every, 1)
    policy = Policy(ttl=f"{_RECORD_LIFE_MS}ms", jitter=0, timeout=timeout)
    call = Call(policy, JSON, None, scan, False)

    async def needed(last: Reply) -> bool:
        due = last.state != HIT or _RECORD_LIFE_MS - last.ms >= oldest
        return due or not await _trusted(engine, name)

    async def build() -> None:
        token = await server.send(name, ("CACHE.BF.BEGIN", name, *shape))
        await add(engine, name, await engine.runtime.call(scan), call)
        if not await server.send(name, ("CACHE.BF.COMMIT", name, token)):
            raise ShieldError(f"the build of {name!r} timed out or was voided before it ended")

    try:
        if not await needed(await server.ask(call, record, ("CACHE.GET", record))):
            return False
        reply = await server.ask(call, record, (*server.read_args(call, record), b"REFRESH"))
        # Another builder may have finished between the first look and the grant.
        if reply.token is None or not await needed(reply):
            return False
        await loading.holding(call, [record], build())
        await loading.fill(call, {record: Loaded(True, b"true")}, call.began)
        return True
    finally:
        await loading.release(call, list(call.grants))


async def _trusted(engine: Engine, name: str) -> bool:
    info = await engine.server.send(name, ("CACHE.INFO", name)) or {}
    fields = info if isinstance(info, dict) else dict(zip(info[::2], info[1::2], strict=True))
    return fields.get(b"state") == b"trusted"


async def _batches(items: Items) -> AsyncIterator[list[Item]]:
    if isinstance(items, str | bytes):
        raise TypeError("items must be a collection of items, not one string")
    if not isinstance(items, AsyncIterable):
        rest = iter(items)
        while batch := list(islice(rest, BATCH)):
            yield batch
        return
    batch = []
    async for item in items:
        batch.append(item)
        if len(batch) == BATCH:
            yield batch
            batch = []
    if batch:
        yield batch
