"""The in-process tier. It holds bytes, so callers never share a mutable value."""

import threading
from time import monotonic
from typing import NamedTuple

from cachetools import TLRUCache


class Copy(NamedTuple):
    data: bytes | None
    expires: float


class LocalTier:
    """Keeps a fresh reply for its `ms` or for `ttl`, whichever is shorter.

    Time counts from before the command was sent. A reply is not kept if this process changed any
    key since then, because it may be older than the change.
    """

    def __init__(self, size: int, ttl: float) -> None:
        self._copies: TLRUCache[str, Copy] = TLRUCache(size, lambda _, copy, __: copy.expires)
        self._ttl = ttl
        self._changed = 0.0
        self._lock = threading.Lock()

    def get(self, key: str) -> Copy | None:
        with self._lock:
            return self._copies.get(key)

    def keep(self, key: str, data: bytes | None, ms: int, sent: float) -> None:
        life = self._ttl if ms < 0 else min(self._ttl, ms / 1000)
        with self._lock:
            if sent > self._changed:
                self._copies[key] = Copy(data, sent + life)

    def forget(self, key: str) -> None:
        with self._lock:
            self._changed = monotonic()
            self._copies.pop(key, None)
