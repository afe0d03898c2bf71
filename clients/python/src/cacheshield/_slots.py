"""A semaphore for both runtimes."""

import threading

from ._runtime import Flag, Runtime


class Slots:
    """Serves its newest waiter first.

    When demand outruns the slots, the oldest waiter is always about to expire, so serving in order
    would spend every slot on a call that fails.
    """

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._free = count
        self._waiting: dict[Flag, None] = {}

    async def take(self, timeout: float) -> bool:
        """False if `timeout` seconds passed first."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            turn, taken = self._runtime.flag(), False
            self._waiting[turn] = None
        try:
            taken = await turn.wait(timeout)
            return taken
        finally:
            with self._lock:
                self._waiting.pop(turn, None)
            if turn.is_set() and not taken:
                self.release()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popitem()[0].set()
            else:
                self._free += 1
