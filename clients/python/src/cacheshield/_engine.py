"""The read loop: serve what is there, load what was granted, wait for the rest.

A call never waits while it holds a lease, so overlapping batches can't block each other.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from time import monotonic
from typing import Any

from ._call import BUSY, DOWN, FAILED, HIT, MISS, NULL, STALE, Call, Reply, enclosing_load
from ._codec import JSON
from ._errors import LimitFullError, OriginFailedError, ShieldError
from ._events import EventName, Reporter
from ._loading import Loading
from ._local import LocalTier
from ._options import Args, Config, Duration, Options, Policy, life, span
from ._runtime import Runtime
from ._server import Server
from ._waiting import Waiting

_SERVED: dict[bytes, EventName] = {HIT: "hit", STALE: "stale", NULL: "null"}


class Engine:
    def __init__(self, client: Any, runtime: Runtime, config: Config) -> None:
        self._config = config
        self._policy: Callable[..., Policy] = lru_cache(256, typed=True)(
            partial(Policy, **config.defaults)
        )
        self._report = report = Reporter(config.on_event)
        self._local = LocalTier(config.local_size, config.local_ttl) if config.local_size else None
        self.runtime = runtime
        self.server = Server(client, runtime, config, report)
        self._waiting = Waiting(self.server, runtime, config, report)
        self.loading = Loading(self.server, self._waiting, self._local, runtime, config, report)
        self._plain = self._local is None and config.guard is None

    async def get(self, key: str, loader: Callable[[], Any], options: Options) -> Any:
        """A plain hit is served here. It costs little more than GET only if it touches little."""
        server, config = self.server, self._config
        if (
            not self._plain
            or "guard" in options
            or "codec" in options
            or server.breaker.troubled
            or enclosing_load() is not None
            or not (isinstance(key, str) and callable(loader))
        ):
            call = self._begin(loader, options, False)
            self._check(call, key)
            return (await self._get_all(call, [key]))[key]

        began, policy = monotonic(), self._policy(**options)
        args = ("CACHE.GETLOCK", key, *policy.read)
        try:
            fields = await self.runtime.execute(args, min(config.redis_timeout, policy.timeout))
        except Exception as error:
            fields = error
        else:
            if fields[2] is None and fields[1] is not None:
                if config.on_event is not None:
                    self._report(_SERVED[fields[0]], key)
                return config.codec.decode(fields[1])

        call = self._begin(loader, options, False)
        call.deadline = began + policy.timeout
        if isinstance(fields, Exception):
            reply = await server.read(call, key, args, fields)
        else:
            reply = server.accept(call, key, fields)
        return (await self._resolve(call, {key: reply}, 0))[key]

    async def get_many(
        self, keys: Iterable[str], loader: Callable[[list[str]], Any], options: Options
    ) -> dict[str, Any]:
        if isinstance(keys, str):
            raise TypeError("keys must be a collection of keys, not one string")
        call = self._begin(loader, options, True)
        if call.guard is not None and not callable(call.guard.item):
            raise TypeError("the guard of a batch needs a function from key to item")
        distinct = list(dict.fromkeys(keys))
        for key in distinct:
            self._check(call, key)
        values = await self._get_all(call, distinct)
        return {key: values[key] for key in distinct}

    async def refresh(self, key: str, loader: Callable[[], Any], options: Options) -> bool:
        call = self._begin(loader, options, False)
        self._check(call, key)
        call.guard = None
        try:
            args = (*self.server.read_args(call, key), b"REFRESH")
            reply = await self.server.ask(call, key, args)
            if reply.token is not None:
                await self.loading.load(call, [key])
            elif reply.state == FAILED:
                raise _failed(key, reply)
            elif reply.state == BUSY:
                raise LimitFullError(f"no room to load {key!r}: the limit is full")
            return reply.token is not None
        finally:
            if self._local is not None:
                self._local.forget(key)
            await self.loading.release(call, list(call.grants))

    async def invalidate(self, key: str, stale: Duration | None, hold: Duration | None) -> bool:
        args: Args = ("CACHE.INVALIDATE", checked(key))
        if stale is not None:
            args += (b"STALE", life("stale", stale, 0))
        if hold is not None:
            args += (b"HOLD", span("hold", hold))
        try:
            return bool(await self.server.send(key, args))
        finally:
            if self._local is not None:
                self._local.forget(key)

    async def close(self) -> None:
        await self.runtime.drain()
        await self._waiting.lines.close()

    def _begin(self, loader: Callable[..., Any], options: Options, batch: bool) -> Call:
        if not callable(loader):
            raise TypeError(f"the loader must be a function, not {type(loader).__name__}")
        guard = options.pop("guard", self._config.guard)
        codec = options.pop("codec", self._config.codec) or JSON
        return Call(self._policy(**options), codec, guard, loader, batch)

    def _check(self, call: Call, key: str) -> None:
        checked(key)
        if call.outer is not None:
            call.refuse_recursion(self.server.client, key)

    async def _get_all(self, call: Call, keys: list[str]) -> dict[str, Any]:
        values = {}
        if self._local is not None:
            for key in keys:
                if (copy := self._local.get(key)) is not None:
                    self._report("local_hit", key)
                    values[key] = call.decode(copy.data)
            keys = [key for key in keys if key not in values]
        if keys:
            values |= await self._resolve(call, {}, monotonic(), keys)
        return values

    async def _resolve(
        self, call: Call, replies: dict[str, Reply], sent: float, unread: list[str] | None = None
    ) -> dict[str, Any]:
        """Follows replies, and reads of `unread`, until every key has a value."""
        values: dict[str, Any] = {}
        try:
            while True:
                if unread:
                    replies |= await self._read(call, unread)
                values |= await self._act(call, replies, sent)
                if call.grants:
                    await self.loading.release(call, list(call.grants))
                if not (pending := [key for key in replies if key not in values]):
                    return values
                key, *unread = pending
                self._report("wait", key)
                call.waited = True
                # A shared reply may have been asked for before now, so no local copy is made of it.
                replies = {key: await self._waiting.wait(call, key, replies[key])}
                sent = 0
        finally:
            if call.grants:
                await self.loading.release(call, list(call.grants))

    async def _read(self, call: Call, keys: list[str]) -> dict[str, Reply]:
        if call.batch:
            return await self.server.read_many(call, keys)
        (key,) = keys
        return {key: await self.server.read(call, key, self.server.read_args(call, key))}

    async def _act(self, call: Call, replies: dict[str, Reply], sent: float) -> dict[str, Any]:
        """The values of the keys that need no waiting."""
        values: dict[str, Any] = {}
        granted, refresh, down = [], [], []
        failure: ShieldError | None = None
        for key, reply in replies.items():
            if reply.state in _SERVED:
                self._report(_SERVED[reply.state], key)
                values[key] = call.decode(reply.data)
                if reply.token is not None:
                    refresh.append(key)
                elif self._local is not None and reply.state != STALE:
                    self._local.keep(key, reply.data, reply.ms, sent)
            elif reply.state == MISS:
                granted.append(key)
            elif reply.state == DOWN:
                down.append(key)
            elif reply.state == FAILED:
                failure = _failed(key, reply)
        if refresh:
            self.loading.load_later(call, refresh)
        if granted:
            values |= await self.loading.load(call, granted)
        if failure is not None:
            raise failure
        if down:
            values |= await self.loading.load_directly(call, down)
        return values


def checked(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a key must be a str, not {type(key).__name__}")
    return key


def _failed(key: str, reply: Reply) -> OriginFailedError:
    return OriginFailedError(f"the last load of {key!r} failed; the next is in {reply.ms} ms")
