"""What differs between threads and asyncio, apart from connections.

The rest of the package is written once, as coroutines. Under asyncio they are ordinary ones. Under
threads every await blocks instead of suspending, so `finish` runs a whole coroutine in one step, in
the caller's thread, with no event loop.
"""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from typing import Any, Protocol, TypeVar

from ._loops import keeper

T = TypeVar("T")
Work = Coroutine[Any, Any, None]


class Interrupted(Exception):
    """A loader was cancelled at its call's deadline."""


class Flag(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait(self, timeout: float) -> bool:
        """False if `timeout` seconds passed first."""


class Runtime(Protocol):
    async def call(self, function: Callable[[], Any]) -> Any:
        """Runs a function that blocks under threads and may return an awaitable under asyncio."""

    def iterate(self, items: Any) -> AsyncIterator[Any]:
        """Goes through a user's collection. A Django queryset offers both ways, but one works."""

    async def enter(self, stack: AsyncExitStack, manager: Any) -> None:
        """Enters a user's context manager."""

    async def within(self, timeout: float, work: Awaitable[T]) -> T:
        """Raises `Interrupted` after `timeout` seconds, if this runtime can interrupt."""

    async def sleep(self, seconds: float) -> None: ...

    def spawn(self, work: Work) -> threading.Thread | asyncio.Task[None] | None:
        """Runs work in a copy of the current context, and never keeps the process alive for it.

        None if no thread can start, as while the interpreter exits.
        """

    def loop(self) -> asyncio.AbstractEventLoop | None: ...

    def flag(self) -> Flag: ...


class Worker:
    """Background work that runs once at a time. It is given a flag that says when to stop."""

    def __init__(self, runtime: Runtime, work: Callable[[Flag], Work]) -> None:
        self._runtime = runtime
        self._work = work
        self._starting = threading.Lock()
        self._stopped = runtime.flag()
        self._runner: threading.Thread | asyncio.Task[None] | None = None

    def start(self) -> None:
        """Unless it is running. It ends with its event loop."""
        if not self._is_running() and self._starting.acquire(blocking=False):
            try:
                if not self._is_running():
                    self.stop()
                    self._stopped = self._runtime.flag()
                    self._runner = self._runtime.spawn(self._work(self._stopped))
            finally:
                self._starting.release()

    def stop(self) -> None:
        runner, self._runner = self._runner, None
        if isinstance(runner, asyncio.Task):
            with suppress(RuntimeError):  # Its loop has closed.
                runner.get_loop().call_soon_threadsafe(runner.cancel)
        elif runner is not None:
            self._stopped.set()

    def _is_running(self) -> bool:
        if isinstance(runner := self._runner, asyncio.Task):
            return not runner.done() and runner.get_loop().is_running()
        return runner is not None and runner.is_alive()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        # Python wraps a loader's StopIteration when it leaves a coroutine.
        if isinstance(error.__cause__, StopIteration) and str(error).startswith("coroutine raised"):
            raise error.__cause__ from None
        raise
    raise TypeError("this call needs an event loop: use AsyncShield")


async def _each(items: Any) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _enter(stack: AsyncExitStack, manager: Any) -> None:
    if not isinstance(manager, AbstractContextManager):
        raise TypeError(f"around_background must return a context manager, not {manager!r}")
    stack.enter_context(manager)


class _ThreadFlag:
    def __init__(self) -> None:
        self._event = event = threading.Event()
        self.set, self.is_set = event.set, event.is_set

    async def wait(self, timeout: float) -> bool:
        return self._event.wait(timeout)


class Threads:
    """It looks `time` and `threading` up at each use, since gevent may patch them after a fork."""

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("an async loader needs AsyncShield")
        return result

    def iterate(self, items: Any) -> AsyncIterator[Any]:
        return _each(items)

    async def enter(self, stack: AsyncExitStack, manager: Any) -> None:
        _enter(stack, manager)

    async def within(self, timeout: float, work: Awaitable[T]) -> T:
        return await work

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def spawn(self, work: Work) -> threading.Thread | None:
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(finish, work), name="cacheshield", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            work.close()
            return None
        return thread

    def loop(self) -> None:
        return None

    def flag(self) -> Flag:
        return _ThreadFlag()


class _TaskFlag:
    def __init__(self) -> None:
        self._event = event = asyncio.Event()
        self.set, self.is_set = event.set, event.is_set

    async def wait(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                return await self._event.wait()
        except TimeoutError:
            return False


class Tasks:
    """The asyncio runtime."""

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        return await result if inspect.isawaitable(result) else result

    def iterate(self, items: Any) -> AsyncIterator[Any]:
        return aiter(items) if isinstance(items, AsyncIterable) else _each(items)

    async def enter(self, stack: AsyncExitStack, manager: Any) -> None:
        if isinstance(manager, AbstractAsyncContextManager):
            await stack.enter_async_context(manager)
        else:
            _enter(stack, manager)

    async def within(self, timeout: float, work: Awaitable[T]) -> T:
        limit = asyncio.timeout(timeout)
        try:
            async with limit:
                result = await work
        except Exception as error:
            if limit.expired():
                raise Interrupted from error
            raise
        if limit.expired():
            # The work swallowed its cancellation, so its result may be partial.
            raise Interrupted
        return result

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, work: Work) -> asyncio.Task[None]:
        return keeper().spawn(work)

    loop = staticmethod(asyncio.get_running_loop)

    def flag(self) -> Flag:
        return _TaskFlag()
