"""How the callers of one process share work.

One caller, the pilot, works while the rest follow. An outcome carries the tick at which it was
known to be current, and only a caller that began before that tick may take it. A later caller may
have seen an invalidation, from any process, that the outcome predates, so it flies again.
"""

import threading
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from ._call import Call
from ._runtime import Flag, Runtime

T = TypeVar("T")


class Flight(Generic[T]):
    def __init__(self, landed: Flag, state: bytes, pilot: Call) -> None:
        self.pilot = pilot
        self.landed = landed
        self.open = True
        """Until it is claimed. Whoever claims a flight must land it."""
        self.outcome: T | None = None
        self.as_of = -1
        self.newest = -1
        """When the newest member began."""
        self.state = state
        """What the pilot is waiting for, which names a follower's error at its deadline."""

    def land(self, outcome: T | None, as_of: int) -> None:
        self.outcome, self.as_of = outcome, as_of
        self.landed.set()


class Flights(Generic[T]):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._open: dict[Hashable, Flight[T]] = {}

    async def share(
        self,
        name: Hashable,
        call: Call,
        key: str,
        state: bytes,
        pilot: Callable[[Flight[T]], Awaitable[T | None]],
    ) -> T:
        """What `pilot` returns if this caller runs it, or else the outcome that it follows."""
        while True:
            with self._lock:
                flight = self._open.get(name)
                # A thread can stay in its loader past its deadline, perhaps for ever.
                if flight is None or not flight.pilot.remaining():
                    flight = self._open[name] = Flight(self._runtime.flag(), state, call)
                piloting = flight.pilot is call
                flight.newest = max(flight.newest, call.began)
            if piloting:
                try:
                    if (own := await pilot(flight)) is not None:
                        return own
                finally:
                    self.land(name, None, -1, flight)
            elif not (
                await flight.landed.wait(min(call.remaining(), flight.pilot.remaining()))
                or call.remaining()
            ):
                raise call.expired(key, flight.state)
            if flight.outcome is not None and call.began < flight.as_of:
                return flight.outcome
            if call.began < flight.newest:
                # The newest member has the most time left, so it makes the best pilot.
                await self._runtime.sleep(0)

    def claim(self, name: Hashable, only: Flight[T] | None = None) -> Flight[T] | None:
        """Closes the open flight of that name, if there is one, to new members."""
        with self._lock:
            flight = self._open.get(name)
            if flight is None or only not in (None, flight):
                return None
            flight.open = False
            return self._open.pop(name)

    def land(
        self, name: Hashable, outcome: T | None, as_of: int, only: Flight[T] | None = None
    ) -> None:
        if (flight := self.claim(name, only)) is not None:
            flight.land(outcome, as_of)
