"""Owns the tasks and connections on each event loop, so that none is left to the garbage collector.

A collected stream warns, and unregisters from its loop's selector, which a forked child shares with
its parent. So each is held here until it is closed: by its link, or when its loop shuts down.
"""

import asyncio
import atexit
import ctypes
import os
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_GOODBYE = 0.25
"""How long a TLS peer gets to confirm a close."""


class Keeper:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.connections: set[Any] = set()
        self._pid = os.getpid()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closing: set[asyncio.Task[Any]] = set()
        # A loop's only call at shutdown is to the asynchronous generators that were started on it.
        self._lifetime = self._live()
        with suppress(StopIteration):
            self._lifetime.asend(None).send(None)

    @property
    def inherited(self) -> bool:
        return self._pid != os.getpid()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.loop.create_task(work, name="cacheshield")
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def soon(self, callback: Callable[..., object], *args: object) -> None:
        """Calls back on the loop, from any thread, unless the loop is closed or the parent's."""
        if not self.inherited:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(callback, *args)

    def disconnect(self, connection: Any) -> asyncio.Task[None]:
        task = self.spawn(self._disconnect(connection))
        self._closing.add(task)
        return task

    def abandoned(self, connection: Any) -> None:
        """Closes a connection whose owner was collected. It needs no task once it is closed."""
        if connection in self.connections:
            self.disconnect(connection)

    async def settled(self) -> None:
        """Waits for the connections that are closing."""
        if self._closing:
            await asyncio.wait(self._closing)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._closing.discard(task)
        if not task.cancelled():
            # Whoever wanted the error may have left.
            task.exception()

    async def _disconnect(self, connection: Any) -> None:
        if self.inherited:
            return
        with suppress(Exception):
            async with asyncio.timeout(_GOODBYE):
                await connection.disconnect()
        self.connections.discard(connection)

    async def _live(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if not self.inherited and not self.loop.is_closed():
                while self._tasks or self.connections:
                    for task in self._tasks - self._closing:
                        task.cancel()
                    for connection in list(self.connections):
                        self.disconnect(connection)
                    await asyncio.wait(self._tasks)
                del _keepers[self.loop]


_keepers: dict[asyncio.AbstractEventLoop, Keeper] = {}


def keeper() -> Keeper:
    """The keeper of the running loop."""
    loop = asyncio.get_running_loop()
    if loop not in _keepers:
        # Nothing can be closed on a loop that was closed without a shutdown, only collected.
        for other in list(_keepers.values()):
            if other.loop.is_closed() and not other.inherited:
                _keepers.pop(other.loop, None)
        _keepers[loop] = Keeper(loop)
    return _keepers[loop]


@atexit.register
def _outlive_the_interpreter() -> None:
    """Leaves what is still open to the operating system, by a reference that is never dropped."""
    if _keepers:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_keepers))
