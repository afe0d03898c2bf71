"""One asyncio connection that carries the commands of many callers.

Callers only queue and wait, so cancelling one never closes the connection. The commands of one turn
of the loop go out in one write. No task runs while nothing is in flight, and one timer serves all
the deadlines.
"""

import asyncio
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from redis import exceptions as errors

from .._loops import Keeper
from ._faults import Lost, Outage, broken, overdue
from ._io import Args, Deadline, pack

_TICK = 0.002
_MOST_GRACE = 0.25


@dataclass(slots=True)
class _Request:
    count: int
    packed: bytes
    future: asyncio.Future[list[Any]]
    timeout: float
    due: float
    queued: float
    replies: list[Any]
    graced: bool = False

    def fail(self, fault: Exception) -> None:
        """Gives the caller the replies so far, and the fault for the rest."""
        if not self.future.done():
            self.future.set_result(self.replies + [fault] * (self.count - len(self.replies)))


_NEVER = float("inf")


class Multiplex:
    def __init__(self, connection: Any, keeper: Keeper, timeout: float) -> None:
        self.keeper = keeper
        self.retired = False
        self.closed: asyncio.Future[None] = keeper.loop.create_future()
        self._connection = connection
        self._timeout = timeout
        self._dead = False
        self._unsent: list[_Request] = []
        self._sent: deque[_Request] = deque()
        self._pumps: set[asyncio.Task[None]] = set()
        self._writing = False
        self._reading = False
        self._heard = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._fires = _NEVER
        weakref.finalize(self, keeper.soon, keeper.abandoned, connection)

    async def exchange(self, commands: Sequence[Args], deadline: Deadline) -> list[Any]:
        if self._dead or self.keeper.loop is not asyncio.get_running_loop():
            return [Lost("the connection is closed")] * len(commands)
        try:
            packed = pack(commands, self._connection.encoder)
        except Exception as error:
            return [error] * len(commands)
        future: asyncio.Future[list[Any]] = self.keeper.loop.create_future()
        request = _Request(
            len(commands), packed, future, deadline.timeout, deadline.at, monotonic(), []
        )
        self._unsent.append(request)
        if request.due < self._fires:
            self._arm(request.due)
        if not self._writing:
            self._writing = True
            pump = self.keeper.spawn(self._pump())
            self._pumps.add(pump)
            pump.add_done_callback(self._pumped)
        return await future

    def retire(self) -> None:
        """Closes once no caller waits."""
        self.retired = True
        if all(request.future.done() for request in (*self._sent, *self._unsent)):
            self._abort(Outage("the connection was closed"))

    async def close(self) -> None:
        fault = Outage("the connection was closed")
        if self.keeper.loop is asyncio.get_running_loop():
            self._abort(fault)
            await asyncio.wait([self.closed])
        else:
            self.keeper.soon(self._abort, fault)

    def abandon(self) -> None:
        """The connection stays with its keeper, which never closes that of another process."""

    async def _pump(self) -> None:
        """Writes what is queued, then reads until nothing is owed, unless another pump does."""
        try:
            first = True
            while self._unsent:
                batch, self._unsent = self._unsent, []
                now, packed = monotonic(), []
                if not self._sent:
                    self._heard = now
                for request in batch:
                    if request.due == _NEVER:
                        continue
                    if first:
                        # Until now the event loop was busy, which is not the server's time.
                        request.due += now - request.queued
                    packed.append(request.packed)
                    request.packed = b""
                    self._sent.append(request)
                first = False
                await self._connection.send_packed_command([b"".join(packed)], check_health=False)
            self._writing = False
            if not self._reading:
                self._reading = True
                await self._read()
                self._reading = False
                if self.retired:
                    self.retire()
        except Exception as error:
            self._abort(broken(error, self._timeout))

    async def _read(self) -> None:
        read, sent = self._connection.read_response, self._sent
        while sent:
            try:
                reply = await read(disconnect_on_error=False)
            except errors.ResponseError as error:
                reply = error
                # The address may lead to the new primary by now.
                self.retired |= isinstance(error, errors.ReadOnlyError)
            self._heard = monotonic()
            request = sent[0]
            request.replies.append(reply)
            if len(request.replies) == request.count:
                sent.popleft()
                if not request.future.done():
                    request.future.set_result(request.replies)

    def _pumped(self, pump: asyncio.Task[None]) -> None:
        self._pumps.discard(pump)
        if pump.cancelled():
            self._abort(Lost("the connection's task was cancelled"))

    def _abort(self, fault: Exception) -> None:
        if self._dead:
            return
        self._dead = self.retired = True
        for request in (*self._sent, *self._unsent):
            request.fail(fault)
        self._sent.clear()
        self._unsent.clear()
        if self._timer is not None:
            self._timer.cancel()
        for pump in self._pumps:
            pump.cancel()
        closing = self.keeper.disconnect(self._connection)
        closing.add_done_callback(lambda _: self.closed.set_result(None))

    def _arm(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._fires = due
        self._timer = self.keeper.loop.call_later(due - monotonic(), self._expire)

    def _expire(self) -> None:
        now = monotonic()
        # If the event loop was blocked, replies may be there, unread. So each request gets a grace.
        grace = _TICK + min(max(now - self._fires, 0), _MOST_GRACE)
        silence, soonest = now - self._heard, _NEVER
        for request in (*self._sent, *self._unsent):
            if request.due <= now and request.graced:
                request.due = _NEVER
                request.fail(overdue(request.timeout, silence))
                self.retired |= silence >= self._timeout
            elif request.due <= now:
                request.due, request.graced = now + grace, True
            soonest = min(soonest, request.due)
        self._fires = _NEVER
        if soonest < _NEVER:
            # However long the queue, looking through it takes a tenth of the time at most.
            self._arm(max(soonest, now + _TICK + 10 * (monotonic() - now)))
        if self.retired:
            self.retire()
