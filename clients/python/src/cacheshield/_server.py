"""Commands on the user's client. None of them blocks, so none holds up a hit or a fill."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from time import monotonic
from typing import Any, TypeVar

from redis import exceptions as errors

from ._breaker import Breaker
from ._call import DOWN, FAILED, RESHUFFLE, Call, Grant, Reply
from ._errors import ModuleMissingError, ShieldTimeoutError, UnavailableError
from ._events import Reporter
from ._options import Args, Config
from ._retries import GaveUp
from ._runtime import Runtime
from ._slots import Slots
from ._topology import topology_of
from ._watchdog import Late

T = TypeVar("T")

BATCH = 500
"""The most keys or items in one command."""

_UNSENT = object()
_NO_MODULE = re.compile(r"unknown command|command doesn't exist in Redis commands")
_NO_SERVICE = re.compile(r"(^|caused error: )(MISCONF|NOREPLICAS|BUSY|UNBLOCKED) ")
_POOL_EMPTY = ("Too many connections", "No connection available.")
_OUTAGES = (
    GaveUp,
    OSError,
    errors.ClusterError,
    errors.ConnectionError,
    errors.ReadOnlyError,
    errors.RedisClusterException,
    errors.TimeoutError,
    errors.TryAgainError,
)


def grouped(items: Iterable[T], by: Callable[[T], object]) -> list[list[T]]:
    """The items that agree on `by`, in runs of at most `BATCH`."""
    groups = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return [g[at : at + BATCH] for g in groups.values() for at in range(0, len(g), BATCH)]


def _crowded(answer: object) -> bool:
    """Whether the pool was exhausted. Some of redis-py's pools say so only in the message."""
    return isinstance(answer, errors.MaxConnectionsError) or (
        isinstance(answer, errors.ConnectionError) and str(answer) in _POOL_EMPTY
    )


def _is_full(answer: object) -> bool:
    """Whether the server refused for memory."""
    return isinstance(answer, Exception) and isinstance(answer.__cause__, errors.OutOfMemoryError)


class Server:
    def __init__(self, client: Any, runtime: Runtime, config: Config, report: Reporter) -> None:
        self.client = client
        self.topology = topology_of(client)
        self._runtime = runtime
        self._report = report
        self._timeout = config.redis_timeout
        self.breaker = Breaker(config.breaker_failures, config.breaker_cooldown)
        self._queue = Slots(runtime, max(1, self.topology.pool_size() // 2))

    def guards(self, call: Call, key: str) -> bool:
        """Whether the read of this key asks the call's filter itself."""
        slot = self.topology.slot
        return call.guard is not None and not call.batch and slot(key) == slot(call.guard.filter)

    def read_args(self, call: Call, key: str) -> Args:
        if call.guard is not None and self.guards(call, key):
            guard = call.guard
            return ("CACHE.GETGUARD", key, guard.filter, guard.item_of(key), *call.policy.read)
        return ("CACHE.GETLOCK", key, *call.policy.read)

    async def read(
        self, call: Call, key: str, args: Args, failure: Exception | None = None
    ) -> Reply:
        """Answers `DOWN` if Redis can't. `failure` is how a first try, made elsewhere, ended."""
        if failure is None and not self.admits(key):
            return Reply(DOWN)
        try:
            if failure is None:
                return await self.ask(call, key, args)
            return self.accept(call, key, await self._recover(key, args, call, failure))
        except UnavailableError:
            return Reply(DOWN)

    async def ask(self, call: Call, key: str, args: Args) -> Reply:
        """A read that has no fallback."""
        return self.accept(call, key, await self.send(key, args, call))

    async def read_many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]:
        batches = [b for b in grouped(keys, self.topology.slot) if self.admits(b[0])]
        return dict.fromkeys(keys, Reply(DOWN)) | await self._read_batches(call, batches)

    async def _read_batches(self, call: Call, batches: list[list[str]]) -> dict[str, Reply]:
        replies, singly = {}, []
        commands = [(b[0], ("CACHE.MGETLOCK", len(b), *b, *call.policy.read)) for b in batches]
        refusal = None
        # Tokens go on record as they arrive, so that a cancelled call releases them.
        async for at, answer in self._answers(commands, call):
            if not isinstance(answer, Exception):
                for key, fields in zip(batches[at], answer, strict=True):
                    replies[key] = self.accept(call, key, fields)
            elif _is_full(answer) and len(batches[at]) > 1:
                # One miss fails a whole batch, though the server would serve its hits.
                singly += [[key] for key in batches[at]]
            elif not isinstance(answer, UnavailableError):
                refusal = answer
        # Only now are the other batches' tokens on record, to be released.
        if refusal is not None:
            raise refusal
        return replies | await self._read_batches(call, singly) if singly else replies

    def accept(self, call: Call, key: str, fields: Sequence[Any]) -> Reply:
        reply = Reply._make(fields[:4])
        if reply.token is not None:
            call.grants[key] = Grant(reply)
        return call.again() if reply.state == FAILED and reply.ms <= RESHUFFLE else reply

    def admits(self, key: str) -> bool:
        return not self.breaker.troubled or self.breaker.admits(self.topology.primary(key))

    async def send(self, key: str, args: Args, reader: Call | None = None) -> Any:
        """Raises `UnavailableError` if Redis can't answer."""
        try:
            answer = await self._execute(key, args, reader)
        except Exception as error:
            answer = await self._recover(key, args, reader, error)
        if self.breaker.troubled:
            self._succeeded(key)
        return answer

    async def send_all(self, commands: Sequence[tuple[str, Args]]) -> list[Any]:
        """A reply or an exception for each (key, command)."""
        answers = {at: answer async for at, answer in self._answers(commands, None)}
        return [answers[at] for at in range(len(commands))]

    async def _answers(
        self, commands: Sequence[tuple[str, Args]], reader: Call | None
    ) -> AsyncIterator[tuple[int, Any]]:
        """Each command's index, and its reply or exception, in one round trip a primary."""
        primaries = [self.topology.primary(key) for key, _ in commands]
        # A primary that has failed one round trip is not waited for again.
        silent: dict[str, Exception] = {}
        for group in grouped(range(len(commands)), primaries.__getitem__):
            if (primary := primaries[group[0]]) in silent:
                answers: list[Any] = [silent[primary]] * len(group)
            else:
                answers = await self._pipeline([commands[at] for at in group], reader)
            last = answers[-1]
            if isinstance(last, UnavailableError | ShieldTimeoutError) and not _is_full(last):
                silent[primary] = last
            for at, answer in zip(group, answers, strict=True):
                if answer is _UNSENT:
                    try:
                        answer = await self.send(*commands[at], reader)
                    except Exception as error:
                        answer = error
                yield at, answer

    async def _pipeline(self, commands: list[tuple[str, Args]], reader: Call | None) -> list[Any]:
        if len(commands) == 1:
            return [_UNSENT]
        timeout = self._timeout_of(reader)
        try:
            answers = await self._runtime.pipeline([args for _, args in commands], timeout)
        except Exception as error:
            return [self._outcome(commands[0][0], error)] * len(commands)
        return [self._outcome(key, a) for (key, _), a in zip(commands, answers, strict=True)]

    def _outcome(self, key: str, answer: object) -> object:
        if isinstance(answer, Exception):
            return _UNSENT if _crowded(answer) else self._explain(key, answer)
        if self.breaker.troubled:
            self._succeeded(key)
        return answer

    async def _execute(self, key: str, args: Args, reader: Call | None) -> Any:
        timeout, node = self._timeout_of(reader), None
        # redis-py's cluster client can't route a command whose name has two dots.
        if str(args[0]).startswith("CACHE.BF."):
            try:
                node = self.topology.node(key)
            except errors.SlotNotCoveredError:
                # An asyncio client learns the slots on its first command.
                await self._runtime.execute(("CACHE.INFO", key), timeout)
                node = self.topology.node(key)
        return await self._runtime.execute(args, timeout, node)

    async def _recover(self, key: str, args: Args, reader: Call | None, error: Exception) -> Any:
        if _crowded(error):
            try:
                return await self._send_crowded(key, args, reader)
            except Exception as second:
                error = second
        raise self._explain(key, error)

    async def _send_crowded(self, key: str, args: Args, reader: Call | None) -> Any:
        """An exhausted pool is no outage. Reads queue for half of it, so that fills get through."""
        deadline = reader.deadline if reader else monotonic() + self._timeout
        if reader and not await self._queue.take(reader.remaining()):
            raise reader.expired(key)
        try:
            while True:
                try:
                    return await self._execute(key, args, reader)
                except errors.ConnectionError as error:
                    if not _crowded(error):
                        raise
                    if monotonic() >= deadline:
                        raise ShieldTimeoutError(f"no free connection for {key!r}") from error
                await self._runtime.sleep(0.001)
        finally:
            if reader:
                self._queue.release()

    def _timeout_of(self, reader: Call | None) -> float:
        return min(self._timeout, reader.policy.timeout) if reader else self._timeout

    def _succeeded(self, key: str) -> None:
        if self.breaker.succeeded(self.topology.primary(key)):
            self._report("breaker_closed", key)

    def _explain(self, key: str, error: Exception) -> Exception:
        """The error to raise for one of redis-py's. An outage counts towards the breaker."""
        if isinstance(error, ShieldTimeoutError):
            return error
        # A caller in a hurry proves no outage, unless Redis stays silent for one after another.
        if isinstance(error, Late) and error.timeout < self._timeout:
            silence = self.breaker.silence(self.topology.primary(key), error.timeout)
            if silence < self._timeout:
                return ShieldTimeoutError(f"Redis did not answer for {key!r} before the timeout")
        self._report("redis_error", key, error)
        explained: Exception
        if isinstance(error, errors.AuthenticationError | errors.AuthorizationError):
            return error
        if _NO_MODULE.search(str(error)):
            explained = ModuleMissingError(
                "the server has no CACHE.* commands: start it with --loadmodule libcacheshield.so"
            )
        elif isinstance(error, errors.OutOfMemoryError):
            # A full server still serves hits, so the breaker stays closed.
            explained = UnavailableError(f"Redis is out of memory: {error}")
        elif isinstance(error, _OUTAGES) or _NO_SERVICE.search(str(error)):
            explained = UnavailableError(f"Redis is unavailable: {error!r}")
            if self.breaker.failed(self.topology.primary(key)):
                self._report("breaker_open", key, error)
        else:
            return error
        explained.__cause__ = error
        return explained
