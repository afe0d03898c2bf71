"""What routing needs from threads or asyncio, and the helpers that are written once on top."""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from copy import copy
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from ._faults import Late, Outage, is_outage
from ._interface import Args
from ._settings import Settings

T = TypeVar("T")
C = TypeVar("C")
T_co = TypeVar("T_co", covariant=True)

Locate = Callable[["Deadline"], Awaitable[Settings]]
"""Says where a node's next connection goes."""

Unclaimed = Callable[[Sequence[Args], Sequence[Any]], None]
"""Takes commands, and the replies that came after their caller had left."""

_HEAD_START = 0.1


class Deadline:
    __slots__ = ("at", "timeout")

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.at = monotonic() + timeout

    def left(self) -> float:
        return self.at - monotonic()

    def copy(self) -> "Deadline":
        """For work in parallel, since each waiter adds the time that its event loop was blocked."""
        return copy(self)


class Job(Protocol[T_co]):
    """An asyncio task, or the future of a thread."""

    def done(self) -> bool: ...

    def cancelled(self) -> bool: ...

    def result(self) -> T_co: ...

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...


class Wire(Protocol):
    """One connection, for one caller."""

    async def exchange(self, commands: Sequence[Args], deadline: Deadline) -> list[Any]:
        """A reply or an exception for each command."""

    async def close(self) -> None: ...


class Node(Protocol):
    """The shared connections to one primary."""

    name: str
    locate: Locate

    async def exchange(
        self, commands: Sequence[Args], deadline: Deadline, unclaimed: Unclaimed, fresh: bool
    ) -> list[Any]:
        """A reply or an exception for each command. `fresh`: the last connection proved dead."""

    def retire(self) -> None:
        """Closes each connection once its commands have ended."""

    async def close(self) -> None:
        """Retires the connections, and waits for those that this caller can wait for."""

    def abandon(self) -> None: ...


class Io(Protocol):
    timeout: float
    """How long a server may stay silent."""

    def node(self, name: str, locate: Locate, max_connections: int) -> Node: ...

    async def connect(self, settings: Settings, deadline: Deadline) -> Wire: ...

    def spawn(self, work: Coroutine[Any, Any, T]) -> Job[T]: ...

    def can_join(self, job: Job[Any]) -> bool:
        """False for a job of another event loop."""

    async def wait(self, jobs: Collection[Job[Any]], deadline: Deadline | None) -> bool:
        """Waits for any of the jobs, and cancels none. False if the deadline came first."""

    async def sleep(self, seconds: float) -> None: ...

    def returned(self, value: object) -> Any:
        """The value as a method of this kind of redis-py client would return it."""

    async def resolved(self, returned: Any) -> Any:
        """The value that a method of this kind of redis-py client returned."""

    async def close(self) -> None:
        """Ends the jobs that can be ended."""


def outcome(job: Job[T]) -> T:
    if job.cancelled():
        raise Outage("the connection was closed")
    return job.result()


async def join(io: Io, job: Job[T], deadline: Deadline) -> T:
    if not await io.wait([job], deadline):
        raise Late(deadline.timeout)
    return outcome(job)


class Shared(Generic[T]):
    """Work that runs in the background, once for all who want it at the same time."""

    def __init__(self, io: Io) -> None:
        self._io = io
        self._job: Job[T] | None = None

    def start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Job[T]:
        # Two threads may both start it, which is only wasteful.
        job = self._job
        if job is None or job.done() or not self._io.can_join(job):
            job = self._job = self._io.spawn(work())
        return job

    async def get(self, work: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline) -> T:
        return await join(self._io, self.start(work), deadline)


async def ask(io: Io, settings: Settings, args: Args) -> Any:
    """One command on a connection of its own."""
    deadline = Deadline(io.timeout)
    wire = await io.connect(settings, deadline)
    try:
        (reply,) = await wire.exchange([args], deadline)
    finally:
        await wire.close()
    if isinstance(reply, Exception):
        raise reply
    return reply


async def first_answer(
    io: Io, candidates: Sequence[C], attempt: Callable[[C], Coroutine[Any, Any, T]]
) -> tuple[C, T]:
    """Tries the candidates in order, with a short head start each, so a hung one holds up none."""
    untried = list(reversed(candidates))
    running: dict[Job[T], C] = {}
    failure: Exception = Outage("there is no server to ask")
    while untried or running:
        if untried:
            candidate = untried.pop()
            running[io.spawn(attempt(candidate))] = candidate
        # A refusal is worth more than waiting for those that are silent.
        brief = bool(untried) or not is_outage(failure)
        head_start = Deadline(min(_HEAD_START, io.timeout / 8)) if brief else None
        if not await io.wait(running, head_start) and not untried:
            break
        for job in [job for job in running if job.done()]:
            candidate = running.pop(job)
            if job.cancelled():
                raise Outage("the connection was closed")
            try:
                return candidate, job.result()
            except Exception as error:
                failure = error if is_outage(failure) else failure
    raise failure
