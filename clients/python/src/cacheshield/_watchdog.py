"""Timeouts for asyncio commands on one shared timer.

`asyncio.timeout` arms and cancels a timer each time, which shows in the cost of a hit.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

_STALL = 0.25


class Late(TimeoutError):
    def __init__(self, timeout: float) -> None:
        super().__init__(f"no reply in {timeout} s")
        self.timeout = timeout


class Watchdog:
    def __init__(self) -> None:
        # A task leaves when its command ends, or when it is cancelled for being late.
        self._due: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._fires = 0.0

    async def run(
        self, function: Callable[..., Any], args: Any, options: Any, timeout: float
    ) -> Any:
        """Awaits `function(*args, **options)`, or raises `Late`."""
        task, now = asyncio.current_task(), monotonic()
        assert task is not None
        cancellations = task.cancelling()
        self._due[task] = due = now + timeout
        # A time long past means that the timer went with an earlier event loop.
        if not now - timeout < self._fires <= due:
            self._arm()
        try:
            return await function(*args, **options)
        except asyncio.CancelledError as cancelled:
            if task in self._due or task.cancelling() > cancellations + 1:
                raise
            raise Late(timeout) from cancelled
        finally:
            if self._due.pop(task, None) is None:
                task.uncancel()

    def _arm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._fires = min(self._due.values())
        self._timer = asyncio.get_running_loop().call_later(self._fires - monotonic(), self._fire)

    def _fire(self) -> None:
        now = monotonic()
        if now - self._fires > _STALL:
            # The event loop was blocked, so the replies may be there, unread. That is no outage.
            self._due = {task: max(due, now + _STALL) for task, due in self._due.items()}
        self._fires = 0
        for task in [task for task, due in self._due.items() if due <= now]:
            del self._due[task]
            task.cancel()
        if self._due:
            self._arm()
