"""What routing needs from threads or asyncio, and the helpers that are written once on top."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent import futures
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from .._runtime import Runtime
from ._endpoint import Endpoint
from ._faults import Late, Outage, explain, is_outage

T = TypeVar("T")
C = TypeVar("C")

Args = tuple[bytes | str | int | float, ...]
Job = asyncio.Task[T] | futures.Future[T]
Locate = Callable[["Deadline"], Awaitable[Endpoint]]
"""Says where a node's next connection goes."""

_HEAD_START = 0.1


class Once(Args):
    """A command that is never sent again if it may have run."""


class Deadline:
    __slots__ = ("at", "timeout")

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.at = monotonic() + timeout

    def left(self) -> float:
        return self.at - monotonic()


class Wire(Protocol):
    """One connection, for one caller."""

    async def exchange(self, commands: Sequence[Args], deadline: Deadline) -> list[Any]:
        """A reply or an exception for each command."""

    async def close(self) -> None:
        """Makes an exchange in another thread or task fail at once."""

    def abandon(self) -> None:
        """Gives it up in a forked child, without disturbing the parent."""


class Node(Protocol):
    """The shared connections to one primary."""

    name: str
    locate: Locate

    async def exchange(
        self, commands: Sequence[Args], deadline: Deadline, fresh: bool
    ) -> list[Any]:
        """A reply or an exception for each command. `fresh`: the last connection proved dead."""

    def retire(self) -> None:
        """Closes each connection once its commands have ended."""

    async def close(self) -> None:
        """Retires the connections, and waits for those that this caller can wait for."""


class Io(Protocol):
    runtime: Runtime
    timeout: float
    """How long a server may stay silent."""

    def node(self, name: str, locate: Locate, max_connections: int) -> Node: ...

    async def connect(self, endpoint: Endpoint, deadline: Deadline) -> Wire: ...

    def spawn(self, work: Coroutine[Any, Any, T]) -> Job[T]: ...

    async def wait(self, jobs: Collection[Job[Any]], deadline: Deadline | None) -> bool:
        """Waits for any of the jobs, and cancels none. False if the deadline came first."""

    async def close(self) -> None:
        """Ends the jobs that can be ended."""


def pack(commands: Sequence[Args], encoder: Any) -> bytes:
    """Every hit pays for this, and redis-py's packer takes three times as long."""
    parts, encoding, errors = [], encoder.encoding, encoder.encoding_errors
    for args in commands:
        fields: list[int | bytes] = [len(args)]
        for arg in args:
            if type(arg) is str:
                data = arg.encode(encoding, errors)
            else:
                data = arg if type(arg) is bytes else encoder.encode(arg)
            fields += len(data), data
        parts.append((b"*%d\r\n" + b"$%d\r\n%b\r\n" * len(args)) % tuple(fields))
    return b"".join(parts)


async def join(io: Io, job: Job[T], deadline: Deadline) -> T:
    if not await io.wait([job], deadline):
        raise Late(deadline.timeout)
    if job.cancelled():
        raise Outage("the connection was closed")
    return job.result()


class Shared(Generic[T]):
    """Work that runs in the background, once for all who want it at the same time."""

    def __init__(self, io: Io) -> None:
        self._io = io
        self._job: Job[T] | None = None
        self._loop: object = None

    def start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Job[T]:
        # Two threads may both start it, which is only wasteful.
        job, loop = self._job, self._io.runtime.loop()
        if job is None or job.done() or loop is not self._loop:
            self._job, self._loop = (job := self._io.spawn(work())), loop
        return job

    async def get(self, work: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline) -> T:
        return await join(self._io, self.start(work), deadline)

    async def see_out(self, work: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline) -> T:
        """For work that times itself out. Only a caller in a hurry is charged for the wait.

        A crowd's own timers would hold the work up, and then blame the server.
        """
        job = self.start(work)
        if deadline.timeout >= self._io.timeout:
            await self._io.wait([job], None)
            deadline.at = monotonic() + deadline.timeout
        return await join(self._io, job, deadline)


async def send(wire: Wire, args: Args, timeout: float) -> Any:
    """One command that needs no routing. Raises as `Link.send` does."""
    (reply,) = await wire.exchange([args], Deadline(timeout))
    if isinstance(reply, Exception):
        raise explain(reply, timeout)
    return reply


async def ask(io: Io, endpoint: Endpoint, args: Args) -> Any:
    """One command on a connection of its own."""
    wire = await io.connect(endpoint, Deadline(io.timeout))
    try:
        return await send(wire, args, io.timeout)
    finally:
        await wire.close()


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
