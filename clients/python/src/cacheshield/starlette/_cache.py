"""An application's cache, and its decorator."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from functools import wraps
from typing import Any, ClassVar, Unpack

import redis.asyncio

from .. import AsyncShield, Options, Settings
from ._endpoint import Endpoint
from ._identity import Identity
from ._loads import refuse_background
from ._page import names
from ._route import CachedRoute

_Decorator = Callable[[Callable[..., Any]], Callable[..., Coroutine[Any, Any, Any]]]


class ShieldCache:
    """Caches routes through `shield`, which it makes from a client and settings, or is given."""

    _endpoint: ClassVar[type[Endpoint]] = Endpoint

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster | AsyncShield,
        *,
        ignore_headers: Iterable[str] = (),
        **settings: Unpack[Settings],
    ) -> None:
        self._ignore_headers = names("ignore_headers", ignore_headers)
        refuse_background(settings)
        # A route replaces these options of the shield's with its own, so it needs their values.
        self._defaults: dict[str, Any] = {
            name: value
            for name, value in settings.items()
            if name in ("ttl", "null_ttl", "store_if")
        }
        self._tags: object = None
        """The cache's tags, unless they are its shield's."""
        if isinstance(client, AsyncShield):
            for name in settings.keys() - self._defaults.keys() - {"tags"}:
                raise TypeError(f"give {name} to the shield, since this cache doesn't make its own")
            self.shield, self._tags = client, settings.get("tags")
        elif isinstance(client, (redis.asyncio.Redis, redis.asyncio.RedisCluster)):
            self.shield = AsyncShield(client, **settings)
        else:
            raise TypeError(
                "ShieldCache takes a client of redis.asyncio, such as"
                f" redis.asyncio.Redis.from_url(url), not {type(client).__module__}."
                f"{type(client).__name__}"
            )
        self._functions: set[Callable[..., Any]] = set()

    def route(
        self,
        *,
        per: str | None = None,
        ignore: Iterable[str] = (),
        shared: bool = False,
        vary: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> _Decorator:
        """Caches a route's responses, and renders each once for all processes.

        An argument that doesn't come from the URL must be in the template `per`, which becomes part
        of the key, or in `ignore`. Requests whose credentials or other headers differ get separate
        responses unless `shared` is true; those in `vary` always count.
        """
        if not isinstance(shared, bool):
            raise TypeError(f"shared must be True or False, not {shared!r}")
        if per is not None and not isinstance(per, str):
            raise TypeError(f'per must be a template such as "{{user.id}}", not {per!r}')
        ignored, varied = names("ignore", ignore), names("vary", vary)
        identity = Identity(shared, varied, self._ignore_headers)

        def decorate(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
            _refuse_unfit(function)
            endpoint = self._endpoint(function)
            given = {**self._defaults, **options, "tags": (self._tags, options.get("tags"))}
            route = CachedRoute(self.shield, endpoint, identity, per, ignored, varied, given)

            @wraps(function)
            async def cached(*args: Any, **arguments: Any) -> Any:
                if args:
                    arguments = endpoint.signature.bind_partial(*args, **arguments).arguments
                if endpoint.answers(arguments):
                    return await route.serve(arguments)
                return await endpoint.call(arguments)

            self._functions.add(function)
            vars(cached)["__signature__"] = endpoint.signature
            return cached

        return decorate

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Stops start-up if the server lacks the module, and closes the shield at the end."""
        self._refuse_bypassed(self._endpoint.routed(app))
        async with self.shield:
            await self.shield.get("route:start-up")
            yield

    def _refuse_bypassed(self, routed: list[Callable[..., Any]]) -> None:
        wrapped = [inspect.unwrap(each) for each in routed if hasattr(each, "__wrapped__")]
        for function in self._functions:
            if function in routed and function not in wrapped:
                raise TypeError(
                    f"put route directly above the def of {function.__qualname__}: above the"
                    " application's decorator, it caches nothing"
                )


def _refuse_unfit(function: Callable[..., Any]) -> None:
    if not inspect.isroutine(function):
        raise TypeError(f"route decorates a function, not {function!r}")
    name = function.__qualname__
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} streams its response, so it can't be cached")
    if hasattr(function, "__wrapped__"):
        raise TypeError(
            f"put route directly above the def of {name}: a hit would skip the decorator below it,"
            " which may be checking permissions"
        )
