"""The public classes: the same calls for threads and for asyncio."""

import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from functools import partial, wraps
from string import Formatter
from typing import Any, ParamSpec, Self, TypeVar, Unpack
from weakref import WeakSet

import redis
import redis.asyncio

from . import _filters
from ._call import leave_loads
from ._engine import Engine
from ._filters import Items
from ._options import Config, Duration, Item, Options, Settings
from ._runtime import Runtime, Tasks, Threads, finish

T = TypeVar("T")
P = ParamSpec("P")


class _Base:
    def __init__(self, client: Any, runtime: Callable[[Any], Runtime], settings: Settings) -> None:
        self._parts = client, runtime, Config(settings)
        self._start()
        _shields.add(self)

    def _start(self) -> None:
        client, runtime, config = self._parts
        self._engine = Engine(client, runtime(client), config)


_shields: WeakSet[_Base] = WeakSet()


def _start_afresh() -> None:
    """A forked child must not share its parent's sockets, or follow pilots that it doesn't have."""
    leave_loads()
    for shield in _shields:
        shield._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


class _KeyFormatter(Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        """Refuses an object whose text is its address, which a later object will have too."""
        kind = type(value)
        methods = ("__repr__", "__str__", "__format__")
        if all(getattr(kind, name) is getattr(object, name) for name in methods):
            raise TypeError(
                f"a {kind.__name__} has no text to put in a key: name one of its fields"
            )
        return super().convert_field(value, conversion)


def _namer(key: str | Callable[..., str], function: Callable[..., Any]) -> Callable[..., str]:
    if callable(key):
        return key
    signature, formatter = inspect.signature(function), _KeyFormatter()

    def name(*args: Any, **kwargs: Any) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return formatter.vformat(key, (), bound.arguments)

    return name


class Shield(_Base):
    """Cached loads on a `redis.Redis`, a Sentinel primary or a `redis.RedisCluster`.

    Make one for each client and share it between threads.
    """

    def __init__(
        self, client: redis.Redis | redis.RedisCluster, **settings: Unpack[Settings]
    ) -> None:
        if not isinstance(client, redis.Redis | redis.RedisCluster):
            raise TypeError("Shield takes a redis-py client; for redis.asyncio use AsyncShield")
        super().__init__(client, Threads, settings)

    def get_or_load(
        self, key: str, loader: Callable[[], T], **options: Unpack[Options]
    ) -> T | None:
        """The key's value, loaded by one caller in the fleet if it isn't cached.

        The loader returns the value, or None if it doesn't exist. It runs in the caller's thread,
        except when it refreshes a value that could still be served.
        """
        value: T | None = finish(self._engine.get(key, loader, options))
        return value

    def get_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T]],
        **options: Unpack[Options],
    ) -> dict[str, T | None]:
        """Every key's value. The loader gets the keys to load, and omits those that don't exist."""
        return finish(self._engine.get_many(keys, loader, options))

    def cached(
        self, key: str | Callable[..., str], **options: Unpack[Options]
    ) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
        """Decorates a loader. `key` is a function of its arguments or a template: "user:{id}"."""

        def decorate(function: Callable[P, T]) -> Callable[P, T | None]:
            if inspect.iscoroutinefunction(function):
                raise TypeError("an async loader needs AsyncShield")
            name = _namer(key, function)

            @wraps(function)
            def cached(*args: P.args, **kwargs: P.kwargs) -> T | None:
                loader = partial(function, *args, **kwargs)
                return self.get_or_load(name(*args, **kwargs), loader, **options)

            return cached

        return decorate

    def refresh(self, key: str, loader: Callable[[], object], **options: Unpack[Options]) -> bool:
        """Loads the key now, even if it is fresh. False if the server granted no lease."""
        return finish(self._engine.refresh(key, loader, options))

    def invalidate(
        self, key: str, *, stale: Duration | None = None, hold: Duration | None = None
    ) -> bool:
        """Drops the value and voids the loads under way. True if the key held anything."""
        return finish(self._engine.invalidate(key, stale, hold))

    def add_to_filter(self, name: str, items: Iterable[Item]) -> None:
        """Adds ids to a guard's filter, and to its rebuild if one is under way."""
        finish(_filters.add(self._engine, name, items))

    def rebuild_filter(
        self,
        name: str,
        scan: Callable[[], Iterable[Item]],
        *,
        capacity: int,
        error_rate: float = 0.01,
        every: Duration = "forever",
        timeout: Duration = "1h",
    ) -> bool:
        """Builds the filter from `scan` if it is untrusted or due. True if this call built it."""
        return finish(
            _filters.rebuild(self._engine, name, scan, capacity, error_rate, every, timeout)
        )

    def close(self) -> None:
        """Waits for background loads and closes the waiting connections, but not the client."""
        finish(self._engine.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncShield(_Base):
    """`Shield` for the clients of `redis.asyncio`. Like its client, it serves one event loop."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        **settings: Unpack[Settings],
    ) -> None:
        if not isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster):
            raise TypeError("AsyncShield takes a redis.asyncio client; for others use Shield")
        super().__init__(client, Tasks, settings)

    async def get_or_load(
        self, key: str, loader: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> T | None:
        """See `Shield.get_or_load`. Cancelling the call cancels its load and releases the lease."""
        value: T | None = await self._engine.get(key, loader, options)
        return value

    async def get_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, T]]],
        **options: Unpack[Options],
    ) -> dict[str, T | None]:
        """See `Shield.get_many`."""
        return await self._engine.get_many(keys, loader, options)

    def cached(
        self, key: str | Callable[..., str], **options: Unpack[Options]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T | None]]]:
        """See `Shield.cached`."""

        def decorate(
            function: Callable[P, Awaitable[T]],
        ) -> Callable[P, Coroutine[Any, Any, T | None]]:
            name = _namer(key, function)

            @wraps(function)
            async def cached(*args: P.args, **kwargs: P.kwargs) -> T | None:
                loader = partial(function, *args, **kwargs)
                return await self.get_or_load(name(*args, **kwargs), loader, **options)

            return cached

        return decorate

    async def refresh(
        self, key: str, loader: Callable[[], Awaitable[object]], **options: Unpack[Options]
    ) -> bool:
        """See `Shield.refresh`."""
        return await self._engine.refresh(key, loader, options)

    async def invalidate(
        self, key: str, *, stale: Duration | None = None, hold: Duration | None = None
    ) -> bool:
        """See `Shield.invalidate`."""
        return await self._engine.invalidate(key, stale, hold)

    async def add_to_filter(self, name: str, items: Items) -> None:
        """See `Shield.add_to_filter`."""
        await _filters.add(self._engine, name, items)

    async def rebuild_filter(
        self,
        name: str,
        scan: Callable[[], Items | Awaitable[Items]],
        *,
        capacity: int,
        error_rate: float = 0.01,
        every: Duration = "forever",
        timeout: Duration = "1h",
    ) -> bool:
        """See `Shield.rebuild_filter`."""
        return await _filters.rebuild(
            self._engine, name, scan, capacity, error_rate, every, timeout
        )

    async def aclose(self) -> None:
        """See `Shield.close`."""
        await self._engine.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
