"""The shield for threads."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

import redis

from ._base import Base
from ._cached import Bind, Cached, decorate
from ._checks import distinct_keys
from ._durations import Duration
from ._filters import plan
from ._link import blocking_link
from ._local import ABSENT
from ._options import GetOptions, Item, LoadOptions, Options, SetOptions, Settings
from ._runtime import finish

T = TypeVar("T")
P = ParamSpec("P")


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, T], /) -> Cached[P, T, bool]: ...


class _NullableDecorator(Protocol):
    def __call__(self, function: Callable[P, T], /) -> Cached[P, T | None, bool]: ...


class Shield(Base):
    """Cached loads on the server of a `redis.Redis`, a Sentinel primary or a `redis.RedisCluster`.

    Make one for each client and share it between threads.
    """

    def __init__(
        self, client: redis.Redis | redis.RedisCluster, **settings: Unpack[Settings]
    ) -> None:
        self._connect(client, blocking_link, settings)

    @overload
    def get_or_load(
        self, key: str, loader: Callable[[], T], **options: Unpack[LoadOptions]
    ) -> T: ...

    @overload
    def get_or_load(
        self, key: str, loader: Callable[[], T], **options: Unpack[Options]
    ) -> T | None: ...

    def get_or_load(self, key: str, loader: Callable[[], Any], **options: Any) -> Any:
        """The key's value, loaded by one caller in the fleet if it isn't cached.

        The loader returns the value, or None if it doesn't exist. It runs inside this call, unless
        `background` lets it reload a value that can still be served.
        """
        engine = self._engine
        policy = engine.policy(options)
        value = engine.copy(key, loader, policy)
        return finish(engine.get_or_load(key, loader, policy)) if value is ABSENT else value

    def get_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T]],
        **options: Unpack[Options],
    ) -> dict[str, T | None]:
        """Every key's value. The loader gets the keys to load, and omits those that don't exist."""
        return finish(self._engine.get_many(keys, loader, self._engine.policy(options)))

    @overload
    def cached(
        self, key: str | Callable[..., str], **options: Unpack[LoadOptions]
    ) -> _Decorator: ...

    @overload
    def cached(
        self, key: str | Callable[..., str], **options: Unpack[Options]
    ) -> _NullableDecorator: ...

    def cached(self, key: str | Callable[..., str], **options: Any) -> Any:
        """Decorates a loader. `key` is a function of its arguments or a template: "user:{id}".

        A guard's item is a template too, and so is each tag in a list.
        """

        def blocking(call: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: finish(call(*args, **kwargs))

        def reading(bind: Bind) -> Callable[..., Any]:
            def read(*args: Any, **kwargs: Any) -> Any:
                engine, bound = self._engine, bind(args, kwargs)
                value = engine.copy(*bound)
                return finish(engine.get_or_load(*bound)) if value is ABSENT else value

            return read

        def decorator(function: Callable[..., Any]) -> Any:
            if inspect.iscoroutinefunction(function):
                raise TypeError("an async loader needs AsyncShield")
            return decorate(lambda: self._engine, blocking, reading, key, options, function)

        return decorator

    def get(self, key: str, default: object = None, **options: Unpack[GetOptions]) -> Any:
        """The cached value, None for a negative entry, or else `default`. It never loads."""
        return finish(self._engine.get(key, default, options))

    def set(self, key: str, value: object, **options: Unpack[SetOptions]) -> None:
        """Stores a value, or a negative entry for None, and voids the loads under way."""
        finish(self._engine.set(key, value, options))

    def peek_many(self, keys: Iterable[str], **options: Unpack[GetOptions]) -> dict[str, Any]:
        """The values of those keys that are cached. It never loads."""
        values: dict[str, Any] = finish(self._engine.peek(distinct_keys(keys), options))
        return values

    def put_many(self, values: Mapping[str, object], ttl: Duration) -> None:
        """Stores plain strings for exactly `ttl`. It is never retried."""
        finish(self._engine.plain.put(values, ttl, only_new=False))

    def add(self, key: str, value: object, ttl: Duration) -> bool:
        """Stores a plain string for exactly `ttl`, unless the key has a fresh value."""
        return bool(finish(self._engine.plain.put({key: value}, ttl, only_new=True)))

    def touch(self, key: str, ttl: Duration) -> bool:
        """Makes a fresh value last exactly `ttl` from now. False if there is none."""
        return finish(self._engine.plain.touch(key, ttl))

    def incr(self, key: str, by: int = 1) -> int | None:
        """Adds to a fresh whole number and returns the sum, or None if there is no value."""
        return finish(self._engine.plain.incr(key, by))

    def delete_many(self, keys: Iterable[str]) -> int:
        """Like `invalidate_many`, but never retried, so it can release a lock."""
        return finish(self._engine.plain.delete(keys))

    def refresh(self, key: str, loader: Callable[[], object], **options: Unpack[Options]) -> bool:
        """Loads the key now, even if it is fresh. False if the server granted no lease."""
        return finish(self._engine.refresh(key, loader, self._engine.policy(options)))

    def invalidate(
        self, key: str, *, stale: Duration | None = None, hold: Duration | None = None
    ) -> bool:
        """Drops the value and voids the loads under way. True if the key held anything."""
        return bool(finish(self._engine.invalidate([key], stale, hold)))

    def invalidate_many(
        self, keys: Iterable[str], *, stale: Duration | None = None, hold: Duration | None = None
    ) -> int:
        """Invalidates each key, in one round trip a primary. Returns how many held anything."""
        return finish(self._engine.invalidate(keys, stale, hold))

    def invalidate_tags(
        self, tags: Iterable[str], *, stale: Duration | None = None, hold: Duration | None = None
    ) -> None:
        """Drops every entry that has one of the tags, and refuses such fills by loads under way.

        If it misses any primary it raises `UnavailableError`, and is retried in the background.
        """
        finish(self._engine.invalidate_tags(tags, stale, hold))

    def add_to_filter(self, name: str, items: Iterable[Item]) -> None:
        """Adds ids to a guard's filter, and to its rebuild if one is under way."""
        finish(self._engine.builder.add(name, items))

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
        build = plan(name, capacity, error_rate, every, timeout)
        return finish(self._engine.builder.rebuild(build, scan))

    def keep_filter(
        self,
        name: str,
        scan: Callable[[], Iterable[Item]],
        *,
        capacity: int,
        error_rate: float = 0.01,
        every: Duration = "forever",
        timeout: Duration = "1h",
        check: Duration = "10s",
    ) -> None:
        """Calls `rebuild_filter` in the background, now and then every `check`, until `close`."""
        build = plan(name, capacity, error_rate, every, timeout)
        self._engine.builder.keep(build, scan, check).start()

    def close(self) -> None:
        """Waits for background loads and closes the shield's connections, but not the client."""
        finish(self._engine.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
