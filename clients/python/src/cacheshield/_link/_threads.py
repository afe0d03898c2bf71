"""Blocking connections, and a bounded pool of them for each primary.

What can't be given a timeout, such as a name look-up or a handshake, runs in a short-lived thread
that the caller waits for. gevent may patch the standard library after this module is imported, so
whatever waits is made or looked up when it is needed, and nothing waits while it holds a lock.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Collection, Coroutine, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar, cast

from redis import exceptions as errors

from .._runtime import Runtime, Threads, finish
from ._endpoint import Endpoint
from ._faults import Late, Outage, Unsent, broken, caused, overdue
from ._io import Args, Deadline, Job, Locate, Once, join, pack

T = TypeVar("T")

_SLACK = 0.002


def _refuse_to_reconnect(connection: object) -> None:
    raise errors.ConnectionError("the connection is closed")


class _Wire:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._timeout = timeout
        self._connection = connection = endpoint.connection(timeout)
        self.closed = False
        self.era = 0
        try:
            endpoint.connect(connection)
        except BaseException:
            self.shut()
            raise
        # redis-py reopens a closed connection on its next use, which would undo a `close`.
        connection.redis_connect_func = _refuse_to_reconnect

    async def exchange(self, commands: Sequence[Args], deadline: Deadline) -> list[Any]:
        connection, count = self._connection, len(commands)
        replies: list[Any] = []
        try:
            packed = pack(commands, connection.encoder)
        except Exception as error:
            return [error] * count
        if isinstance(commands[-1], Once) and self._has_ended():
            self.shut()
            return [Unsent("the connection is closed")] * count
        try:
            connection.send_packed_command([packed], check_health=False)
            while len(replies) < count:
                left = deadline.left()
                # Usually the socket's own timeout is the right one, which saves two system calls.
                if abs(left - self._timeout) > _SLACK and not connection.can_read(
                    max(left, _SLACK)
                ):
                    raise Late(deadline.timeout)
                try:
                    replies.append(connection.read_response())
                except errors.ResponseError as error:
                    replies.append(error)
        except Exception as error:
            if self.closed:
                fault = caused(Outage("the connection was closed"), error)
            else:
                fault = broken(error, self._timeout)
            self.shut()
            replies += [fault] * (count - len(replies))
        except BaseException:
            self.shut()
            raise
        return replies

    def _has_ended(self) -> bool:
        """An idle connection has nothing to read but its end."""
        try:
            return bool(self._connection.can_read(0))
        except (errors.RedisError, OSError):
            return True

    def shut(self) -> None:
        self.closed = True
        # Two threads may be taking the connection apart at once.
        with suppress(Exception):
            self._connection.disconnect()

    async def close(self) -> None:
        self.shut()

    # In another process than its own, a redis-py connection closes only its descriptor.
    abandon = shut


def _shut_all(wires: list[_Wire]) -> None:
    with suppress(IndexError):
        while True:
            wires.pop().shut()


class _Pool:
    """Each caller holds one of `size` places, with an open connection or the right to open one."""

    def __init__(self, io: "ThreadIo", name: str, locate: Locate, size: int) -> None:
        self.name = name
        self.locate = locate
        self._io = io
        self._lock = threading.Lock()
        self._idle: list[_Wire] = []
        self._vacant = size
        self._queue: deque[futures.Future[_Wire | None]] = deque()
        self._era = 0
        self._heard = 0.0
        self._silent = False
        weakref.finalize(self, _shut_all, self._idle)

    async def exchange(
        self, commands: Sequence[Args], deadline: Deadline, fresh: bool
    ) -> list[Any]:
        count, queued = len(commands), False
        try:
            with self._lock:
                if self._idle:
                    wire: _Wire | None = self._idle.pop()
                elif self._vacant:
                    wire, self._vacant = None, self._vacant - 1
                else:
                    turn: futures.Future[_Wire | None] = futures.Future()
                    self._queue.append(turn)
                    queued = True
            if queued:
                wire = self._await_turn(turn, deadline)
            # After a timeout the idle connections may all lead to a host that is gone.
            if wire is None or fresh or self._silent:
                wire = await self._replace(wire, deadline)
        except Late as late:
            return [self._overdue(deadline) if queued else late] * count
        except Exception as error:
            return [error] * count
        try:
            replies = await wire.exchange(commands, deadline)
        except BaseException:
            self._give(None)
            raise
        self._finish(wire, replies[-1])
        if queued and isinstance(replies[-1], Late):
            fault = self._overdue(deadline)
            return [fault if isinstance(reply, Late) else reply for reply in replies]
        return replies

    def retire(self) -> None:
        with self._lock:
            self._era += 1
            idle = self._idle.copy()
            self._idle.clear()
            self._vacant += len(idle)
        _shut_all(idle)

    async def close(self) -> None:
        self.retire()

    def _overdue(self, deadline: Deadline) -> Exception:
        return overdue(deadline.timeout, time.monotonic() - self._heard)

    def _await_turn(self, turn: futures.Future[_Wire | None], deadline: Deadline) -> _Wire | None:
        try:
            return turn.result(deadline.left())
        except BaseException as error:
            if not turn.cancel():
                turn.add_done_callback(lambda given: self._give(given.result()))
            if isinstance(error, TimeoutError):
                raise Late(deadline.timeout) from None
            raise

    async def _replace(self, old: _Wire | None, deadline: Deadline) -> _Wire:
        """Opens a connection in the caller's place. If this raises, the place is given back."""

        async def connect() -> _Wire:
            endpoint = await self.locate(Deadline(self._io.timeout))
            era = self._era
            wire = _Wire(endpoint, self._io.timeout)
            wire.era, self._silent = era, False
            return wire

        if old is not None:
            old.shut()
        job = self._io.spawn(connect())
        try:
            return await join(self._io, job, deadline)
        except BaseException:
            job.add_done_callback(lambda _: self._give(None if job.exception() else job.result()))
            raise

    def _finish(self, wire: _Wire, last_reply: object) -> None:
        if not wire.closed:
            self._heard = time.monotonic()
            # The address may lead to the new primary by now.
            if isinstance(last_reply, errors.ReadOnlyError):
                wire.shut()
        elif isinstance(last_reply, Late) and last_reply.timeout >= self._io.timeout:
            self._silent = True
        self._give(wire)

    def _give(self, wire: _Wire | None) -> None:
        """Passes a place to the caller that has waited longest."""
        while True:
            with self._lock:
                kept = None if wire is None or wire.closed or wire.era != self._era else wire
                turn = self._queue.popleft() if self._queue else None
                if turn is None and kept is None:
                    self._vacant += 1
                elif turn is None and kept is not None:
                    self._idle.append(kept)
            if wire is not None and kept is None:
                wire.shut()
            if turn is None:
                return
            if turn.set_running_or_notify_cancel():
                turn.set_result(kept)
                return


class ThreadIo:
    runtime: Runtime = Threads()

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    def node(self, name: str, locate: Locate, max_connections: int) -> _Pool:
        return _Pool(self, name, locate, max_connections)

    async def connect(self, endpoint: Endpoint, deadline: Deadline) -> _Wire:
        async def connect() -> _Wire:
            return _Wire(endpoint, self.timeout)

        job = self.spawn(connect())
        try:
            return await join(self, job, deadline)
        except BaseException:
            job.add_done_callback(lambda _: None if job.exception() else job.result().shut())
            raise

    def spawn(self, work: Coroutine[Any, Any, T]) -> futures.Future[T]:
        job: futures.Future[T] = futures.Future()

        async def run() -> None:
            try:
                job.set_result(await work)
            except BaseException as error:
                job.set_exception(error)

        if self.runtime.spawn(run()) is None:
            # A shield may yet be used and closed while the interpreter exits.
            finish(run())
        return job

    async def wait(self, jobs: Collection[Job[Any]], deadline: Deadline | None) -> bool:
        timeout = None if deadline is None else max(deadline.left(), 0)
        pending = cast(Collection[futures.Future[Any]], jobs)
        return bool(futures.wait(pending, timeout, futures.FIRST_COMPLETED).done)

    async def close(self) -> None:
        """A thread can't be ended, but each ends by its sockets' timeouts."""
