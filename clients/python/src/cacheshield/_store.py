"""The seam between the read loop and whatever holds the cache: a server, or the fake for tests.

Keys, tags and filter names cross it without their prefix. Times are in seconds.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from ._call import Call, Reply
from ._policy import Life

WireItem = str | bytes | int


class Fill(NamedTuple):
    data: bytes | None
    """None for a negative entry."""
    life: Life
    tags: tuple[str, ...] = ()


class Invalidation(NamedTuple):
    stale: float = 0
    hold: float = 0
    if_equal: bytes | None = None
    """Only while the key holds these bytes."""
    once: bool = False
    """Never sent again, as it may release a lock that somebody else takes next."""


class Build(NamedTuple):
    name: str
    capacity: int
    error_rate: float
    every: float
    """How long the last build stays good."""
    timeout: float


class Filters(Protocol):
    """Each call but `rejects` raises `UnavailableError` in an outage."""

    async def add(self, name: str, items: Sequence[WireItem]) -> None: ...

    async def rejects(self, name: str, items: Sequence[WireItem]) -> list[bool]:
        """Whether each item is ruled out. A filter that can't be reached rejects nothing."""

    async def begin(self, build: Build) -> bytes | None:
        """Starts a build and returns its token, unless one is running or none is due."""

    async def abort(self, name: str, token: bytes) -> None: ...

    async def commit(self, name: str, token: bytes) -> bool: ...


class Store(Protocol):
    """A read answers `DOWN` in an outage, and puts any token that it gets in the call's grants."""

    @property
    def filters(self) -> Filters: ...

    def guards(self, call: Call, key: str) -> bool:
        """Whether the read of this key asks the call's filter itself."""

    async def read(self, call: Call, key: str) -> Reply: ...

    async def read_many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]: ...

    async def wait(self, call: Call, timeout: float) -> dict[str, Reply]:
        """The next answers for keys that were `PENDING`, or none if `timeout` passes first."""

    def withdraw(self, call: Call) -> None:
        """Ends the call's waits."""

    async def peek(self, keys: Sequence[str], fresh: bool, timeout: float) -> dict[str, Reply]:
        """What the keys hold, without those that can't be reached. It takes no lease."""

    async def extend(self, call: Call) -> None:
        """Makes the call's leases last until its deadline."""

    async def fill(self, call: Call, fills: Mapping[str, Fill]) -> dict[str, bool | Exception]:
        """Uses the keys' grants, and says whether each value was stored. An error starts a pass."""

    async def release(
        self, call: Call, keys: Collection[str], backoff: float = 0, passing: float = 0
    ) -> None:
        """Gives the keys' grants up. Others then fail for `backoff`, or all load for `passing`."""

    async def put(self, key: str, fill: Fill, timeout: float) -> None:
        """A fill with no token."""

    async def put_strings(
        self, fills: Mapping[str, Fill], only_new: bool
    ) -> dict[str, bool | Exception]:
        """Stores values as plain strings, with no tags or stale window. Says which were stored."""

    async def expire(self, key: str, ttl: float) -> bool:
        """Gives a fresh value a new ttl. False if there is none."""

    async def increment(self, key: str, by: int) -> int | None:
        """Adds to a fresh value. None if there is none."""

    async def invalidate(self, keys: Mapping[str, Invalidation]) -> dict[str, bool | Exception]:
        """Says whether each key held anything."""

    async def invalidate_tags(
        self, tags: Sequence[str], request: Invalidation, reached: set[str]
    ) -> dict[int, int]:
        """Returns each session's count of notices.

        If it raises `UnavailableError`, `reached` has the primaries that it did reach.
        """

    def primary(self, key: str) -> str:
        """The name of the key's primary, as `reached` has it."""

    async def close(self) -> None: ...

    def abandon(self) -> None:
        """For a forked child, which must leave its parent's connections alone."""
