"""Reloads that outlast their callers, for calls that ask for that with `background`."""

from collections.abc import Sequence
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
        try:
            around = None if self._around is None else self._around()
        except Exception:
            log.warning("around_background failed, so %r is not reloaded", keys[0], exc_info=True)
            return {}
        # A short timeout is for the caller's sake, and must not stop every reload.
        later = call.hand_over(keys, max(call.policy.timeout, DEFAULT_TIMEOUT))
        later.around = around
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
