"""Shields for an application's tests. They need no server, and the test moves their clock.

shield = FakeShield(ttl=60)
shield.get_or_load("k", lambda: 1)
shield.clock.advance("61s")
assert shield.get("k") is None
"""

from typing import Unpack

from ._async_shield import AsyncShield
from ._base import Base
from ._config import Config
from ._durations import Duration, seconds
from ._engine import Engine
from ._fake import SESSION, FakeStore
from ._local import LocalTier, Session
from ._options import Settings
from ._runtime import Runtime, Tasks, Threads
from ._shield import Shield

__all__ = ["AsyncFakeShield", "Clock", "FakeShield"]


class Clock:
    """Time that stands still until the test moves it."""

    def __init__(self) -> None:
        self._microseconds = 0

    def __call__(self) -> float:
        return self._microseconds / 1e6

    def advance(self, duration: Duration) -> None:
        self._microseconds += round(seconds("the duration", duration) * 1e6)


class _Fake(Base):
    def _fake(self, runtime: Runtime, settings: Settings) -> None:
        self.clock = Clock()
        config = Config(settings)

        def build() -> Engine:
            local = LocalTier(config, self.clock)
            local.open(Session(SESSION))
            return Engine(FakeStore(self.clock), local, runtime, self.clock, config, id(self))

        self._start(build)

    def clear(self) -> None:
        """Forgets every value and filter. Decorated functions keep working."""
        self._engine.builder.close()
        self._engine = self._build()


class FakeShield(_Fake, Shield):
    """A `Shield` that has values, expiry, invalidation, tags and filters, but no waiting."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._fake(Threads(), settings)


class AsyncFakeShield(_Fake, AsyncShield):
    """`FakeShield` for asyncio."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._fake(Tasks(), settings)
