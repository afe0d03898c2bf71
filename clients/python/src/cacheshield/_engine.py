"""A shield's calls, for threads and asyncio alike: checks their input and wires the parts."""

from asyncio import CancelledError
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from . import _checks as checks
from ._background import Background
from ._bridge import BridgeStore
from ._call import BUSY, DOWN, FAILED, FULL, Call, Clock, running_load
from ._config import Config
from ._direct import Direct
from ._durations import Duration, lifetime, seconds
from ._errors import LimitFullError, UnavailableError
from ._filters import Builder
from ._invalidations import Invalidations
from ._loading import Loading, prepare
from ._local import ABSENT, LocalTier
from ._options import GetOptions, SetOptions
from ._plain import Plain
from ._policy import Policy
from ._reading import Reading, backing_off
from ._runtime import Runtime
from ._store import Invalidation, Store
from ._tags import warn_of_templates
from ._turns import Turn

_Result = Coroutine[Any, Any, Any]


class Engine:
    def __init__(
        self,
        store: Store,
        local: LocalTier,
        runtime: Runtime,
        clock: Clock,
        config: Config,
        cache: object,
    ) -> None:
        """Shields with an equal `cache` have the same keys."""
        if config.bridge:
            store = BridgeStore(store)
        self.store: Store = store
        self.plain = Plain(store, local, config.policies.default.codec)
        self.drop_copies = local.clear
        self.builder = Builder(store.filters, runtime, clock, config.around_background)
        self._runtime = runtime
        self._clock = clock
        self.policy = config.policies.of
        self._cache = cache
        self._local = local
        self._report = config.report
        self._warn = config.warn
        self._reports = config.reports
        self._invalidations = Invalidations(
            store, local, runtime, clock, config.pending_invalidations
        )
        self._loading = loading = Loading(store, cache, local, runtime, config)
        self._background = Background(store, loading, runtime, config)
        direct = Direct(loading, runtime, config)
        self._reading = Reading(
            store, local, self._invalidations, loading, self._background, direct, runtime, config
        )

    def copy(self, key: str, loader: Callable[[], Any], policy: Policy) -> Any:
        """A local hit, or else `ABSENT`. Then `get_or_load` reads the key, or refuses the input."""
        if (
            not self._local.on
            or not isinstance(key, str)
            or not callable(loader)
            or self._invalidations.pending
            or running_load()
        ):
            return ABSENT
        policy.require_ttl()
        value = self._local.get(key, policy)
        if self._reports and value is not ABSENT:
            self._report("local_hit", key)
        return value

    def get_or_load(self, key: str, loader: Callable[[], Any], policy: Policy) -> _Result:
        return self._reading.one(self._begin((checks.text("a key", key),), loader, policy), key)

    async def get_many(
        self, keys: Iterable[str], loader: Callable[[list[str]], Any], policy: Policy
    ) -> dict[str, Any]:
        if policy.guard is not None and not callable(policy.guard.item):
            raise TypeError("the guard of a batch needs a function from key to item")
        distinct = checks.distinct_keys(keys)
        values = await self._reading.many(self._begin(distinct, loader, policy, True), distinct)
        return {key: values[key] for key in distinct}

    async def get(self, key: str, default: object, options: Mapping[str, Any]) -> Any:
        return (await self.peek([checks.text("a key", key)], options)).get(key, default)

    def peek(self, keys: list[str], options: Mapping[str, Any]) -> _Result:
        checks.known(options, GetOptions.__optional_keys__)
        return self._reading.peek(Call(self.policy(options), _no_loader, self._clock), keys)

    async def set(self, key: str, value: object, options: Mapping[str, Any]) -> None:
        checks.known(options, SetOptions.__optional_keys__)
        policy, keys = self.policy(options), [checks.text("a key", key)]
        if value is not None:
            policy.require_ttl()
        loaded = prepare(policy._replace(store_if=None), key, value, self._warn)
        began = self._clock()
        if not loaded.wanted:
            await self._invalidations.send(keys, Invalidation())
            return
        try:
            await self.store.put(key, loaded.fill, policy.timeout)
        except UnavailableError as error:
            # Sent late, the value could overwrite a newer one.
            fate = self._invalidations.retry_later(keys, Invalidation(), began)
            raise UnavailableError(f"{error}; {fate}") from error.__cause__
        except CancelledError:
            self._invalidations.retry_later(keys, Invalidation(), began)
            raise
        finally:
            self._local.forget(keys)

    async def refresh(self, key: str, loader: Callable[[], Any], policy: Policy) -> bool:
        call = self._begin([checks.text("a key", key)], loader, policy._replace(guard=None))
        call.read = call.read._replace(refresh=True)
        if call.place is None:
            return await self._refresh(call, key)
        turn = Turn(self._runtime)
        try:
            if not call.place.join(turn) and not await turn.begun.wait(call.remaining()):
                raise call.expired(key, BUSY)
            return await self._refresh(call, key)
        finally:
            call.place.leave(turn)

    async def _refresh(self, call: Call, key: str) -> bool:
        if (reply := await self.store.read(call, key)).state == DOWN:
            raise UnavailableError(f"Redis is unavailable, so {key!r} can't be loaded into it")
        try:
            if reply.token is not None:
                await self._loading.load(call, [key])
            elif reply.state == FAILED:
                raise backing_off(key, reply)
            elif reply.state in (BUSY, FULL):
                raise LimitFullError(f"no room to load {key!r}: the limit is full")
            return reply.token is not None
        finally:
            self._local.forget([key])

    async def invalidate(
        self, keys: Iterable[str], stale: Duration | None, hold: Duration | None
    ) -> int:
        request = _invalidation(stale, hold)
        return await self._invalidations.send(checks.distinct_keys(keys), request)

    async def invalidate_tags(
        self, tags: Iterable[str], stale: Duration | None, hold: Duration | None
    ) -> None:
        request = _invalidation(stale, hold)
        if distinct := checks.distinct_tags("tags", tags):
            warn_of_templates(distinct, self._warn)
            await self._invalidations.send_tags(distinct, request)

    async def close(self) -> None:
        self.builder.close()
        await self._background.drain()
        await self._invalidations.close()
        await self.store.close()

    def _begin(
        self, keys: Iterable[str], loader: Callable[..., Any], policy: Policy, batch: bool = False
    ) -> Call:
        policy.require_ttl()
        if self.builder.kept:
            self.builder.resume()
        call = Call(policy, checks.function("the loader", loader), self._clock, batch)
        if call.outer is not None:
            for key in keys:
                call.refuse_recursion(self._cache, key)
        return call


def _invalidation(stale: Duration | None, hold: Duration | None) -> Invalidation:
    return Invalidation(
        0 if stale is None else lifetime("stale", stale),
        0 if hold is None else seconds("hold", hold),
    )


def _no_loader() -> None:
    raise AssertionError("this call never loads")
