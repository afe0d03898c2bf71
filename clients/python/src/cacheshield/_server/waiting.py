"""Waiting for somebody else's load, in this process or another.

Each key's pilot blocks on a line, a connection that does nothing else. Without a free line it asks
again when the server's hint says. The server decides who loads next and who gets a voided fill.
"""

import threading
from collections import Counter, defaultdict
from typing import NamedTuple

from .._call import AGAIN, BUSY, DOWN, HIT, MISS, NULL, WAIT, Call, Clock, Grant, Reply, tick
from .._config import Config
from .._flights import Flight, Flights
from .._link import Dedicated, Link
from .._runtime import Runtime
from .breaker import Breaker
from .commands import Command, Commands
from .reads import Reads, accept

_SLICE = 2.0
"""The longest single block, in seconds."""
_PENDING = (WAIT, BUSY, AGAIN)


class Line(NamedTuple):
    primary: str
    connection: Dedicated


class Lines:
    """At most `wait_connections` lines to each primary, opened on demand.

    A line that was granted a token stays out until the token is used. Before then the server would
    refuse to block it, and closing it would release the lease.
    """

    def __init__(self, link: Link, config: Config) -> None:
        self._link = link
        self._config = config
        self._lock = threading.Lock()
        self._idle: defaultdict[str, list[Line]] = defaultdict(list)
        self._open: Counter[str] = Counter()

    async def take(self, key: str) -> Line | None:
        primary = self._link.primary(key)
        with self._lock:
            if self._idle[primary]:
                return self._idle[primary].pop()
            if self._open[primary] >= self._config.wait_connections:
                return None
            self._open[primary] += 1
        try:
            return Line(primary, await self._link.dedicated(key, self._config.redis_timeout))
        except BaseException:
            with self._lock:
                self._open[primary] -= 1
            raise

    def give_back(self, line: Line) -> None:
        with self._lock:
            self._idle[line.primary].append(line)

    async def discard(self, line: Line) -> None:
        with self._lock:
            self._open[line.primary] -= 1
        await line.connection.close()

    async def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, defaultdict(list)
        for lines in idle.values():
            for line in lines:
                await self.discard(line)


class Waiting:
    def __init__(
        self,
        link: Link,
        reads: Reads,
        commands: Commands,
        runtime: Runtime,
        clock: Clock,
        config: Config,
    ) -> None:
        self.lines = Lines(link, config)
        self._link = link
        self._reads = reads
        self._commands = commands
        self._config = config
        # For lines that keep failing while other commands work, as at `maxclients`.
        self._breaker = Breaker(config.breaker_failures, config.breaker_cooldown, clock)
        self._flights: Flights[Reply] = Flights(runtime)

    async def wait(self, call: Call, key: str, last: Reply) -> Reply:
        read, due = self._reads.command(call, key), call.clock() + last.ms / 1000

        async def pilot(flight: Flight[Reply]) -> Reply | None:
            return await self._fly(flight, call, key, read, last.state, due)

        return await self._flights.share(read, call, key, last.state, pilot)

    def claim(self, call: Call, key: str) -> Flight[Reply] | None:
        """The callers that wait for the key here, for this process's own load to answer."""
        return self._flights.claim(self._reads.command(call, key))

    async def _fly(
        self, flight: Flight[Reply], call: Call, key: str, read: Command, state: bytes, due: float
    ) -> Reply | None:
        while not flight.landed.is_set():
            flight.state = state
            if not call.remaining():
                raise call.expired(key, state)
            sent = tick()
            reply = await self._block(call, key, read) if state == WAIT else None
            if reply is None:
                if await flight.landed.wait(min(due - call.clock(), call.remaining())):
                    break
                if not call.remaining():
                    continue
                sent = tick()
                reply = await self._reads.one(call, key)
            if reply.state == MISS and not flight.open:
                # This process has just loaded the key, though the value is already gone again.
                await flight.landed.wait(call.remaining())
                if call.began < flight.as_of:
                    break
            if reply.state not in _PENDING:
                await self._pass_on(flight, call, key, read, reply, sent)
                return reply
            state, due = reply.state, call.clock() + reply.ms / 1000
        return None

    async def _block(self, call: Call, key: str, read: Command) -> Reply | None:
        """One slice on a line. None if there is no line, it broke, or the server didn't block."""
        length, began = min(_SLICE, call.remaining()), call.clock()
        line, primary = None, self._link.primary(read.key)
        if not self._breaker.admits(primary):
            return None
        try:
            if (line := await self.lines.take(read.key)) is None:
                return None
            blocking = self._commands.blocking(read, length)
            fields = await line.connection.send(blocking, length + self._config.redis_timeout)
        except BaseException as error:
            if line is not None:
                await self.lines.discard(line)
            if not isinstance(error, Exception):
                raise
            if self._breaker.failed(primary):
                self._config.report("redis_error", key, error)
            # An ordinary read comes next. It follows redirects and reports an outage.
            return None
        self._breaker.succeeded(primary)
        reply = accept(call, key, fields)
        if reply.token is None:
            self.lines.give_back(line)
        else:
            call.grants[key] = Grant(reply, line)
        return None if reply.state == WAIT and call.clock() - began < length / 2 else reply

    async def _pass_on(
        self, flight: Flight[Reply], call: Call, key: str, read: Command, reply: Reply, sent: int
    ) -> None:
        if reply.token is not None:
            return
        if reply.state in (HIT, NULL) and reply.ms and flight.open and flight.newest > sent:
            # Callers joined during the block. One more read spares them all a second flight.
            asked = tick()
            again = (await self._reads.peek([key], True, call.policy.timeout))[key]
            if again.state in (HIT, NULL):
                reply, sent = again, asked
        elif reply.state == DOWN:
            sent = tick()
        self._flights.land(read, reply, sent, flight)
