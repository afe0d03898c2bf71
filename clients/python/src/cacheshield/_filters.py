"""Keeping a guard's Bloom filter complete.

A rebuild is a load like any other, of a companion key: that key's lease elects the builder, and its
freshness says when the next build is due. Unlike `BEGIN NX`, a lease passes on as soon as a builder
dies, and no caller can start a build between another's commit and its record of it.
"""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from itertools import islice
from typing import Any

from ._call import MISS, Call
from ._codec import JSON
from ._engine import Engine, checked
from ._errors import ShieldError
from ._loading import Loaded
from ._options import Duration, Item, Policy, count, span
from ._runtime import Interrupted
from ._server import BATCH

Items = Iterable[Item] | AsyncIterable[Item]


async def add(engine: Engine, name: str, items: Items) -> None:
    async for batch in _batches(items):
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
    call = Call(Policy(ttl=every, jitter=0, timeout=timeout), JSON, None, scan, False)

    async def build() -> None:
        token = await server.send(name, ("CACHE.BF.BEGIN", name, *shape))
        await add(engine, name, await engine.runtime.call(scan, call.deadline))
        if not await server.send(name, ("CACHE.BF.COMMIT", name, token)):
            raise ShieldError(f"the build of {name!r} timed out or was voided before it ended")

    force = () if await _trusted(engine, name) else (b"REFRESH",)
    try:
        fields = await server.send(record, (*server.read_args(call, record), *force))
        reply = server.accept(call, record, fields)
        # Another builder may have finished between the look at the filter and the grant.
        if reply.token is None or (reply.state != MISS and await _trusted(engine, name)):
            return False
        try:
            with loading.extending(call, [record]):
                await build()
        except Interrupted as interrupted:
            raise call.expired(name) from interrupted.__cause__
        except Exception:
            await loading.release(call, [record], call.policy.backoff)
            raise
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
