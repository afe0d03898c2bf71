"""The calls that act as Redis's own do: exact times, plain strings, and no late retry."""

from collections.abc import Iterable, Mapping

from . import _checks as checks
from ._codec import Codec, round_trip
from ._durations import MILLISECOND, Duration, lifetime
from ._local import LocalTier
from ._policy import Life
from ._store import Fill, Invalidation, Store


class Plain:
    def __init__(self, store: Store, local: LocalTier, codec: Codec) -> None:
        self._store = store
        self._local = local
        self._codec = codec

    async def put(self, values: Mapping[str, object], ttl: Duration, only_new: bool) -> int:
        life, fills = Life(lifetime("ttl", ttl, MILLISECOND), jitter=0), {}
        for key, value in values.items():
            if value is None:
                raise ValueError(f"a plain string can't hold None, which {key!r} was given")
            fills[checks.text("a key", key)] = Fill(round_trip(self._codec, value)[0], life)
        try:
            return _count(await self._store.put_strings(fills, only_new))
        finally:
            self._local.forget(fills)

    async def touch(self, key: str, ttl: Duration) -> bool:
        key, length = checks.text("a key", key), lifetime("ttl", ttl, MILLISECOND)
        try:
            return await self._store.expire(key, length)
        finally:
            self._local.forget([key])

    async def incr(self, key: str, by: int) -> int | None:
        key = checks.text("a key", key)
        if not isinstance(by, int):
            raise TypeError(f"the increment must be a whole number, not {by!r}")
        try:
            return await self._store.increment(key, int(by))
        finally:
            self._local.forget([key])

    async def delete(self, keys: Iterable[str]) -> int:
        requests = dict.fromkeys(checks.distinct_keys(keys), Invalidation(once=True))
        try:
            return _count(await self._store.invalidate(requests))
        finally:
            self._local.forget(requests)


def _count(outcomes: Mapping[str, bool | Exception]) -> int:
    for outcome in outcomes.values():
        if isinstance(outcome, Exception):
            raise outcome
    return sum(outcome is True for outcome in outcomes.values())
