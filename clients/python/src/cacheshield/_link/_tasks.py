"""asyncio: one multiplexed connection for each primary and event loop."""

import asyncio
from collections.abc import Collection, Coroutine, Sequence
from time import monotonic
from typing import Any, TypeVar

from .._loops import keeper
from .._runtime import Runtime, Tasks
from ._endpoint import Endpoint
from ._faults import Lost, Outage, Unsent
from ._io import Args, Deadline, Job, Locate, Once, Shared, join
from ._multiplex import Multiplex

T = TypeVar("T")

_LOOKS = 4
"""How often a wait looks up to see whether the event loop was blocked."""

_STALL = 0.01


class _Node:
    def __init__(self, io: "TaskIo", name: str, locate: Locate) -> None:
        self.name = name
        self.locate = locate
        self._io = io
        self._wires: dict[asyncio.AbstractEventLoop, Multiplex] = {}
        self._opening: Shared[Multiplex] = Shared(io)

    async def exchange(
        self, commands: Sequence[Args], deadline: Deadline, fresh: bool
    ) -> list[Any]:
        wire = self._wires.get(asyncio.get_running_loop())
        if wire is None or wire.retired:
            try:
                wire = await self._opening.see_out(self._open, deadline)
            except Exception as error:
                return [error] * len(commands)
        elif isinstance(commands[-1], Once):
            # Nothing reads an idle connection, so only a command shows that it has ended.
            (reply,) = await wire.exchange([("PING",)], deadline)
            if isinstance(reply, Outage):
                return [Unsent(str(reply)) if isinstance(reply, Lost) else reply] * len(commands)
        return await wire.exchange(commands, deadline)

    def retire(self) -> None:
        wires, self._wires = self._wires, {}
        for wire in list(wires.values()):
            wire.keeper.soon(wire.retire)

    async def close(self) -> None:
        wire = self._wires.get(asyncio.get_running_loop())
        self.retire()
        if wire is not None:
            await asyncio.wait([wire.closed])

    async def _open(self) -> Multiplex:
        deadline = Deadline(self._io.timeout)
        wire = await self._io.connect(await self.locate(deadline), deadline)
        for loop in [loop for loop in list(self._wires) if loop.is_closed()]:
            self._wires.pop(loop, None)
        self._wires[wire.keeper.loop] = wire
        return wire


class TaskIo:
    runtime: Runtime = Tasks()

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._jobs: set[asyncio.Task[Any]] = set()

    def node(self, name: str, locate: Locate, max_connections: int) -> _Node:
        return _Node(self, name, locate)

    async def connect(self, endpoint: Endpoint, deadline: Deadline) -> Multiplex:
        # redis-py's own timeouts would blame the server for a blocked event loop.
        owner, connection = keeper(), endpoint.connection(None)
        owner.connections.add(connection)
        job = self.spawn(endpoint.connect(connection))
        try:
            await join(self, job, deadline)
        except BaseException:
            if not owner.loop.is_closed():
                job.cancel()
                job.add_done_callback(lambda _: owner.disconnect(connection))
            raise
        return Multiplex(connection, owner, self.timeout)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        job = keeper().spawn(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    async def wait(self, jobs: Collection[Job[Any]], deadline: Deadline | None) -> bool:
        """Moves the deadline back by the time that the event loop was blocked."""
        loop = asyncio.get_running_loop()
        alarm: asyncio.Future[None] = loop.create_future()

        def wake(_: object = None) -> None:
            if not alarm.done():
                alarm.set_result(None)

        # `asyncio.wait` removes its callbacks, which is quadratic when thousands wait for one job.
        for job in jobs:
            if job.done():
                return True
            job.add_done_callback(wake)
        while not any(job.done() for job in jobs):
            if deadline is None:
                await alarm
                continue
            step = min(deadline.left(), deadline.timeout / _LOOKS)
            if step <= 0:
                return False
            expected, timer = monotonic() + step, loop.call_later(step, wake)
            try:
                await alarm
            finally:
                timer.cancel()
            alarm = loop.create_future()
            if (stall := monotonic() - expected) > _STALL:
                deadline.at += stall
        return True

    async def close(self) -> None:
        if jobs := [job for job in list(self._jobs) if job.get_loop() is self.runtime.loop()]:
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)
        await keeper().settled()
