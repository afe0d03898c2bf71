"""One call in progress, and the replies that it gets."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._errors import LimitFullError, RecursiveLoadError, ShieldError, ShieldTimeoutError
from ._keys import item_of
from ._policy import Policy
from ._runtime import Flag
from ._turns import Place

Clock = Callable[[], float]
"""Seconds that never go back."""

HIT, STALE, NULL, MISS = b"hit", b"stale", b"null", b"miss"
WAIT, BUSY, FAILED = b"wait", b"busy", b"failed"
PENDING, NOINBOX = b"pending", b"noinbox"
DOWN = b"down"
"""Not a state of the server's: it stands for a read that Redis could not answer."""
FULL = b"full"
"""Nor is this: it stands for the `busy` of a read that asked to queue, which is final."""

tick = itertools.count().__next__
"""Orders the events of this process. Unlike a clock, it has no ties."""


class Reply(NamedTuple):
    state: bytes
    data: bytes | None = None
    token: bytes | None = None
    ms: int = 0
    keep_ms: int = 0
    """How long a copy may last, or -1 for no limit."""
    session: int | None = None
    """The session that will hear when the copy ends. With none, no copy may be kept."""


class Grant(NamedTuple):
    """A lease to fill with or release."""

    token: bytes
    ticket: int | None = None
    until: float = 0
    """The lease is known to last this long."""


@dataclass(slots=True)
class _Load:
    """A running loader, as the calls that it makes see it."""

    cache: object
    keys: Collection[str]
    call: "Call"
    place: Place | None
    """Its place under a limit, whether its own or one in which it has the turn."""
    running: bool = True
    outside: "Token[_Load | None] | None" = None

    def __enter__(self) -> None:
        self.outside = _current.set(self)

    def __exit__(self, *_: object) -> None:
        assert self.outside is not None
        self.running = False
        _current.reset(self.outside)


_current: ContextVar[_Load | None] = ContextVar("cacheshield_load", default=None)


def running_load() -> _Load | None:
    """The innermost loader that the caller is inside."""
    # A task that a loader started keeps the loader's context after the load has ended.
    load = _current.get()
    return load if load is not None and load.running else None


def leave_loads() -> None:
    """For a forked child, in which the loader that forked it never ends."""
    _current.set(None)


class Call:
    """Every token that a call receives is in `grants` until it is filled with or released."""

    around: object = None
    """The context manager in which a background loader runs."""
    bell: Flag | None = None
    """Set when there is mail."""
    place: Place | None = None
    """That of an enclosing load, if the call takes a turn in it."""

    def __init__(
        self, policy: Policy, loader: Callable[..., Any], clock: Clock, batch: bool = False
    ) -> None:
        self.policy = policy
        self.read = policy.read
        self.loader = loader
        self.batch = batch
        self.clock = clock
        self.began = tick()
        self.started = now = clock()
        self.deadline = now + policy.timeout
        self.grants: dict[str, Grant] = {}
        self.tickets: dict[str, int] = {}
        """Those whose answers the call has yet to take."""
        self.mail: dict[int, tuple[str, Any]] = {}
        """The key and the answer of each ticket that the inbox has delivered."""
        self.outer = running_load()
        if self.outer is not None:
            self._nest(self.outer)

    def _nest(self, outer: _Load) -> None:
        self.deadline = min(self.deadline, self.clock() + outer.call.remaining())
        limit = self.read.limit
        for load in self.enclosing():
            if limit is not None and load.place is not None and load.place.limit == limit.name:
                # It runs in that load's place, and must not queue behind it.
                self.place, limit = load.place, None
        # The outer entry would pass an old value off as fresh.
        self.read = self.read._replace(fresh=True, limit=limit)

    def enclosing(self) -> Iterator[_Load]:
        """The running loaders that the call is inside."""
        load = self.outer
        while load is not None:
            if load.running:
                yield load
            load = load.call.outer

    def elapsed(self) -> float:
        return self.clock() - self.started

    def remaining(self) -> float:
        left = self.deadline - self.clock()
        return left if left > 0 else 0.0

    def expired(self, key: str, state: bytes = WAIT) -> ShieldError:
        if state == FULL and self.remaining():
            return LimitFullError(
                f"no room to load {key!r}: the limit is full, and recent load times predict that"
                " its turn would not come before the timeout"
            )
        if state in (BUSY, FULL):
            return LimitFullError(f"no room to load {key!r} before the timeout: the limit is full")
        return ShieldTimeoutError(f"no value for {key!r} before the timeout")

    def decode(self, data: bytes | None) -> Any:
        return None if data is None else self.policy.codec.decode(data)

    def guarded_item(self, key: str) -> str | bytes | int:
        assert self.policy.guard is not None
        item = self.policy.guard.item
        return item_of(item(key) if callable(item) else item)

    def refuse_recursion(self, cache: object, key: str) -> None:
        if any(load.cache == cache and key in load.keys for load in self.enclosing()):
            raise RecursiveLoadError(f"the loader of {key!r} asked for that same key")

    def loading(self, cache: object, keys: Collection[str]) -> _Load:
        """Marks the calls that the loader makes. Keys are the same only in the same `cache`."""
        limit = self.policy.read.limit
        placed = self.grants or self.place
        return _Load(cache, frozenset(keys), self, Place(limit.name) if limit and placed else None)

    def hand_over(self, keys: Collection[str], timeout: float) -> "Call":
        """A call of its own, with its own deadline, that takes over these keys' grants."""
        other = Call(self.policy._replace(guard=None), self.loader, self.clock, self.batch)
        other.deadline = self.clock() + timeout
        other.outer, other.place, other.read = None, None, self.policy.read
        other.grants = {key: self.grants.pop(key) for key in keys}
        return other
