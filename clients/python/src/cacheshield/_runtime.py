"""What differs between threads and asyncio.

The rest of the package is written once, as coroutines that await nothing but a `Runtime`. Under
asyncio they are ordinary coroutines. Under threads every await blocks instead of suspending, so
`finish` runs a whole coroutine in one step, in the caller's thread, with no event loop.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from time import monotonic, sleep
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from redis.client import NEVER_DECODE

from ._options import Args
from ._retries import bound_retries, sending
from ._watchdog import Late, Watchdog

T = TypeVar("T")
Job = Coroutine[Any, Any, None]

# Values are bytes even on a client made with decode_responses=True.
_RAW = {NEVER_DECODE: True}


class Interrupted(Exception):
    """A loader was cancelled at its call's deadline."""


class Flag(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait(self, timeout: float) -> bool:
        """False if `timeout` seconds passed first."""


class Runtime(Protocol):
    def execute(self, args: Args, timeout: float, node: object = None) -> Awaitable[Any]:
        """One command on the user's client, which picks a cluster's node unless it is given."""

    async def pipeline(self, commands: Sequence[Args], timeout: float) -> list[Any]:
        """Several commands on the user's client: a reply or an exception for each."""

    async def exchange(self, connection: Any, args: Args, timeout: float) -> Any:
        """One command on a connection of our own. The reply may outlast its socket timeout."""

    async def call(self, function: Callable[[], Any]) -> Any:
        """Runs a function that blocks under threads and may return an awaitable under asyncio."""

    async def until(self, deadline: float, work: Awaitable[T]) -> T:
        """Raises `Interrupted` at the deadline, if this runtime can interrupt."""

    async def sleep(self, seconds: float) -> None: ...

    def spawn(self, job: Job) -> None:
        """Runs a job in the background, in a copy of the current context."""

    async def drain(self) -> None:
        """Waits for the jobs that are running."""

    def flag(self) -> Flag: ...


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that awaits only `Threads`."""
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


def _queued(client: Any, commands: Sequence[Args]) -> Any:
    pipeline = client.pipeline(transaction=False)
    for args in commands:
        pipeline.execute_command(*args, **_RAW)
    return pipeline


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
    """A thread can't be interrupted, so a timeout takes effect when the socket's own has passed."""

    def __init__(self, client: Any) -> None:
        bound_retries(client)
        self._client = client
        self._lock = threading.Lock()
        self._threads: WeakSet[threading.Thread] = WeakSet()

    async def execute(self, args: Args, timeout: float, node: object = None) -> Any:
        options = _RAW if node is None else {**_RAW, "target_nodes": node}
        sending.until = monotonic() + timeout
        try:
            return self._client.execute_command(*args, **options)
        finally:
            sending.until = None

    async def pipeline(self, commands: Sequence[Args], timeout: float) -> list[Any]:
        sending.until = monotonic() + timeout
        try:
            return list(_queued(self._client, commands).execute(raise_on_error=False))
        finally:
            sending.until = None

    async def exchange(self, connection: Any, args: Args, timeout: float) -> Any:
        connection.connect()
        connection.send_command(*args)
        if not connection.can_read(timeout):
            raise Late(timeout)
        return connection.read_response(disable_decoding=True)

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("an async loader needs AsyncShield")
        return result

    async def until(self, deadline: float, work: Awaitable[T]) -> T:
        return await work

    async def sleep(self, seconds: float) -> None:
        sleep(seconds)  # noqa: ASYNC251

    def spawn(self, job: Job) -> None:
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(finish, job), daemon=True)
        thread.start()
        with self._lock:
            self._threads.add(thread)

    async def drain(self) -> None:
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()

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

    def __init__(self, client: Any) -> None:
        self._client = client
        self._tasks: set[asyncio.Task[None]] = set()
        self._watchdog = Watchdog()

    def execute(self, args: Args, timeout: float, node: object = None) -> Awaitable[Any]:
        options = _RAW if node is None else {**_RAW, "target_nodes": node}
        return self._watchdog.run(self._client.execute_command, args, options, timeout)

    async def pipeline(self, commands: Sequence[Args], timeout: float) -> list[Any]:
        execute = _queued(self._client, commands).execute
        return list(await self._watchdog.run(execute, (), {"raise_on_error": False}, timeout))

    async def exchange(self, connection: Any, args: Args, timeout: float) -> Any:
        async with asyncio.timeout(timeout):
            await connection.connect()
            await connection.send_command(*args)
            # Any timeout lifts the socket's. This one must not pass, or the read returns None.
            return await connection.read_response(disable_decoding=True, timeout=timeout + 60)

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        return await result if inspect.isawaitable(result) else result

    async def until(self, deadline: float, work: Awaitable[T]) -> T:
        limit = asyncio.timeout(deadline - monotonic())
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

    def spawn(self, job: Job) -> None:
        task = asyncio.create_task(job, name="cacheshield")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def flag(self) -> Flag:
        return _TaskFlag()
