"""Every command that the package sends is spelt here."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .._link import Args
from .._policy import Life, Percent, Read
from .._store import Fill, Invalidation, WireItem


class Command(NamedTuple):
    key: str
    """What the command is routed by, with its prefix."""
    args: Args


class Commands:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def read(self, key: str, read: Read) -> Command:
        key = self.prefix + key
        return Command(key, ("CACHE.GETLOCK", key, *_read_options(read)))

    def guarded_read(self, key: str, read: Read, name: str, item: WireItem) -> Command:
        return self._on("CACHE.GETGUARD", key, self.prefix + name, item, *_read_options(read))

    def batch_read(self, keys: Sequence[str], read: Read) -> Command:
        names = [self.prefix + key for key in keys]
        return Command(names[0], ("CACHE.MGETLOCK", len(names), *names, *_read_options(read)))

    def blocking(self, read: Command, seconds: float) -> Args:
        return (*read.args, b"WAIT", _time(max(seconds, 0.001)))

    def peek(self, key: str, fresh: bool) -> Command:
        return self._on("CACHE.GET", key, *[b"FRESH"] * fresh)

    def fill(self, key: str, fill: Fill, token: bytes | None) -> Command:
        options = (*_life(fill.life), *(() if token is None else (b"TOKEN", token)))
        if fill.data is None:
            return self._on("CACHE.SETNULL", key, *options)
        return self._on("CACHE.SETJ", key, fill.data, *options)

    def release(self, key: str, token: bytes, backoff: float = 0) -> Command:
        return self._on("CACHE.RELEASE", key, token, *_option(b"BACKOFF", backoff or None))

    def releases_after(self, read: Args, reply: Any) -> list[Command]:
        """What gives up the leases in the reply to a command, if that was a read."""
        if read[0] == "CACHE.MGETLOCK":
            replies = list(zip(read[2:], reply, strict=False))
        else:
            replies = [(read[1], reply)] * (read[0] in ("CACHE.GETLOCK", "CACHE.GETGUARD"))
        grants = ((str(key).removeprefix(self.prefix), fields[2]) for key, fields in replies)
        return [self.release(key, token) for key, token in grants if token is not None]

    def extend(self, key: str, token: bytes, lease: float) -> Command:
        return self._on("CACHE.EXTEND", key, token, _time(lease))

    def invalidate(self, key: str, request: Invalidation) -> Command:
        return self._on(
            "CACHE.INVALIDATE",
            key,
            *_option(b"STALE", request.stale or None),
            *_option(b"HOLD", request.hold or None),
            *(() if request.if_equal is None else (b"IFEQ", request.if_equal)),
        )

    def describe(self, key: str) -> Command:
        return self._on("CACHE.INFO", key)

    def add_items(self, name: str, items: Sequence[WireItem]) -> Command:
        return self._on("CACHE.BF.MADD", name, *items)

    def check_items(self, name: str, items: Sequence[WireItem]) -> Command:
        return self._on("CACHE.BF.CHECK", name, *items)

    def begin_build(self, name: str, error_rate: float, capacity: int, timeout: float) -> Command:
        return self._on("CACHE.BF.BEGIN", name, error_rate, capacity, b"TIMEOUT", _time(timeout))

    def commit_build(self, name: str, token: bytes) -> Command:
        return self._on("CACHE.BF.COMMIT", name, token)

    def _on(self, name: str, key: str, *args: bytes | str | float) -> Command:
        key = self.prefix + key
        return Command(key, (name, key, *args))


def _time(seconds: float) -> bytes:
    if isinstance(seconds, Percent):
        return b"%f%%" % seconds
    return b"FOREVER" if seconds == math.inf else b"%dms" % round(seconds * 1000)


def _option(word: bytes, seconds: float | None) -> Args:
    return () if seconds is None else (word, _time(seconds))


@lru_cache(256)
def _read_options(read: Read) -> Args:
    return (
        *[b"AUTORELEASE"] * read.autorelease,
        *[b"FRESH"] * read.fresh,
        *[b"REFRESH"] * read.refresh,
        *_option(b"LEASE", read.lease),
        *(() if read.beta is None else (b"BETA", read.beta)),
        *(() if read.limit is None else (b"LIMIT", *read.limit)),
    )


def _life(life: Life) -> Args:
    return (
        *(() if life.ttl is None else (_time(life.ttl),)),
        *_option(b"JITTER", life.jitter),
        *_option(b"STALE", life.stale),
        *_option(b"DELTA", life.delta),
    )
