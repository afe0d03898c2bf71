"""Reloads that outlast their callers, for calls that ask for that with `background`."""

import threading
from collections.abc import Sequence
from typing import Any

from ._call import Call
from ._config import Config
from ._events import log
from ._loading import Loading
from ._policy import DEFAULT_TIMEOUT
from ._runtime import Flag, Runtime
from ._store import Store


class Background:
    def __init__(self, store: Store, loading: Loading, runtime: Runtime, config: Config) -> None:
        self._store = store
        self._loading = loading
        self._runtime = runtime
        self._config = config
        self._lock = threading.Lock()
        self._running: dict[Call, Flag] = {}
        """Each with the flag that is set when it ends."""

    async def reload(self, call: Call, keys: Sequence[str], patience: float) -> dict[str, Any]:
        """The new values, if they come within `patience`. With no room, a later read reloads."""
        try:
            around = self._config.around_background and self._config.around_background()
        except Exception:
            log.warning("around_background failed, so %r is not reloaded", keys[0], exc_info=True)
            return {}
        with self._lock:
            # A load stops counting at its deadline, since it may never end.
            running = {c: f for c, f in self._running.items() if c.remaining()}
            if len(running) >= self._config.background_loads:
                return {}
            # A short timeout is for the caller's sake, and must not stop every reload.
            later = call.hand_over(keys, max(call.policy.timeout, DEFAULT_TIMEOUT))
            later.around, done = around, self._runtime.flag()
            self._running = running | {later: done}
        values: dict[str, Any] = {}

        async def job() -> None:
            try:
                await self._store.extend(later)
                values.update(await self._loading.load(later, keys, "background"))
            except Exception:
                log.warning("the background load of %r failed", keys[0], exc_info=True)
            finally:
                with self._lock:
                    self._running.pop(later, None)
                done.set()

        self._runtime.spawn(job())
        return values if patience and await done.wait(min(patience, call.remaining())) else {}

    async def drain(self) -> None:
        """Waits for the loads that are running now."""
        for call, done in self._running.copy().items():
            await done.wait(call.remaining())
