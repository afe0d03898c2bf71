"""A store in memory, for users' tests. It has no waiting, limits, jitter or early refresh."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from redis import ResponseError

from ._call import FAILED, HIT, MISS, NULL, STALE, Call, Clock, Grant, Reply
from ._policy import Life
from ._store import Build, Fill, Invalidation, WireItem

SESSION = 0
"""It needs no notices, since only its own shield can change the fake."""
_NULL_TTL = 30.0
"""The server's default."""


class _Entry(NamedTuple):
    data: bytes | None
    fresh_until: float
    gone_at: float
    tags: tuple[str, ...]


class _Tag(NamedTuple):
    """A tag's last invalidation."""

    serial: int = -1
    held_until: float = -math.inf


class _FakeFilters:
    """Exact sets, so a test never meets a false positive."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._built: dict[str, float] = {}
        self._trusted: dict[str, set[bytes]] = {}
        self._building: dict[str, set[bytes]] = {}

    async def add(self, name: str, items: Sequence[WireItem]) -> None:
        for sets in (self._trusted, self._building):
            sets.get(name, set()).update(map(_bytes, items))

    async def rejects(self, name: str, items: Sequence[WireItem]) -> list[bool]:
        known = self._trusted.get(name)
        return [known is not None and _bytes(item) not in known for item in items]

    async def begin(self, build: Build) -> bytes | None:
        age = self._clock() - self._built.get(build.name, -math.inf)
        if build.name in self._building or age < build.every:
            return None
        self._building[build.name] = set()
        return b"build"

    async def abort(self, name: str, token: bytes) -> None:
        self._building.pop(name, None)

    async def commit(self, name: str, token: bytes) -> bool:
        self._trusted[name], self._built[name] = self._building.pop(name), self._clock()
        return True


class FakeStore:
    def __init__(self, clock: Clock) -> None:
        self.filters = _FakeFilters(clock)
        self._clock = clock
        self._entries: dict[str, _Entry] = {}
        self._tokens: dict[str, set[bytes]] = {}
        """Those that can still fill."""
        self._backoffs: dict[str, float] = {}
        self._holds: dict[str, float] = {}
        self._tags: dict[str, _Tag] = {}
        self._serials = itertools.count()

    def guards(self, call: Call, key: str) -> bool:
        return False

    async def read(self, call: Call, key: str) -> Reply:
        reply = self._look(key, call.read.fresh)
        if reply.state in (HIT, NULL) and not call.read.refresh:
            return reply._replace(keep_ms=reply.ms, session=SESSION)
        if (until := self._backoffs.get(key, -math.inf)) > self._clock():
            return Reply(FAILED, ms=self._ms(until)) if reply.state == MISS else reply
        tokens = self._tokens.setdefault(key, set())
        if tokens and reply.state != MISS:
            return reply
        tokens.add(token := b"%d" % next(self._serials))
        call.grants[key] = Grant(token)
        return reply._replace(token=token)

    async def read_many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]:
        return {key: await self.read(call, key) for key in keys}

    async def wait(self, call: Call, timeout: float) -> dict[str, Reply]:
        raise AssertionError("no read of the fake has to wait")

    def withdraw(self, call: Call) -> None:
        """No read has to wait."""

    async def peek(self, keys: Sequence[str], fresh: bool, timeout: float) -> dict[str, Reply]:
        return {key: self._look(key, fresh) for key in keys}

    async def extend(self, call: Call) -> None:
        """Leases never run out."""

    async def fill(self, call: Call, fills: Mapping[str, Fill]) -> dict[str, bool | Exception]:
        stored: dict[str, bool | Exception] = {}
        for key, fill in fills.items():
            granted = int(call.grants[key].token)
            overtaken = any(self._tag(tag).serial > granted for tag in fill.tags)
            stored[key] = self._use(call, key) and not overtaken
            if stored[key]:
                await self.put(key, fill, 0)
        return stored

    async def release(
        self, call: Call, keys: Collection[str], backoff: float = 0, passing: float = 0
    ) -> None:
        for key in keys:
            if self._use(call, key):
                self._backoffs[key] = self._clock() + backoff
                if passing:
                    self._entries.pop(key, None)

    async def put(self, key: str, fill: Fill, timeout: float) -> None:
        now = self._clock()
        holds = [self._holds.get(key, now), *(self._tag(tag).held_until for tag in fill.tags)]
        last = min((hold for hold in holds if hold > now), default=math.inf)
        fresh_until = min(now + (fill.life.ttl or _NULL_TTL), last)
        gone_at = min(fresh_until + (fill.life.stale or 0), last)
        self._void(key)
        self._entries[key] = _Entry(fill.data, fresh_until, gone_at, fill.tags)

    async def put_strings(
        self, fills: Mapping[str, Fill], only_new: bool
    ) -> dict[str, bool | Exception]:
        stored: dict[str, bool | Exception] = {}
        for key, fill in fills.items():
            stored[key] = not only_new or self._look(key, True).state != HIT
            if stored[key]:
                await self.put(key, Fill(fill.data, Life(fill.life.ttl)), 0)
        return stored

    async def expire(self, key: str, ttl: float) -> bool:
        if found := self._look(key, True).state == HIT:
            entry = self._entries[key]
            await self.put(key, Fill(entry.data, Life(ttl), entry.tags), 0)
        return found

    async def increment(self, key: str, by: int) -> int | None:
        if (data := self._look(key, True).data) is None:
            return None
        if not data.removeprefix(b"-").isdigit():
            raise ResponseError("value is not an integer or out of range")
        self._void(key)
        self._entries[key] = self._entries[key]._replace(data=b"%d" % (total := int(data) + by))
        return total

    async def invalidate(self, keys: Mapping[str, Invalidation]) -> dict[str, bool | Exception]:
        return {key: self._invalidate(key, request) for key, request in keys.items()}

    async def invalidate_tags(
        self, tags: Sequence[str], request: Invalidation, reached: set[str]
    ) -> dict[int, int]:
        until, ended = self._clock() + request.hold, set(tags)
        for tag in tags:
            self._tags[tag] = _Tag(next(self._serials), max(until, self._tag(tag).held_until))
        for key, entry in list(self._entries.items()):
            if not ended.isdisjoint(entry.tags):
                self._end(key, request.stale)
        return {}

    def primary(self, key: str) -> str:
        return ""

    async def close(self) -> None:
        """There is nothing to close."""

    def abandon(self) -> None:
        """There is nothing to share with a parent."""

    def _invalidate(self, key: str, request: Invalidation) -> bool:
        now, held = self._clock(), self._look(key, False)
        if request.if_equal not in (None, held.data):
            return False
        self._void(key)
        self._holds[key] = max(self._holds.get(key, now), now + request.hold)
        self._end(key, request.stale)
        return held.state != MISS

    def _end(self, key: str, stale: float) -> None:
        """Leaves a value, but not a negative entry, to be served as stale for at most so long."""
        now = self._clock()
        if (entry := self._entries.pop(key, None)) is not None and entry.data is not None:
            gone_at = min(entry.gone_at, now + stale)
            self._entries[key] = entry._replace(fresh_until=now, gone_at=gone_at)

    def _tag(self, name: str) -> _Tag:
        return self._tags.get(name, _Tag())

    def _look(self, key: str, fresh: bool) -> Reply:
        now, entry = self._clock(), self._entries.get(key)
        if entry is not None and now < entry.fresh_until:
            state = NULL if entry.data is None else HIT
            return Reply(state, entry.data, ms=self._ms(entry.fresh_until))
        if entry is not None and now < entry.gone_at and not fresh:
            return Reply(STALE, entry.data, ms=self._ms(entry.gone_at))
        return Reply(MISS)

    def _use(self, call: Call, key: str) -> bool:
        """Whether the call's token was still good."""
        token, tokens = call.grants.pop(key).token, self._tokens.get(key, set())
        good = token in tokens
        tokens.discard(token)
        return good

    def _void(self, key: str) -> None:
        self._tokens.pop(key, None)
        self._backoffs.pop(key, None)

    def _ms(self, end: float) -> int:
        return -1 if end == math.inf else math.ceil((end - self._clock()) * 1000)


def _bytes(item: WireItem) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode()
