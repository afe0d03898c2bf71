"""A bound on the loads that one process runs at once."""

import threading

from ._call import Call
from ._runtime import Flag, Runtime


class Places:
    """A call has its place until it leaves or its deadline passes, since a loader may never end.

    The newest waiter is served first. When demand outruns the places, the oldest is always about to
    expire, so serving in order would spend every place on a call that fails.
    """

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._runtime = runtime
        self._count = count
        self._lock = threading.Lock()
        self._holders: dict[Call, Flag] = {}
        """Each with the flag that is set when it leaves."""
        self._waiting: dict[Call, Flag] = {}

    def take(self, call: Call) -> bool:
        """Takes a place if one is free now."""
        with self._lock:
            self._hand_out()
            if free := len(self._holders) < self._count:
                self._holders[call] = self._runtime.flag()
            return free

    async def wait_for(self, call: Call) -> bool:
        """Takes a place, unless the call's deadline passes first. Either way, `leave` follows."""
        with self._lock:
            turn = self._waiting[call] = self._runtime.flag()
        while True:
            with self._lock:
                self._hand_out()
                next_end = min(holder.remaining() for holder in (call, *self._holders))
            if turn.is_set() or await turn.wait(next_end):
                return True
            if not call.remaining():
                return False

    def leave(self, call: Call) -> None:
        with self._lock:
            self._waiting.pop(call, None)
            if (left := self._holders.pop(call, None)) is not None:
                left.set()
            self._hand_out()

    async def drain(self) -> None:
        """Waits until the places that are taken now are free."""
        with self._lock:
            holders = list(self._holders.items())
        for call, left in holders:
            await left.wait(call.remaining())

    def _hand_out(self) -> None:
        if len(self._holders) >= self._count:
            self._holders = {call: left for call, left in self._holders.items() if call.remaining()}
        while self._waiting and len(self._holders) < self._count:
            call, turn = self._waiting.popitem()
            self._holders[call] = self._runtime.flag()
            turn.set()
