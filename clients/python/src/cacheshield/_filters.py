"""Keeping a guard's Bloom filter complete.

A rebuild is a load like any other, of a companion key: that key's lease elects the builder, and its
remaining life gives the age of the last build. Unlike `BEGIN NX`, a lease passes on as soon as a
builder dies, and no caller can start a build between another's commit and its record of it.
"""

from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any

from . import _checks as checks
from ._call import HIT, Call, Reply
from ._durations import LONGEST, MILLISECOND, Duration, lifetime
from ._engine import Engine
from ._errors import ShieldError
from ._keys import item_of
from ._loading import prepare
from ._options import Item
from ._policy import Policies

Items = Iterable[Item] | AsyncIterable[Item]

_ITEMS_AT_ONCE = 500
_RECORDS = Policies({"ttl": LONGEST, "jitter": 0})


async def add(engine: Engine, name: str, items: Items, call: Call | None = None) -> None:
    checks.text("a filter's name", name)
    if isinstance(items, str | bytes):
        raise TypeError("items must be a collection of items, not one string")
    batch = []
    async for item in engine.runtime.iterate(items):
        batch.append(item_of(item))
        if len(batch) == _ITEMS_AT_ONCE:
            if call is not None and not call.remaining():
                raise call.expired(name)
            await engine.store.filters.add(name, batch)
            batch = []
    if batch:
        await engine.store.filters.add(name, batch)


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
    checks.count("capacity", capacity, 1)
    store, record = engine.store, checks.text("a filter's name", name) + ":built"
    oldest = lifetime("every", every, MILLISECOND)
    call = Call(_RECORDS.of({"timeout": timeout}), checks.function("scan", scan), engine.clock)

    async def needed(last: Reply) -> bool:
        trusted = await store.filters.is_trusted(name)
        return (
            not trusted or last.state != HIT or LONGEST.total_seconds() - last.ms / 1000 >= oldest
        )

    async def build() -> None:
        token = await store.filters.begin(name, error_rate, capacity, call.policy.timeout)
        await add(engine, name, await engine.runtime.call(scan), call)
        if not await store.filters.commit(name, token):
            raise ShieldError(f"the build of {name!r} timed out or was voided before it ended")

    try:
        if not await needed((await store.peek([record], False, call.policy.timeout))[record]):
            return False
        reply = await engine.claim(call, record)
        # Another builder may have finished between the first look and the grant.
        if reply.token is None or not await needed(reply):
            return False
        await engine.loading.holding(call, [record], build())
        await engine.loading.fill(call, {record: prepare(call.policy, True)})
        return True
    finally:
        await store.release(call, list(call.grants))
