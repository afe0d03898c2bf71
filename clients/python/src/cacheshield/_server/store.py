"""The seam's calls, as commands."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .._call import FAILED, HIT, MISS, NULL, RESHUFFLE, Call, Clock, Reply, tick
from .._config import Config
from .._errors import ShieldTimeoutError, UnavailableError
from .._events import log
from .._link import Args, Link
from .._runtime import Flag, Runtime
from .._store import Fill, Invalidation
from .commands import Command, Commands
from .filters import ServerFilters
from .reads import Reads
from .sender import Sender
from .waiting import Waiting

# A refresh's grant doesn't say how long its lease is, so it is soon extended to a known length.
_ASSUMED_LEASE = 10.0
_FIRST_EXTENSION = 0.1


class ServerStore:
    def __init__(
        self,
        connect: Callable[[float, Callable[[Args, Any], None]], Link],
        runtime: Runtime,
        clock: Clock,
        config: Config,
    ) -> None:
        self._link = link = connect(config.redis_timeout, self._orphaned)
        self._runtime = runtime
        self._commands = commands = Commands(config.prefix)
        self._sender = sender = Sender(link, clock, config)
        reads = Reads(link, sender, commands)
        self._waiting = Waiting(link, reads, commands, runtime, clock, config)
        self.filters = ServerFilters(sender, commands)
        self.guards, self.peek = reads.guards, reads.peek
        self.read, self.read_many, self.wait = reads.one, reads.many, self._waiting.wait

    @contextmanager
    def holding(self, call: Call, keys: Sequence[str]) -> Iterator[None]:
        misses = (call.grants[key].reply for key in keys if call.grants[key].reply.state == MISS)
        lease = call.read.lease or next((reply.ms / 1000 for reply in misses), None)
        call.load_began, done = tick(), self._runtime.flag()
        self._runtime.spawn(self._extend(call, {k: _token(call, k) for k in keys}, lease, done))
        try:
            yield
        finally:
            done.set()

    async def fill(self, call: Call, fills: Mapping[str, Fill]) -> dict[str, bool | Exception]:
        commands = [self._commands.fill(key, fills[key], _token(call, key)) for key in fills]
        # Claimed first, or their pilots could hear of the fill sooner and answer fewer of them.
        flights = [self._waiting.claim(call, key) for key in fills]
        sent = tick()
        answers: list[Any] = [0] * len(commands)
        try:
            answers = await self._sender.send_all(commands)
        finally:
            for (data, _), flight, ms in zip(fills.values(), flights, answers, strict=True):
                if flight is not None:
                    # A stored fill proves that nothing had invalidated the key when it was sent.
                    as_of = sent if isinstance(ms, int) and ms != 0 else call.load_began
                    flight.land(Reply(NULL if data is None else HIT, data), as_of)
        outcomes = _outcomes(fills, answers)
        unheard = [key for key in fills if isinstance(outcomes[key], Exception)]
        for key in fills.keys() - unheard:
            await self._used(call, key, True)
        if unheard:
            failure = outcomes[unheard[0]]
            log.warning("could not fill %r (%d keys in all): %s", unheard[0], len(unheard), failure)
            # Redis may be down, and the caller shouldn't wait for it a second time.
            self._runtime.spawn(self.release(call.hand_over(unheard, 0), unheard))
        return outcomes

    async def release(self, call: Call, keys: Collection[str], backoff: float = 0) -> None:
        commands = [self._commands.release(key, _token(call, key), backoff) for key in keys]
        sent, answers = tick(), [None] * len(commands)
        try:
            answers = await self._sender.send_all(commands)
        finally:
            for key, answer in zip(keys, answers, strict=True):
                failed = backoff > RESHUFFLE and answer == 1
                if failed and (flight := self._waiting.claim(call, key)):
                    flight.land(Reply(FAILED, ms=round(backoff * 1000)), sent)
                await self._used(call, key, isinstance(answer, int))

    async def put(self, key: str, fill: Fill, timeout: float) -> None:
        try:
            await self._sender.send(self._commands.fill(key, fill, None), timeout)
        except ShieldTimeoutError as error:
            raise UnavailableError(str(error)) from error

    async def invalidate(self, keys: Mapping[str, Invalidation]) -> dict[str, bool | Exception]:
        commands = [self._commands.invalidate(key, request) for key, request in keys.items()]
        return _outcomes(keys, await self._sender.send_all(commands))

    async def close(self) -> None:
        await self._waiting.lines.close()
        await self._link.close()

    def abandon(self) -> None:
        self._link.abandon()

    def _orphaned(self, args: Args, reply: Any) -> None:
        """A reply came after its caller had gone."""
        if releases := self._commands.releases_after(args, reply):
            self._runtime.spawn(self._send(releases))

    async def _send(self, commands: Sequence[Command]) -> None:
        await self._sender.send_all(commands)

    async def _extend(
        self, call: Call, tokens: dict[str, bytes], lease: float | None, done: Flag
    ) -> None:
        pause = lease / 3 if lease else _FIRST_EXTENSION
        lease = lease or _ASSUMED_LEASE
        while tokens and not await done.wait(pause) and call.remaining():
            commands = [self._commands.extend(key, token, lease) for key, token in tokens.items()]
            answers = zip(tokens.items(), await self._sender.send_all(commands), strict=True)
            tokens = {key: token for (key, token), answer in answers if answer != 0}
            pause = lease / 3

    async def _used(self, call: Call, key: str, heard: bool) -> None:
        if (line := call.grants.pop(key).line) is None:
            return
        if heard:
            self._waiting.lines.give_back(line)
        else:
            await self._waiting.lines.discard(line)


def _token(call: Call, key: str) -> bytes:
    return call.grants[key].reply.token or b""


def _outcomes(keys: Collection[str], answers: Sequence[Any]) -> dict[str, bool | Exception]:
    return {
        k: a if isinstance(a, Exception) else a != 0 for k, a in zip(keys, answers, strict=True)
    }
