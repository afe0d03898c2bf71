"""Reloads that outlast their callers, for calls that ask for that with `background`."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

from ._call import Call
from ._config import Config
from ._events import log
from ._loading import Loading
from ._places import Places
from ._policy import DEFAULT_TIMEOUT
from ._runtime import Runtime


class Background:
    def __init__(self, loading: Loading, runtime: Runtime, config: Config) -> None:
        self._loading = loading
        self._runtime = runtime
        self._around = config.around_background
        self._places = Places(runtime, config.background_loads)

    async def reload(self, call: Call, keys: Sequence[str], patience: float) -> dict[str, Any]:
        """The new values, if they come within `patience`. With no room, a later read reloads."""
        loader = call.loader if self._around is None else self._wrapped(call.loader, self._around())
        # A short timeout is for the caller's sake, and must not stop every reload.
        later = call.hand_over(keys, max(call.policy.timeout, DEFAULT_TIMEOUT))
        later.loader = loader
        if not self._places.take(later):
            call.grants |= later.grants
            return {}
        values: dict[str, Any] = {}
        done = self._runtime.flag()

        async def job() -> None:
            try:
                values.update(await self._loading.load(later, keys))
            except Exception:
                log.warning("the background load of %r failed", keys[0], exc_info=True)
            finally:
                self._places.leave(later)
                done.set()

        self._runtime.spawn(job())
        return values if patience and await done.wait(min(patience, call.remaining())) else {}

    async def drain(self) -> None:
        await self._places.drain()

    def _wrapped(self, loader: Callable[..., Any], manager: object) -> Callable[..., Any]:
        async def load(*keys: list[str]) -> Any:
            async with AsyncExitStack() as stack:
                await self._runtime.enter(stack, manager)
                return await self._runtime.call(lambda: loader(*keys))
            raise RuntimeError("around_background hid the loader's error, so there is no value")

        return self._runtime.as_loader(load)
