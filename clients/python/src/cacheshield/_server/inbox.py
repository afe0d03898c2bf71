"""A shield's inbox: one id, and on each primary that needs it, one connection that reads it."""

import secrets
import threading
import weakref
from asyncio import AbstractEventLoop, CancelledError
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field

from .._call import Call, Clock
from .._config import Config
from .._errors import UnavailableError
from .._link import Args, Command, Link, Wire, send
from .._local import LocalTier
from .._runtime import Flag, Runtime
from .commands import Commands
from .gatherer import Gatherer
from .notices import Notices
from .sender import Sender
from .tickets import Tickets

_LONGEST_BLOCK = 2.0
"""The server answers a read of an inbox within this time."""


@dataclass(slots=True)
class _Reader:
    tried: Flag
    """Set once the inbox is open on the primary, or could not be opened."""
    notices: Notices
    connection: Wire | None = None
    closed: bool = False
    owed: list[Args] = field(default_factory=list)
    """Withdrawals to send before the next read."""


class Inbox:
    def __init__(
        self,
        link: Link,
        sender: Sender,
        commands: Commands,
        local: LocalTier,
        runtime: Runtime,
        clock: Clock,
        config: Config,
    ) -> None:
        self.id = secrets.token_urlsafe(16).encode()
        self.tickets = Tickets(runtime)
        self.gatherer: Gatherer | None = None
        if (loop := runtime.loop()) is not None and not link.is_cluster:
            self.gatherer = Gatherer(loop, sender, commands, self.id, self.tickets)
        self._link = link
        self._local = local
        self._commands = commands
        self._runtime = runtime
        self._clock = clock
        self._config = config
        self._lock = threading.Lock()
        self._readers: dict[str, _Reader] = {}
        self._retry_at: dict[str, float] = {}
        """For each primary on which it could not be opened."""
        self.dropped: set[str] = set()
        """The primaries that may still hold it open, though nobody reads it there."""

    def may_linger(self, key: str) -> bool:
        """If so, a `pending` is not to be trusted. Ask between issuing a ticket and sending it."""
        return self._primary(key) in self.dropped

    def serves(self, key: str) -> bool:
        """Whether a read of the key should name the inbox."""
        if self._retry_at and self._clock() < self._retry_at.get(self._primary(key), 0):
            return False
        return self._config.wait_connections > 0

    async def open(self, key: str, timeout: float) -> bool:
        """Whether it is open on the key's primary within `timeout`."""
        if not self.serves(key):
            return False
        try:
            primary = await self._link.find(
                self._commands.prefix + key, min(timeout, self._config.redis_timeout)
            )
        except Exception:
            return False  # The command that comes next meets the same error, and reports it.
        reader = self._reader(primary, key)
        return (reader.tried.is_set() or await reader.tried.wait(timeout)) and not reader.closed

    def missed_by(self, call: Call, key: str) -> None:
        """The call's hit can't be copied for want of the inbox. This opens it in the background."""
        primary = self._primary(key)
        if self.serves(key) and (primary or not self._link.is_cluster):
            reader = self._reader(primary, key)
            # In a cluster, a redirect may have taken the read to another primary.
            if not self._link.is_cluster:
                reader.notices.missed_by(call)

    def do_without(self, key: str, error: Exception | None = None) -> None:
        """Leaves the key's primary to the server's hints for a while."""
        with self._lock:
            known = (primary := self._primary(key)) in self._retry_at
            self._retry_at[primary] = self._clock() + self._config.breaker_cooldown
        if not known:
            error = error or UnavailableError("reads don't reach the server that has the inbox")
            self._config.report("redis_error", key, error)

    def withdraw(self, tickets: Mapping[str, int]) -> None:
        """Ends the tickets' waits and leases. The caller doesn't wait, since Redis may be hung."""
        runs: list[tuple[str, range]] = []
        for key, ticket in sorted(tickets.items(), key=lambda pair: pair[1]):
            self.tickets.forget(ticket)
            first, run = runs[-1] if runs else (key, range(-1))
            if run.stop == ticket and self._primary(first) == self._primary(key):
                runs[-1] = first, range(run.start, ticket + 1)
            else:
                runs.append((key, range(ticket, ticket + 1)))
        if runs and self._readers:
            commands = [self._commands.withdraw(key, self.id, run) for key, run in runs]
            self._runtime.spawn(self._send_withdrawals(commands))

    def stop(self) -> list[Wire]:
        """Has each reader end after its current read, and returns their connections."""
        for reader in (readers := list(self._readers.values())):
            reader.closed = True
        return [reader.connection for reader in readers if reader.connection is not None]

    def _primary(self, key: str) -> str:
        return self._link.primary(self._commands.prefix + key)

    def _reader(self, primary: str, key: str) -> _Reader:
        """The primary's reader, which is started if there is none."""
        if (old := self._readers.get(primary)) and old.closed and old.tried.is_set():
            # Its thread sleeps on until a timeout if another socket has taken its descriptor.
            self._end(old, primary)
        if (reader := self._readers.get(primary)) is None:
            notices = Notices(self._local, self._link, self._commands.prefix)
            new = _Reader(self._runtime.flag(), notices)
            reader = self._readers.setdefault(primary, new)
            # The job outlives this call, so it must keep none of its context.
            if reader is new and not Context().run(
                self._runtime.spawn, self._read(new, primary, key)
            ):
                self._end(reader, primary)
        return reader

    async def _send_withdrawals(self, commands: list[Command]) -> None:
        answers = await self._link.send_all(commands, self._config.redis_timeout)
        for (key, args), answer in zip(commands, answers, strict=True):
            reader = self._readers.get(self._link.primary(key))
            if isinstance(answer, Exception) and reader is not None:
                reader.owed.append(args)

    async def _read(self, reader: _Reader, primary: str, key: str) -> None:
        timeout, read = self._config.redis_timeout, self._commands.read_inbox(self.id)
        try:
            reader.connection = connection = await self._link.connect(primary, timeout)
            asked = self._clock()
            reader.notices.take(await send(connection, read, timeout), asked)
            self._retry_at.pop(primary, None)
            self.dropped.discard(primary)
            reader.tried.set()
            while not reader.closed:
                asked = self._clock()
                answer = await send(connection, read, _LONGEST_BLOCK + timeout)
                for ticket in self.tickets.deliver(reader.notices.take(answer, asked)):
                    run = range(ticket, ticket + 1)
                    reader.owed.append(self._commands.withdraw(key, self.id, run)[1])
                while reader.owed:
                    await send(connection, reader.owed.pop(), timeout)
        except CancelledError:
            pass  # Its event loop is ending.
        except Exception as error:
            if not reader.tried.is_set() and not reader.closed:
                self.do_without(key, error)
        reader.notices.close()
        # The connection holds the id, so it closes before another can open.
        if reader.connection is not None:
            with suppress(CancelledError):
                await reader.connection.close()
        self._end(reader, primary)

    def _end(self, reader: _Reader, primary: str) -> None:
        reader.closed = True
        with self._lock:
            if self._readers.get(primary) is not reader:
                return
            if reader.connection is not None:
                self.dropped.add(primary)
            del self._readers[primary]
        if reader.connection is not None:
            self.tickets.lose_all()
        reader.tried.set()


class Inboxes:
    """An inbox for each event loop, since a loop that has stopped can't read or close its own."""

    def __init__(self, make: Callable[[], Inbox], runtime: Runtime) -> None:
        self._make = make
        self._loop = runtime.loop
        self._by_loop: dict[AbstractEventLoop | None, Inbox] = {}
        # A shield that is dropped without `close` must leave no reader behind.
        weakref.finalize(self, _stop_all, self._by_loop).atexit = False

    def current(self) -> Inbox:
        if (inbox := self._by_loop.get(loop := self._loop())) is None:
            for other in list(self._by_loop):
                if other is not None and other.is_closed():
                    self._by_loop.pop(other, None)
            inbox = self._by_loop.setdefault(loop, self._make())
        return inbox

    async def close(self) -> None:
        for connection in _stop_all(self._by_loop):
            await connection.close()

    def abandon(self) -> None:
        """A child that kept its parent's connections open would hide the parent's death."""
        for connection in _stop_all(self._by_loop):
            connection.abandon()


def _stop_all(inboxes: Mapping[AbstractEventLoop | None, Inbox]) -> list[Wire]:
    return [connection for inbox in list(inboxes.values()) for connection in inbox.stop()]
