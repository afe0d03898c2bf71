"""The shield for asyncio."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

import redis.asyncio

from ._base import Base
from ._cached import Bind, Cached, decorate
from ._checks import distinct_keys
from ._durations import Duration
from ._filters import Items, plan
from ._link import async_link
from ._local import ABSENT
from ._options import GetOptions, LoadOptions, Options, SetOptions, Settings

T = TypeVar("T")
P = ParamSpec("P")
_Async = Coroutine[Any, Any, T]


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[P, Awaitable[T]], /
    ) -> Cached[P, _Async[T], _Async[bool]]: ...


class _NullableDecorator(Protocol):
    def __call__(
        self, function: Callable[P, Awaitable[T]], /
    ) -> Cached[P, _Async[T | None], _Async[bool]]: ...


class AsyncShield(Base):
    """`Shield` for the clients of `redis.asyncio`. It serves one event loop at a time."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        **settings: Unpack[Settings],
    ) -> None:
        self._connect(client, async_link, settings)

    @overload
    async def get_or_load(
        self, key: str, loader: Callable[[], Awaitable[T]], **options: Unpack[LoadOptions]
    ) -> T: ...

    @overload
    async def get_or_load(
        self, key: str, loader: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> T | None: ...

    async def get_or_load(self, key: str, loader: Callable[[], Any], **options: Any) -> Any:
        """See `Shield.get_or_load`. Cancelling the call cancels its load and releases the lease."""
        engine = self._engine
        policy = engine.policy(options)
        value = engine.copy(key, loader, policy)
        return await engine.get_or_load(key, loader, policy) if value is ABSENT else value

    async def get_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, T]]],
        **options: Unpack[Options],
    ) -> dict[str, T | None]:
        """See `Shield.get_many`."""
        return await self._engine.get_many(keys, loader, self._engine.policy(options))

    @overload
    def cached(
        self, key: str | Callable[..., str], **options: Unpack[LoadOptions]
    ) -> _Decorator: ...

    @overload
    def cached(
        self, key: str | Callable[..., str], **options: Unpack[Options]
    ) -> _NullableDecorator: ...

    def cached(self, key: str | Callable[..., str], **options: Any) -> Any:
        """See `Shield.cached`."""

        def asynchronous(call: Callable[..., Any]) -> Callable[..., Any]:
            async def run(*args: Any, **kwargs: Any) -> Any:
                return await call(*args, **kwargs)

            return run

        def reading(bind: Bind) -> Callable[..., Any]:
            async def read(*args: Any, **kwargs: Any) -> Any:
                engine, bound = self._engine, bind(args, kwargs)
                value = engine.copy(*bound)
                return await engine.get_or_load(*bound) if value is ABSENT else value

            return read

        return lambda function: decorate(
            lambda: self._engine, asynchronous, reading, key, options, function
        )

    async def get(self, key: str, default: object = None, **options: Unpack[GetOptions]) -> Any:
        """See `Shield.get`."""
        return await self._engine.get(key, default, options)

    async def set(self, key: str, value: object, **options: Unpack[SetOptions]) -> None:
        """See `Shield.set`."""
        await self._engine.set(key, value, options)

    async def peek_many(self, keys: Iterable[str], **options: Unpack[GetOptions]) -> dict[str, Any]:
        """See `Shield.peek_many`."""
        values: dict[str, Any] = await self._engine.peek(distinct_keys(keys), options)
        return values

    async def put_many(self, values: Mapping[str, object], ttl: Duration) -> None:
        """See `Shield.put_many`."""
        await self._engine.plain.put(values, ttl, only_new=False)

    async def add(self, key: str, value: object, ttl: Duration) -> bool:
        """See `Shield.add`."""
        return bool(await self._engine.plain.put({key: value}, ttl, only_new=True))

    async def touch(self, key: str, ttl: Duration) -> bool:
        """See `Shield.touch`."""
        return await self._engine.plain.touch(key, ttl)

    async def incr(self, key: str, by: int = 1) -> int | None:
        """See `Shield.incr`."""
        return await self._engine.plain.incr(key, by)

    async def delete_many(self, keys: Iterable[str]) -> int:
        """See `Shield.delete_many`."""
        return await self._engine.plain.delete(keys)

    async def refresh(
        self, key: str, loader: Callable[[], Awaitable[object]], **options: Unpack[Options]
    ) -> bool:
        """See `Shield.refresh`."""
        return await self._engine.refresh(key, loader, self._engine.policy(options))

    async def invalidate(
        self, key: str, *, stale: Duration | None = None, hold: Duration | None = None
    ) -> bool:
        """See `Shield.invalidate`."""
        return bool(await self._engine.invalidate([key], stale, hold))

    async def invalidate_many(
        self, keys: Iterable[str], *, stale: Duration | None = None, hold: Duration | None = None
    ) -> int:
        """See `Shield.invalidate_many`."""
        return await self._engine.invalidate(keys, stale, hold)

    async def invalidate_tags(
        self, tags: Iterable[str], *, stale: Duration | None = None, hold: Duration | None = None
    ) -> None:
        """See `Shield.invalidate_tags`."""
        await self._engine.invalidate_tags(tags, stale, hold)

    async def add_to_filter(self, name: str, items: Items) -> None:
        """See `Shield.add_to_filter`."""
        await self._engine.builder.add(name, items)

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
        build = plan(name, capacity, error_rate, every, timeout)
        return await self._engine.builder.rebuild(build, scan)

    async def keep_filter(
        self,
        name: str,
        scan: Callable[[], Items | Awaitable[Items]],
        *,
        capacity: int,
        error_rate: float = 0.01,
        every: Duration = "forever",
        timeout: Duration = "1h",
        check: Duration = "10s",
    ) -> None:
        """See `Shield.keep_filter`."""
        build = plan(name, capacity, error_rate, every, timeout)
        self._engine.builder.keep(build, scan, check).start()

    async def aclose(self) -> None:
        """See `Shield.close`."""
        await self._engine.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
