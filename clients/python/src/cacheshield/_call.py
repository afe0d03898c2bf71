"""One call in progress, and the replies that it gets."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._errors import LimitFullError, RecursiveLoadError, ShieldError, ShieldTimeoutError
from ._keys import item_of
from ._policy import Policy

Clock = Callable[[], float]
"""Seconds that never go back."""

HIT, STALE, NULL, MISS = b"hit", b"stale", b"null", b"miss"
WAIT, BUSY, FAILED = b"wait", b"busy", b"failed"
DOWN = b"down"
"""Not a state of the server's: it stands for a read that Redis could not answer."""
AGAIN = b"again"
"""Nor is this: it stands for the `failed` of a `RESHUFFLE`."""

RESHUFFLE = 0.001
"""A backoff that only empties the server's queue, so that the newest waiter can go first.

The server promotes its longest waiter, who has the least time left. Under steady traffic each would
start a load, give up and promote the next, and the key would never fill.
"""

tick = itertools.count().__next__
"""Orders the events of this process. Unlike a clock, it has no ties."""


class Reply(NamedTuple):
    state: bytes
    data: bytes | None = None
    token: bytes | None = None
    ms: int = 0


class Grant(NamedTuple):
    """A lease to fill with or release. `line` is the waiting connection that got it, if one did."""

    reply: Reply
    line: Any = None


@dataclass(slots=True)
class _Load:
    """A running loader, as the calls that it makes see it."""

    cache: object
    keys: Collection[str]
    call: "Call"
    running: bool = True


_current: ContextVar[_Load | None] = ContextVar("cacheshield_load", default=None)


def enclosing_load() -> _Load | None:
    # A task that a loader started keeps the loader's context after the load has ended.
    load = _current.get()
    return load if load is not None and load.running else None


def leave_loads() -> None:
    """For a forked child, in which the loader that forked it never ends."""
    _current.set(None)


class Call:
    """Every token that a call receives is in `grants` until it is filled with or released."""

    __slots__ = (
        "around",
        "batch",
        "began",
        "clock",
        "deadline",
        "grants",
        "load_began",
        "loader",
        "outer",
        "policy",
        "read",
        "waited",
    )

    def __init__(
        self, policy: Policy, loader: Callable[..., Any], clock: Clock, batch: bool = False
    ) -> None:
        self.policy = policy
        self.read = policy.read
        self.loader = loader
        self.around: object = None
        """The context manager in which a background loader runs."""
        self.batch = batch
        self.clock = clock
        self.began = tick()
        self.load_began = -1
        self.deadline = clock() + policy.timeout
        self.grants: dict[str, Grant] = {}
        self.waited = False
        self.outer = outer = enclosing_load()
        if outer is not None:
            self.deadline = min(self.deadline, clock() + outer.call.remaining())
            # The outer entry would pass an old value off as fresh.
            self.read = self.read._replace(fresh=True)

    def remaining(self) -> float:
        return max(0.0, self.deadline - self.clock())

    def depth(self) -> int:
        """How many loaders the call is inside."""
        return 0 if self.outer is None else self.outer.call.depth() + 1

    def abandonment(self) -> float:
        """The backoff with which to give up a load that was cut short."""
        return RESHUFFLE if self.waited else 0

    def again(self) -> Reply:
        """The longer a caller has waited, the later it asks again after a `RESHUFFLE`."""
        waited = self.policy.timeout - self.remaining()
        return Reply(AGAIN, ms=min(100, int(waited * 20)))

    def expired(self, key: str, state: bytes = WAIT) -> ShieldError:
        if state == BUSY:
            return LimitFullError(f"no room to load {key!r} before the timeout: the limit is full")
        return ShieldTimeoutError(f"no value for {key!r} before the timeout")

    def decode(self, data: bytes | None) -> Any:
        return None if data is None else self.policy.codec.decode(data)

    def guarded_item(self, key: str) -> str | bytes | int:
        assert self.policy.guard is not None
        item = self.policy.guard.item
        return item_of(item(key) if callable(item) else item)

    def refuse_recursion(self, cache: object, key: str) -> None:
        load = self.outer
        while load is not None:
            if load.running and load.cache == cache and key in load.keys:
                raise RecursiveLoadError(f"the loader of {key!r} asked for that same key")
            load = load.call.outer

    @contextmanager
    def loading(self, cache: object, keys: Collection[str]) -> Iterator[None]:
        """Marks the calls that the loader makes. Keys are the same only in the same `cache`."""
        load = _Load(cache, frozenset(keys), self)
        previous = _current.set(load)
        try:
            yield
        finally:
            load.running = False
            _current.reset(previous)

    def hand_over(self, keys: Collection[str], timeout: float) -> "Call":
        """A call of its own, with its own deadline, that takes over these keys' grants."""
        other = Call(self.policy._replace(guard=None), self.loader, self.clock, self.batch)
        other.deadline = self.clock() + timeout
        other.outer = None
        other.grants = {key: self.grants.pop(key) for key in keys}
        return other
