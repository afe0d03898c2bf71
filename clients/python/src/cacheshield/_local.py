"""The in-process tier. It holds bytes, so callers never share a mutable value."""

import math
import threading
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import TLRUCache

from ._call import Clock, Reply


class Copy(NamedTuple):
    data: bytes | None
    expires: float


class LocalTier:
    """Keeps a fresh reply for its `ms` or for `ttl`, whichever is shorter. A size of 0 is off.

    Time counts from before the command was sent. A reply is not kept if this process changed any
    key since then, because it may be older than the change.
    """

    def __init__(self, size: int, ttl: float, clock: Clock) -> None:
        self.on = size > 0
        self._copies: TLRUCache[str, Copy] = TLRUCache(size, lambda _, c, __: c.expires, clock)
        self._ttl = ttl
        self._clock = clock
        self._changed = -math.inf
        self._lock = threading.Lock()

    def get(self, key: str) -> Copy | None:
        with self._lock:
            return self._copies.get(key)

    def keep(self, key: str, reply: Reply, sent: float) -> None:
        life = self._ttl if reply.ms < 0 else min(self._ttl, reply.ms / 1000)
        with self._lock:
            if self.on and sent > self._changed:
                self._copies[key] = Copy(reply.data, sent + life)

    def clear(self) -> None:
        with self._lock:
            self._changed = self._clock()
            self._copies.clear()

    def forget(self, keys: Iterable[str]) -> None:
        if self.on:
            with self._lock:
                self._changed = self._clock()
                for key in keys:
                    self._copies.pop(key, None)
