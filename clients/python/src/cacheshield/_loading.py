"""Running a loader, and storing what it returns under the call's leases."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple

from ._call import Call
from ._codec import round_trip
from ._config import Config
from ._events import LoadKind, Warn
from ._local import LocalTier
from ._policy import Policy
from ._runtime import Interrupted, Runtime
from ._store import Fill, Store
from ._tags import tags_of
from ._timers import LoadTimer


class Loaded(NamedTuple):
    value: Any
    """What a hit on `fill` would give."""
    fill: Fill
    wanted: bool = True
    """False if `store_if` turned it down, its ttl is over already, or its tags are unknown."""


def prepare(policy: Policy, key: str, value: object, warn: Warn) -> Loaded:
    """Raises unless the value can be stored and read back."""
    data, decoded, life = None, None, policy.null_life
    if value is not None:
        (data, decoded), life = round_trip(policy.codec, value), policy.life_of(value)
    tags = None
    if life.ttl != 0 and policy.wants(value):
        own, shields = policy.tags, policy.shield_tags
        tags = tags_of(own, key, value, warn, shields) if own or shields else ()
    return Loaded(decoded, Fill(data, life, tags or ()), tags is not None)


class Loading:
    def __init__(
        self, store: Store, cache: object, local: LocalTier, runtime: Runtime, config: Config
    ) -> None:
        self._store = store
        self._cache = cache
        self._local = local
        self._runtime = runtime
        self._reporter = config.reporter
        self._report = config.report
        self._warn = config.warn

    async def load(
        self, call: Call, keys: Sequence[str], kind: LoadKind = "foreground"
    ) -> dict[str, Any]:
        """Loads and fills keys whose grants the call holds. None of these grants outlasts it."""
        try:
            loaded: dict[str, Loaded] = {}
            if call.policy.guard is not None and (rejected := await self._rejected(call, keys)):
                policy = call.policy._replace(store_if=None)
                loaded = {key: prepare(policy, key, None, self._warn) for key in rejected}
                await self._fill(call, loaded)
            if wanted := [key for key in keys if key not in loaded]:
                loaded |= (found := await self._run_with_lease(call, wanted, kind))
                await self._fill(call, found)
            return {key: item.value for key, item in loaded.items()}
        finally:
            if unused := [key for key in keys if key in call.grants]:
                await self._store.release(call, unused)

    async def _run_with_lease(
        self, call: Call, keys: Sequence[str], kind: LoadKind
    ) -> dict[str, Loaded]:
        try:
            return await self.run(call, keys, kind)
        except Interrupted as interrupted:
            raise call.expired(keys[0]) from interrupted.__cause__
        except Exception:
            await self._store.release(call, keys, backoff=call.policy.backoff)
            raise

    async def run(self, call: Call, keys: Sequence[str], kind: LoadKind) -> dict[str, Loaded]:
        """Calls the loader. Raises `Interrupted` if it was stopped at the call's deadline."""
        timer = LoadTimer(self._reporter, call, keys, kind)
        try:
            loaded = await self._runtime.within(call.remaining(), self._prepared(call, keys))
        except BaseException as error:
            timer.end(call.expired(keys[0]) if isinstance(error, Interrupted) else error)
            raise
        timer.end()
        return loaded

    async def _prepared(self, call: Call, keys: Sequence[str]) -> dict[str, Loaded]:
        values = await (self._values if call.around is None else self._wrapped)(call, keys)
        return {key: prepare(call.policy, key, values.get(key), self._warn) for key in keys}

    async def _fill(self, call: Call, loaded: Mapping[str, Loaded]) -> None:
        fills = {key: item.fill for key, item in loaded.items() if item.wanted}
        try:
            outcomes = await self._store.fill(call, fills)
        finally:
            self._local.forget(loaded)
        for key, stored in outcomes.items():
            if stored is not True:
                self._report("fill_refused", key, stored or None)
        if unwanted := [key for key in loaded if key not in fills]:
            await self._store.release(call, unwanted, passing=call.policy.pass_ttl)

    async def _wrapped(self, call: Call, keys: Sequence[str]) -> Mapping[str, Any]:
        async with AsyncExitStack() as stack:
            await self._runtime.enter(stack, call.around)
            return await self._values(call, keys)
        raise RuntimeError("around_background hid the loader's error")

    async def _values(self, call: Call, keys: Sequence[str]) -> Mapping[str, Any]:
        loader = partial(call.loader, list(keys)) if call.batch else call.loader
        try:
            with call.loading(self._cache, keys):
                result = await self._runtime.call(loader)
        except Exception as error:
            # Of several keys, the error doesn't say which is the missing one.
            if len(keys) == 1 and call.policy.means_missing(error):
                return {}
            raise
        return _by_key(keys, result) if call.batch else {keys[0]: result}

    async def _rejected(self, call: Call, keys: Sequence[str]) -> list[str]:
        """Asks the filter where the read couldn't."""
        guard = call.policy.guard
        if guard is None or self._store.guards(call, keys[0]):
            return []
        items = [call.guarded_item(key) for key in keys]
        verdicts = await self._store.filters.rejects(guard.filter, items)
        absent = [key for key, rejected in zip(keys, verdicts, strict=True) if rejected]
        for key in absent:
            self._report("null", key, None, call.elapsed())
        return absent


def _by_key(keys: Sequence[str], result: object) -> Mapping[str, Any]:
    """A key that is left out doesn't exist, so a result of the wrong shape must not pass."""
    if not isinstance(result, Mapping):
        raise TypeError(f"a batch loader returns a mapping, not {type(result).__name__}")
    for stray in result.keys() - set(keys):
        raise ValueError(f"the batch loader returned {stray!r}, which it was not asked for")
    return result
