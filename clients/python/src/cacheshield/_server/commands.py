"""Every command that the package sends is spelt here."""

import math
from collections.abc import Sequence
from functools import lru_cache

from .._call import Call
from .._link import Args, Command, Once
from .._policy import Life, Percent, Read
from .._store import Build, Fill, Invalidation, WireItem

_TAGS_AT_ONCE = 10_000
_NAMED_KEYS = 20


class Commands:
    def __init__(self, prefix: str, copies: float | None) -> None:
        """`copies` is `local_ttl`, if the local tier is on."""
        self.prefix = prefix
        self._copies = _option(b"COPIES", copies)
        self._keep = () if copies is None else (b"KEEP",)

    def read(self, key: str, options: Args) -> Command:
        key = self.prefix + key
        return (key, (b"CACHE.GETLOCK", key, *options))

    def guarded_read(self, key: str, name: str, item: WireItem, options: Args) -> Command:
        return self._on("CACHE.GETGUARD", key, self.prefix + name, item, *options)

    def batch_read(self, keys: Sequence[str], options: Args) -> Command:
        names = [self.prefix + key for key in keys]
        return (names[0], (b"CACHE.MGETLOCK", len(names), *names, *options))

    def read_options(self, call: Call, inbox: bytes, ticket: int | None) -> Args:
        """With no ticket, the caller follows the server's hints."""
        options = _read_options(call.read, ticket is not None)
        if call.batch and call.read.limit is not None:
            options += (b"ONELOAD", b"%s:%d" % (inbox, call.began))
        if ticket is None:
            return options
        left = b"%dms" % int(call.remaining() * 1000 + 1)
        return (*options, b"DEADLINE", left, b"INBOX", inbox, b"%d" % ticket, *self._keep)

    def read_inbox(self, inbox: bytes) -> Args:
        return ("CACHE.INBOX", inbox, *self._copies)

    def withdraw(self, key: str, inbox: bytes, tickets: range) -> Command:
        return (self.prefix + key, ("CACHE.WITHDRAW", inbox, tickets.start, len(tickets)))

    def peek(self, key: str, fresh: bool) -> Command:
        return self._on("CACHE.GET", key, *[b"FRESH"] * fresh)

    def fill(self, key: str, fill: Fill, token: bytes | None) -> Command:
        options = _life(fill.life, isinstance(fill.life.jitter, Percent))
        if token is not None:
            options += (b"TOKEN", token)
        elif fill.data is not None and fill.life.stale is None:
            # Otherwise it would be a plain string, of which no process may keep a copy.
            options += (b"STALE", b"0")
        if fill.tags:
            options += (b"TAGS", *self._counted(fill.tags))
        if fill.data is None:
            return self._on("CACHE.SETNULL", key, *options)
        return self._on("CACHE.SETJ", key, fill.data, *options)

    def put_string(self, key: str, fill: Fill, only_new: bool) -> Command:
        assert fill.data is not None
        life = Life(fill.life.ttl, fill.life.jitter)
        options = _life(life, isinstance(life.jitter, Percent))
        command = self._on("CACHE.SETJ", key, fill.data, *options, *[b"NX"] * only_new)
        return _once(command) if only_new else command

    def expire(self, key: str, ttl: float) -> Command:
        return self._on("CACHE.EXPIRE", key, _time(ttl))

    def increment(self, key: str, by: int) -> Command:
        return _once(self._on("CACHE.INCRBY", key, by))

    def release(self, key: str, token: bytes, backoff: float, passing: float) -> Command:
        options = _option(b"BACKOFF", backoff or None) + _option(b"PASS", passing or None)
        return self._on("CACHE.RELEASE", key, token, *options)

    def extend(self, key: str, token: bytes, lease: float) -> Command:
        return self._on("CACHE.EXTEND", key, token, _time(lease))

    def invalidate(self, key: str, request: Invalidation) -> Command:
        command = self._on(
            "CACHE.INVALIDATE",
            key,
            *_windows(request),
            *(() if request.if_equal is None else (b"IFEQ", request.if_equal)),
        )
        return _once(command) if request.once else command

    def invalidate_tags(
        self, tags: Sequence[str], request: Invalidation, inbox: bytes
    ) -> list[Args]:
        batches = [tags[at : at + _TAGS_AT_ONCE] for at in range(0, len(tags), _TAGS_AT_ONCE)]
        options = _windows(request) + ((b"COPIES", inbox) if self._copies else ())
        return [("CACHE.INVALIDATETAGS", *self._counted(batch), *options) for batch in batches]

    def add_items(self, name: str, items: Sequence[WireItem]) -> Command:
        return self._on("CACHE.BF.MADD", name, *items)

    def check_items(self, name: str, items: Sequence[WireItem]) -> Command:
        return self._on("CACHE.BF.CHECK", name, *items)

    def begin_build(self, build: Build, inbox: bytes | None) -> Command:
        return self._on(
            "CACHE.BF.BEGIN",
            *(build.name, build.error_rate, build.capacity, b"NX"),
            *_option(b"TIMEOUT", build.timeout),
            *_option(b"OLDER", build.every),
            *(() if inbox is None else (b"INBOX", inbox)),
        )

    def abort_build(self, name: str, token: bytes) -> Command:
        return self._on("CACHE.BF.ABORT", name, token)

    def commit_build(self, name: str, token: bytes) -> Command:
        return self._on("CACHE.BF.COMMIT", name, token)

    def _counted(self, tags: Sequence[str]) -> Args:
        return (len(tags), *(self.prefix + tag for tag in tags))

    def _on(self, name: str, key: str, *args: bytes | str | float) -> Command:
        key = self.prefix + key
        return (key, (name.encode(), key, *args))


def suspects(key: str, args: Args) -> str:
    """Names the keys of a command, for an error that doesn't say which one it is about."""
    if args and args[0] == b"CACHE.GETGUARD":
        return f"{key!r} or the filter {args[2]!r}"
    if args and args[0] == b"CACHE.MGETLOCK" and (count := int(args[1])) > 1:
        more = f" and {count - _NAMED_KEYS} more" if count > _NAMED_KEYS else ""
        return f"one of {list(args[2 : 2 + min(count, _NAMED_KEYS)])}{more}"
    return repr(key)


def _once(command: Command) -> Command:
    return (command[0], Once(command[1]))


def _time(seconds: float) -> bytes:
    if isinstance(seconds, Percent):
        return b"%f%%" % seconds
    return b"FOREVER" if seconds == math.inf else b"%dms" % round(seconds * 1000)


def _option(word: bytes, seconds: float | None) -> Args:
    return () if seconds is None else (word, _time(seconds))


def _windows(request: Invalidation) -> Args:
    return _option(b"STALE", request.stale or None) + _option(b"HOLD", request.hold or None)


@lru_cache(256)
def _read_options(read: Read, ticketed: bool) -> Args:
    return (
        b"BRIEF",
        *[b"AUTORELEASE"] * (read.autorelease and not ticketed),
        *[b"WAIT", b"0"] * (read.refresh and ticketed),
        *[b"QUEUE"] * (read.limit is not None and ticketed and not read.refresh),
        *[b"FRESH"] * read.fresh,
        *[b"REFRESH"] * read.refresh,
        *_option(b"LEASE", read.lease),
        *(() if read.beta is None else (b"BETA", read.beta)),
        *(() if read.limit is None else (b"LIMIT", *read.limit)),
    )


@lru_cache(256)
def _life(life: Life, percent: bool) -> Args:
    """`percent` keeps a percentage apart from as many seconds, which it equals."""
    return (
        *(() if life.ttl is None else (_time(life.ttl),)),
        *_option(b"JITTER", life.jitter),
        *_option(b"STALE", life.stale),
        *_option(b"DELTA", life.delta),
    )
