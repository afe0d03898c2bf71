"""One call in progress, and the replies that it gets."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from ._codec import Codec
from ._errors import LimitFullError, RecursiveLoadError, ShieldError, ShieldTimeoutError
from ._options import Guard, Policy

HIT, STALE, NULL, MISS = b"hit", b"stale", b"null", b"miss"
WAIT, BUSY, FAILED = b"wait", b"busy", b"failed"
DOWN = b"down"
"""Not a state of the server's: it stands for a read that Redis could not answer."""
AGAIN = b"again"
"""Nor is this: it stands for the `failed` of a `RESHUFFLE`."""

RESHUFFLE = 1
"""A backoff, in ms, that only empties the server's queue, so that the newest waiter can go first.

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


class Line(NamedTuple):
    """A connection that is kept for waiting."""

    primary: str
    connection: Any


class Grant(NamedTuple):
    """A lease to settle. `line` is the waiting connection that was granted it, if one was."""

    reply: Reply
    line: Line | None = None


@dataclass(slots=True)
class _Load:
    """A running loader, as the calls that it makes see it."""

    client: object
    keys: Collection[str]
    deadline: float
    outer: "_Load | None"
    depth: int
    running: bool = True


_current: ContextVar[_Load | None] = ContextVar("cacheshield_load", default=None)
enclosing_load = _current.get


def leave_loads() -> None:
    """For a forked child, in which the loader that forked it never ends."""
    _current.set(None)


class Call:
    """Every token that a call receives is in `grants` until it is filled with or released."""

    __slots__ = (
        "batch",
        "began",
        "codec",
        "deadline",
        "grants",
        "guard",
        "loader",
        "outer",
        "policy",
        "waited",
    )

    def __init__(
        self,
        policy: Policy,
        codec: Codec,
        guard: Guard | None,
        loader: Callable[..., Any],
        batch: bool,
    ) -> None:
        self.policy = policy
        self.codec = codec
        self.guard = guard
        self.loader = loader
        self.batch = batch
        self.began = tick()
        self.deadline = monotonic() + policy.timeout
        self.grants: dict[str, Grant] = {}
        self.waited = False
        outer = _current.get()
        # A task that a loader started keeps the loader's context after the load has ended.
        self.outer = outer if outer is not None and outer.running else None
        if self.outer is not None:
            self.deadline = min(self.deadline, self.outer.deadline)

    def remaining(self) -> float:
        return max(0.0, self.deadline - monotonic())

    def depth(self) -> int:
        """How many loaders the call is inside."""
        return 0 if self.outer is None else self.outer.depth

    def abandonment(self) -> int:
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
        return None if data is None else self.codec.decode(data)

    def refuse_recursion(self, client: object, key: str) -> None:
        load = self.outer
        while load is not None:
            if load.running and load.client is client and key in load.keys:
                raise RecursiveLoadError(f"the loader of {key!r} asked for that same key")
            load = load.outer

    @contextmanager
    def loading(self, client: object, keys: Collection[str]) -> Iterator[None]:
        load = _Load(client, frozenset(keys), self.deadline, self.outer, self.depth() + 1)
        previous = _current.set(load)
        try:
            yield
        finally:
            load.running = False
            _current.reset(previous)

    def hand_over(self, keys: Collection[str], timeout: float) -> "Call":
        """A call of its own, with its own deadline, that takes over these keys' grants."""
        heir = Call(self.policy, self.codec, None, self.loader, self.batch)
        heir.deadline = monotonic() + timeout
        heir.outer = None
        heir.grants = {key: self.grants.pop(key) for key in keys}
        return heir
