"""The read loop: serve what is there, load what was granted, wait for the rest.

A call loads what it has been granted before it waits, so overlapping batches never deadlock.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ._background import Background
from ._call import BUSY, DOWN, FAILED, FULL, HIT, MISS, NULL, PENDING, STALE, Call, Reply
from ._config import Config
from ._direct import Direct
from ._errors import OriginFailedError, ShieldError, ShieldTimeoutError
from ._events import EventName, log
from ._invalidations import Invalidations
from ._loading import Loading
from ._local import ABSENT, LocalTier
from ._runtime import Runtime
from ._store import Invalidation, Store
from ._timers import WaitTimer
from ._turns import Place, Turn

_SERVED: dict[bytes, EventName] = {HIT: "hit", STALE: "stale", NULL: "null"}
_GRACE = 0.1
"""The server ends a wait at its deadline, and says why. This is the time for that to arrive."""


@dataclass(slots=True)
class _Round:
    """What one round of replies asks of a call, key by key."""

    load: list[str] = field(default_factory=list)
    reload: dict[str, EventName] = field(default_factory=dict)
    """Their old values are at hand. The event is for serving one."""
    direct: list[str] = field(default_factory=list)
    discard: dict[str, Invalidation] = field(default_factory=dict)
    again: list[str] = field(default_factory=list)
    wait: dict[str, Reply] = field(default_factory=dict)
    failure: Exception | None = None


def backing_off(key: str, reply: Reply) -> OriginFailedError:
    return OriginFailedError(f"the last load of {key!r} failed; the next is in {reply.ms} ms")


class Reading:
    def __init__(
        self,
        store: Store,
        local: LocalTier,
        invalidations: Invalidations,
        loading: Loading,
        background: Background,
        direct: Direct,
        runtime: Runtime,
        config: Config,
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._local = local
        self._invalidations = invalidations
        self._loading = loading
        self._background = background
        self._direct = direct
        self._reporter = config.reporter
        self._report = config.report
        self._reports = config.reports

    async def one(self, call: Call, key: str) -> Any:
        """A plain hit is served here. It costs little more than GET only if it touches little."""
        if self._invalidations.pending or call.place:
            return (await self.many(call, [key]))[key]
        if not self._local.on:
            reply = await self._store.read(call, key)
        else:
            try:
                reply = (await self._read(call, [key]))[key]
            except ShieldTimeoutError:
                if values := self._copies(call, [key]):
                    return values[key]
                raise
        if reply.state == HIT and reply.token is None:
            try:
                value = call.policy.codec.decode(reply.data)  # type: ignore[arg-type]
            except Exception:
                pass  # The loop below meets the error again, and reloads.
            else:
                if self._reports:
                    self._report("hit", key, None, call.elapsed())
                return value
        return (await self.many(call, [key], {key: reply}))[key]

    async def many(
        self, call: Call, keys: Sequence[str], replies: dict[str, Reply] | None = None
    ) -> dict[str, Any]:
        """Every key's value. `replies` are those of a first read, if one has been made."""
        values = {} if replies else self._copies(call, keys)
        try:
            if call.place is None:
                await self._resolve(call, keys, replies or {}, values)
            else:
                await self._resolve_in_turn(call, call.place, keys, values)
        except Exception as error:
            if not await self._fall_back(call, keys, values, error):
                raise
        return values

    async def peek(self, call: Call, keys: Sequence[str], failed: bool = False) -> dict[str, Any]:
        """The values that need no load. Once one has `failed`, any stale value will do."""
        values = self._copies(call, keys)
        keys = [k for k in keys if k not in values and not self._invalidations.is_pending(k)]
        fresh = call.read.fresh and not failed
        replies = await self._store.peek(keys, fresh, call.policy.timeout)
        if len(replies) < len(keys):
            values |= self._copies(call, [key for key in keys if key not in replies])
        for key, reply in replies.items():
            if reply.state in _SERVED and (failed or _is_servable(call, reply)):
                self._serve(call, key, reply, values)
        return values

    async def _resolve_in_turn(
        self, call: Call, place: Place, keys: Sequence[str], values: dict[str, Any]
    ) -> None:
        """No lease is held while waiting for the turn, and hits don't wait for it."""
        turn = Turn(self._runtime)
        try:
            if not place.join(turn):
                values |= await self.peek(call, keys)
                lacking = [key for key in keys if key not in values]
                if lacking and not await turn.begun.wait(call.remaining()):
                    raise call.expired(lacking[0], BUSY)
            await self._resolve(call, keys, {}, values)
        finally:
            place.leave(turn)

    async def _resolve(
        self, call: Call, keys: Sequence[str], replies: dict[str, Reply], values: dict[str, Any]
    ) -> None:
        unread = [key for key in keys if key not in values and key not in replies]
        discarded: set[str] = set()
        timer: WaitTimer | None = None
        hints: dict[str, Reply] = {}
        try:
            while unread or replies:
                if unread:
                    replies |= await self._read(call, unread)
                todo = self._sort(call, replies, values, discarded)
                if todo.wait or timer:
                    timer = timer or WaitTimer(self._reporter, call)
                    timer.note(replies, todo.wait, todo.failure)
                for key, reply in todo.wait.items():
                    if reply.state != PENDING:
                        hints[key] = reply
                await self._act(call, todo, values)
                discarded.update(todo.discard)
                unread, replies = [*todo.again, *todo.discard], {}
                if not unread and (hints or call.tickets):
                    replies = await self._wait(call, hints)
                    if not replies:
                        unread, hints = list(hints), {}
        except BaseException as error:
            if timer:
                timer.fail(error)
            raise
        finally:
            self._store.withdraw(call)
            if call.grants:
                await self._store.release(call, list(call.grants))

    async def _wait(self, call: Call, hints: dict[str, Reply]) -> dict[str, Reply]:
        """The next answers, or none if it is time to follow the hints."""
        left = call.remaining()
        pause = min(left, *(hint.ms / 1000 for hint in hints.values())) if hints else left + _GRACE
        if (replies := await self._store.wait(call, pause)) or (hints and call.remaining()):
            return replies
        key = next(iter(hints or call.tickets))
        raise call.expired(key, hints[key].state if hints else PENDING)

    async def _act(self, call: Call, todo: _Round, values: dict[str, Any]) -> None:
        await self._load(call, todo, values)
        if call.grants:
            await self._store.release(call, list(call.grants))
        if todo.failure is not None:
            raise todo.failure
        if todo.direct:
            values |= await self._direct.load(call, todo.direct)
        if todo.discard:
            await self._store.invalidate(todo.discard)

    async def _read(self, call: Call, keys: list[str]) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}
        flight = self._local.watch(keys, call.policy) if self._local.on else None
        try:
            if self._invalidations.pending:
                replies = {key: Reply(DOWN) for key in keys if self._invalidations.is_pending(key)}
                keys = [key for key in keys if key not in replies]
            if keys and call.batch:
                replies |= await self._store.read_many(call, keys)
            elif keys:
                replies[keys[0]] = await self._store.read(call, keys[0])
            return replies
        finally:
            if flight is not None:
                self._local.land(flight, replies)

    def _sort(
        self,
        call: Call,
        replies: dict[str, Reply],
        values: dict[str, Any],
        discarded: set[str],
    ) -> _Round:
        """Serves what can be served, and says what the other keys need."""
        todo = _Round()
        for key, reply in replies.items():
            granted = reply.token is not None
            if reply.state == DOWN:
                # It may have been read only because its copy is busy.
                values |= self._copies(call, [key])
                if key not in values:
                    todo.direct.append(key)
            elif reply.state == FAILED:
                todo.failure = backing_off(key, reply)
            elif reply.state == FULL:
                todo.failure = call.expired(key, FULL)
            elif reply.state not in _SERVED and reply.state != MISS:
                todo.wait[key] = reply
            elif _is_servable(call, reply) and self._serve(call, key, reply, values):
                if granted:
                    todo.reload[key] = _SERVED[reply.state]
            elif not _is_servable(call, reply):
                if granted:
                    todo.load.append(key)
                else:
                    call.read = call.read._replace(fresh=True)
                    todo.again.append(key)
            elif key in discarded:
                # Other code keeps storing what this code can't read. Neither may starve the other.
                todo.direct.append(key)
            else:
                todo.discard[key] = Invalidation(if_equal=reply.data)
        return todo

    async def _load(self, call: Call, todo: _Round, values: dict[str, Any]) -> None:
        patience, old, new = call.policy.background, list(todo.reload), {}
        if old and patience is not None:
            # It must not wait while it holds the leases of misses.
            new, old = await self._background.reload(call, old, 0 if todo.load else patience), []
        if keys := todo.load + old:
            try:
                new |= await self._loading.load(call, keys)
            except Exception as error:
                if todo.load:
                    raise
                _log_old_value(old[0], "failed to reload", error)
        for key in todo.reload.keys() - new.keys():
            self._report(todo.reload[key], key, None, call.elapsed())
        values |= new

    def _serve(self, call: Call, key: str, reply: Reply, values: dict[str, Any]) -> bool:
        """False if the value can't be read."""
        try:
            values[key] = call.decode(reply.data)
        except Exception as error:
            self._report("unreadable", key, error)
            return False
        if self._reports and reply.token is None:
            self._report(_SERVED[reply.state], key, None, call.elapsed())
        return True

    def _copies(self, call: Call, keys: Sequence[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if not self._local.on or call.outer is not None:
            return values
        for key in keys:
            if self._invalidations.is_pending(key):
                continue
            if (value := self._local.get(key, call.policy)) is not ABSENT:
                values[key] = value
                self._report("local_hit", key)
        return values

    async def _fall_back(
        self, call: Call, keys: Sequence[str], values: dict[str, Any], error: Exception
    ) -> bool:
        """Serves old values in an error's place, if `stale_if_error` has kept all that it needs."""
        if isinstance(error, ShieldTimeoutError):
            values |= self._copies(call, [key for key in keys if key not in values])
            if all(key in values for key in keys):
                return True
        if not call.policy.falls_back or call.outer is not None:
            return False
        lacking = [key for key in keys if key not in values]
        values |= await self.peek(call, lacking, failed=True)
        if served := all(key in values for key in lacking):
            _log_old_value(lacking[0], "could not be loaded", error)
        return served


def _log_old_value(key: str, what: str, error: Exception) -> None:
    """The shield's own errors say all that there is to say, and come in crowds."""
    trace = None if isinstance(error, ShieldError) else error
    log.warning("%r %s, so its old value is served: %r", key, what, error, exc_info=trace)


def _is_servable(call: Call, reply: Reply) -> bool:
    """False for a miss, and for a stale value that is kept only for errors."""
    if reply.state == STALE:
        return (math.inf if reply.ms < 0 else reply.ms / 1000) > call.policy.errors_only
    return reply.state != MISS
