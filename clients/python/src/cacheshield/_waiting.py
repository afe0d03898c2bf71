"""Waiting for somebody else's load, in this process or another.

Each key's pilot blocks on a line, a connection outside the user's pool. Without a free line it asks
again when the server's hint says. The server decides who loads next and who gets a voided fill.
"""

import threading
from collections import Counter, defaultdict
from contextlib import suppress
from math import ceil
from time import monotonic

from ._breaker import Breaker
from ._call import AGAIN, BUSY, DOWN, HIT, MISS, NULL, WAIT, Call, Grant, Line, Reply, tick
from ._events import Reporter
from ._flights import Flight, Flights
from ._options import Args, Config
from ._runtime import Runtime
from ._server import Server

_SLICE = 2.0
"""The longest single block, in seconds."""
_PENDING = (WAIT, BUSY, AGAIN)


class Lines:
    """At most `wait_connections` lines to each primary, opened on demand.

    A line that was granted a token stays out until the token is settled. Before then the server
    would refuse to block it, and closing it would release the lease.
    """

    def __init__(self, server: Server, runtime: Runtime, config: Config) -> None:
        self._topology = server.topology
        self._runtime = runtime
        self._most = config.wait_connections if server.topology.can_copy() else 0
        self._timeout = config.redis_timeout
        self._lock = threading.Lock()
        self._idle: defaultdict[str, list[Line]] = defaultdict(list)
        self._open: Counter[str] = Counter()

    def take(self, key: str) -> Line | None:
        primary = self._topology.primary(key)
        with self._lock:
            if self._idle[primary]:
                return self._idle[primary].pop()
            if self._open[primary] >= self._most:
                return None
            line = Line(primary, self._topology.connection(key, self._timeout))
            self._open[primary] += 1
            return line

    def give_back(self, line: Line) -> None:
        with self._lock:
            self._idle[line.primary].append(line)

    async def discard(self, line: Line) -> None:
        with self._lock:
            self._open[line.primary] -= 1
        with suppress(Exception):
            await self._runtime.call(line.connection.disconnect)

    async def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, defaultdict(list)
        for lines in idle.values():
            for line in lines:
                await self.discard(line)


class Waiting:
    def __init__(self, server: Server, runtime: Runtime, config: Config, report: Reporter) -> None:
        self.lines = Lines(server, runtime, config)
        self._report = report
        # For lines that keep failing while the user's client works, as at `maxclients`.
        self._breaker = Breaker(config.breaker_failures, config.breaker_cooldown)
        self._server = server
        self._runtime = runtime
        self._timeout = config.redis_timeout
        self._flights: Flights[Reply] = Flights(runtime)

    async def wait(self, call: Call, key: str, last: Reply) -> Reply:
        """The first reply after `last` that needs no more waiting."""
        args = self._server.read_args(call, key)
        due = monotonic() + last.ms / 1000

        async def pilot(flight: Flight[Reply]) -> Reply | None:
            return await self._fly(flight, call, key, args, last.state, due)

        return await self._flights.share(args, call, key, last.state, pilot)

    def claim(self, call: Call, key: str) -> Flight[Reply] | None:
        """The callers that wait for the key here, for this process's own load to answer."""
        return self._flights.claim(self._server.read_args(call, key))

    async def _fly(
        self, flight: Flight[Reply], call: Call, key: str, args: Args, state: bytes, due: float
    ) -> Reply | None:
        while not flight.landed.is_set():
            flight.state = state
            if not call.remaining():
                raise call.expired(key, state)
            sent = tick()
            reply = await self._block(call, key, args) if state == WAIT else None
            if reply is None:
                if await flight.landed.wait(min(due - monotonic(), call.remaining())):
                    break
                if not call.remaining():
                    continue
                sent = tick()
                reply = await self._server.read(call, key, args)
            if reply.state == MISS and not flight.open:
                # This process has just loaded the key, though the value is already gone again.
                await flight.landed.wait(call.remaining())
                if call.began < flight.as_of:
                    break
            if reply.state not in _PENDING:
                await self._pass_on(flight, call, key, args, reply, sent)
                return reply
            state, due = reply.state, monotonic() + reply.ms / 1000
        return None

    async def _block(self, call: Call, key: str, args: Args) -> Reply | None:
        """One slice on a line. None if there is no line, it broke, or the server didn't block."""
        length, began = min(_SLICE, call.remaining()), monotonic()
        line, primary = None, self._server.topology.primary(key)
        if not self._breaker.admits(primary):
            return None
        try:
            if (line := self.lines.take(key)) is None:
                return None
            command = (*args, b"WAIT", b"%dms" % ceil(length * 1000))
            fields = await self._runtime.exchange(line.connection, command, length + self._timeout)
        except BaseException as error:
            if line is not None:
                await self.lines.discard(line)
            if not isinstance(error, Exception):
                raise
            if self._breaker.failed(primary):
                self._report("redis_error", key, error)
            # The user's client reads next. It follows redirects and reports an outage.
            return None
        self._breaker.succeeded(primary)
        reply = self._server.accept(call, key, fields)
        if reply.token is None:
            self.lines.give_back(line)
        else:
            call.grants[key] = Grant(reply, line)
        return None if reply.state == WAIT and monotonic() - began < length / 2 else reply

    async def _pass_on(
        self, flight: Flight[Reply], call: Call, key: str, args: Args, reply: Reply, sent: int
    ) -> None:
        if reply.token is not None:
            return
        if reply.state in (HIT, NULL) and reply.ms and flight.open and flight.newest > sent:
            # Callers joined during the block. One more read spares them all a second flight.
            asked = tick()
            again = await self._server.read(call, key, ("CACHE.GET", key, b"FRESH"))
            if again.state in (HIT, NULL):
                reply, sent = again, asked
        elif reply.state == DOWN:
            sent = tick()
        self._flights.land(args, reply, sent, flight)
