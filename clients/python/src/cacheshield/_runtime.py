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
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Job = Coroutine[Any, Any, None]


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

    def spawn(self, job: Job) -> Callable[[], bool]:
        """Runs a job in a copy of the current context. The result says whether it can still run."""

    def flag(self) -> Flag: ...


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
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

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

    def spawn(self, job: Job) -> Callable[[], bool]:
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(finish, job), name="cacheshield", daemon=True)
        thread.start()
        return thread.is_alive

    def flag(self) -> Flag:
        return _ThreadFlag()


class _TaskFlag:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(timeout):
                return await self._event.wait()
        except TimeoutError:
            return False


class Tasks:
    """The asyncio runtime."""

    def __init__(self) -> None:
        # The event loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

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

    def spawn(self, job: Job) -> Callable[[], bool]:
        task = asyncio.create_task(job, name="cacheshield")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return lambda: not task.done() and task.get_loop().is_running()

    def flag(self) -> Flag:
        return _TaskFlag()
