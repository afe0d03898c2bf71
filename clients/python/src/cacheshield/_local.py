"""The local tier: copies of values, each served only while its session would hear of a change.

A session stands for an inbox on one primary. docs/inbox.md has the rules that are followed here.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._call import DOWN, Clock, Reply, tick
from ._codec import Codec
from ._config import Config
from ._policy import Policy

ABSENT: Any = object()
"""What a look-up gives when there is no copy to serve."""

_BUSY_HITS, _BUSY_AGE = 100, 1.0
"""After so many hits and seconds a copy is read again, so that eviction sees the key in use."""
_MOST_CHANCES = 32


@dataclass(slots=True, eq=False)
class Session:
    id: int
    notices: int = 0
    awaited: int = 0
    """The count of notices that includes this process's own invalidations of tags."""
    alive_until: float = math.inf
    serves_until: float = math.inf
    """The same, or the past while a notice is awaited."""
    cleared: int = field(default_factory=tick)
    """No read that was sent before this may leave a copy."""


@dataclass(slots=True)
class _Copy:
    data: bytes | None
    session: Session
    expires: float
    beta: float
    """That of its read. The server leaves time for an early refresh that is this eager."""
    busy_from: float
    hits: int = 0
    spared_at: int = 0
    """Its hits when eviction last passed it over."""
    decoded: tuple[Codec | None, Any] = (None, None)


class Flight(NamedTuple):
    """A read whose replies may become copies."""

    keys: Iterable[str]
    began: int
    sent: float
    beta: float


class LocalTier:
    """Look-ups take no lock. A size of 0 is off."""

    def __init__(self, config: Config, clock: Clock) -> None:
        self.on = config.local_size > 0
        self._size = config.local_size
        self._ttl = config.local_ttl
        self._keeps_decoded = config.local_decoded
        self._clock = clock
        self._lock = threading.Lock()
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        self._sessions: dict[int, Session] = {}
        self._flights: dict[str, Flight] = {}
        """The one read that may leave a copy of each key. A change to the key strikes it off."""

    def get(self, key: str, policy: Policy) -> Any:
        """The value, or `ABSENT`, as one caller of a busy copy also gets now and then."""
        copy = self._copies.get(key)
        if copy is None:
            return ABSENT
        now, beta = self._clock(), policy.read.beta
        if now >= copy.expires or now >= copy.session.serves_until or (beta and beta > copy.beta):
            return ABSENT
        if self._copies.get(key) is not copy:
            # Another thread has just dropped it, and then let its session serve again.
            return ABSENT
        if copy.hits >= _BUSY_HITS and now >= copy.busy_from:
            copy.hits, copy.spared_at, copy.busy_from = 0, -1, now + _BUSY_AGE
            return ABSENT
        copy.hits += 1
        codec, value = copy.decoded
        if codec is policy.codec or copy.data is None:
            return value
        try:
            value = policy.codec.decode(copy.data)
        except Exception:
            self.forget([key])
            return ABSENT
        if self._keeps_decoded:
            copy.decoded = policy.codec, value
        return value

    def watch(self, keys: Iterable[str], policy: Policy) -> Flight:
        """Call it before sending a read, and `land` afterwards, whatever happens."""
        flight = Flight(keys, tick(), self._clock(), policy.read.beta or 0)
        with self._lock:
            for key in keys:
                self._flights.setdefault(key, flight)
        return flight

    def land(self, flight: Flight, replies: Mapping[str, Reply]) -> None:
        with self._lock:
            for key in flight.keys:
                if self._flights.get(key) is flight:
                    del self._flights[key]
                    if (reply := replies.get(key)) is not None and reply.state != DOWN:
                        self._replace(key, reply, flight)

    def forget(self, keys: Iterable[str]) -> None:
        if self.on:
            with self._lock:
                self._forget(keys)

    def clear(self) -> None:
        self.await_notices({})

    def await_notices(self, counts: Mapping[int, int]) -> None:
        """Holds each session's copies back until it has its count, and ends those of the others."""
        with self._lock:
            for session in self._sessions.values():
                if session.id not in counts:
                    self._empty(session)
                elif counts[session.id] > max(session.notices, session.awaited):
                    session.awaited, session.serves_until = counts[session.id], -math.inf

    def open(self, session: Session) -> Session:
        with self._lock:
            self._sessions[session.id] = session
        return session

    def hear(self, session: Session, notices: int, keys: list[str], asked: float) -> None:
        """Takes an inbox's answer to a read that was sent at `asked`."""
        with self._lock:
            if notices - session.notices > len(keys) or self._clock() >= session.alive_until:
                self._empty(session)
            self._forget(keys)
            session.notices, session.alive_until = notices, asked + self._ttl
            if notices >= session.awaited:
                session.serves_until = session.alive_until

    def empty(self, session: Session) -> None:
        with self._lock:
            self._empty(session)

    def close(self, session: Session) -> None:
        with self._lock:
            self._sessions.pop(session.id, None)
            self._empty(session)

    def _forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._copies.pop(key, None)
            self._flights.pop(key, None)

    def _empty(self, session: Session) -> None:
        # Other threads must not be served from it while this one looks through the copies.
        until, session.serves_until, session.cleared = session.serves_until, -math.inf, tick()
        for key in [key for key, copy in self._copies.items() if copy.session is session]:
            del self._copies[key]
        session.serves_until = until

    def _replace(self, key: str, reply: Reply, flight: Flight) -> None:
        session = None if reply.session is None else self._sessions.get(reply.session)
        if session is None or session.cleared > flight.began or reply.token is not None:
            self._copies.pop(key, None)
            return
        expires = math.inf if reply.keep_ms < 0 else flight.sent + reply.keep_ms / 1000
        copy = _Copy(reply.data, session, expires, flight.beta, flight.sent + _BUSY_AGE)
        if (old := self._copies.get(key)) is not None:
            copy.spared_at = -1
            if old.data == copy.data:
                copy.decoded = old.decoded
        elif len(self._copies) >= self._size:
            self._evict()
        self._copies[key] = copy

    def _evict(self) -> None:
        """Drops the oldest copy that has had no hit since it was last passed over."""
        for _ in range(_MOST_CHANCES):
            key, copy = next(iter(self._copies.items()))
            if copy.hits == copy.spared_at:
                break
            copy.spared_at = copy.hits
            self._copies.move_to_end(key)
        self._copies.popitem(last=False)
