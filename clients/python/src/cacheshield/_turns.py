"""A load's place under a limit, which the calls made inside its loader use one at a time."""

import threading
from asyncio import AbstractEventLoop
from contextlib import suppress

from ._runtime import Runtime


class Turn:
    def __init__(self, runtime: Runtime) -> None:
        self.begun = runtime.flag()
        self.thread = threading.get_ident()
        self.loop: AbstractEventLoop | None = runtime.loop()

    def begin(self) -> None:
        """The turn before may have ended in another thread."""
        if self.loop is None:
            self.begun.set()
        else:
            with suppress(RuntimeError):  # Its loop has closed.
                self.loop.call_soon_threadsafe(self.begun.set)


class Place:
    def __init__(self, limit: str) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._turns: list[Turn] = []

    def join(self, turn: Turn) -> bool:
        """True if the turn need not be waited for."""
        with self._lock:
            # A blocking call on an event loop would stop the very tasks that it waited for.
            if turn.loop is None and any(t.thread == turn.thread for t in self._turns):
                return True
            self._turns.append(turn)
            return len(self._turns) == 1

    def leave(self, turn: Turn) -> None:
        with self._lock:
            if turn in self._turns:
                was_first = self._turns[0] is turn
                self._turns.remove(turn)
                if was_first and self._turns:
                    self._turns[0].begin()
