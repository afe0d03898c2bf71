"""The store of a shield with `bridge`, which leaves nothing in a key that GET can't read."""

from collections.abc import Collection, Mapping, Sequence

from ._call import DOWN, MISS, Call, Grant, Reply
from ._store import Fill, Invalidation, Store

_NO_LEASE = b"bridge"
"""Stands for a token, so that whoever misses loads."""


class BridgeStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.filters = store.filters
        self.put_strings, self.expire = store.put_strings, store.expire
        self.increment, self.invalidate_tags = store.increment, store.invalidate_tags
        self.primary, self.close, self.abandon = store.primary, store.close, store.abandon

    def guards(self, call: Call, key: str) -> bool:
        return False

    async def read(self, call: Call, key: str) -> Reply:
        return (await self.read_many(call, [key]))[key]

    async def read_many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]:
        replies = await self.peek(keys, True, call.policy.timeout)
        for key, reply in replies.items():
            if reply.state == MISS or call.read.refresh:
                call.grants[key] = Grant(_NO_LEASE)
                replies[key] = reply._replace(token=_NO_LEASE)
        return dict.fromkeys(keys, Reply(DOWN)) | replies

    async def wait(self, call: Call, timeout: float) -> dict[str, Reply]:
        raise AssertionError("no read of the bridge has to wait")

    def withdraw(self, call: Call) -> None:
        """No read has to wait."""

    async def peek(self, keys: Sequence[str], fresh: bool, timeout: float) -> dict[str, Reply]:
        return await self._store.peek(keys, True, timeout)

    async def extend(self, call: Call) -> None:
        """There are no leases."""

    async def fill(self, call: Call, fills: Mapping[str, Fill]) -> dict[str, bool | Exception]:
        await self.release(call, fills)
        strings = {key: fill for key, fill in fills.items() if _fits_a_string(fill)}
        others = [key for key in fills if key not in strings]
        if call.read.refresh:
            await self.invalidate(dict.fromkeys(others, Invalidation()))
        # A value that arrived during the load may be newer.
        stored = await self.put_strings(strings, not call.read.refresh)
        return stored | dict.fromkeys(others, False)

    async def release(
        self, call: Call, keys: Collection[str], backoff: float = 0, passing: float = 0
    ) -> None:
        for key in keys:
            del call.grants[key]

    async def put(self, key: str, fill: Fill, timeout: float) -> None:
        if _fits_a_string(fill):
            outcomes = await self.put_strings({key: fill}, False)
        else:
            outcomes = await self.invalidate({key: Invalidation()})
        if isinstance(error := outcomes[key], Exception):
            raise error

    async def invalidate(self, keys: Mapping[str, Invalidation]) -> dict[str, bool | Exception]:
        """A stale window or a hold would leave an entry behind."""
        return await self._store.invalidate(
            {key: request._replace(stale=0, hold=0) for key, request in keys.items()}
        )


def _fits_a_string(fill: Fill) -> bool:
    """A tagged value would outlive its tags' invalidation there."""
    return fill.data is not None and not fill.tags
