"""Loads with no lease and no fill, for keys that Redis can't serve."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ._call import BUSY, WAIT, Call, tick
from ._config import Config
from ._errors import OriginFailedError
from ._loading import Loaded, Loading
from ._runtime import Interrupted, Runtime


class _SharedLoad:
    """One run of a loader, for callers who all began before it did.

    A later caller may have seen an invalidation, from any process, that its result predates.
    """

    def __init__(self, name: Hashable, runtime: Runtime) -> None:
        self.name = name
        self.callers: set[Call] = set()
        self.runner: Call | None = None
        self.began = -1
        self.started, self.ended = runtime.flag(), runtime.flag()
        self.outcome: Mapping[str, Loaded] | Exception | None = None

    def remaining(self) -> float:
        return 0 if self.runner is None else self.runner.remaining()


class _Queue:
    """Runs `most` loads at once. One stops counting at its deadline, since it may never end.

    The newest caller goes first. When demand outruns the origin, the oldest is always about to
    expire, so serving in order would spend every load on a call that fails.
    """

    def __init__(self, runtime: Runtime, most: int) -> None:
        self._runtime = runtime
        self._most = most
        self._lock = threading.Lock()
        self._running: dict[Hashable, _SharedLoad] = {}
        self._waiting: dict[Hashable, _SharedLoad] = {}

    def join(self, name: Hashable, call: Call) -> _SharedLoad:
        with self._lock:
            load = self._running.get(name)
            if load is None or load.began < call.began or not load.remaining():
                load = self._waiting.pop(name, None) or _SharedLoad(name, self._runtime)
                self._waiting[name] = load
            load.callers.add(call)
            return load

    async def await_start(self, load: _SharedLoad, call: Call) -> None:
        while load.runner is None and call.remaining():
            with self._lock:
                self._start_next()
                ends = [each.remaining() for each in self._running.values()]
            await load.started.wait(min([call.remaining(), *ends]))

    def leave(self, load: _SharedLoad, call: Call) -> None:
        with self._lock:
            load.callers.remove(call)
            if load.runner is None and not load.callers:
                del self._waiting[load.name]
            elif load.runner is call:
                if self._running.get(load.name) is load:
                    del self._running[load.name]
                load.ended.set()
                self._start_next()

    def _start_next(self) -> None:
        self._running = {name: load for name, load in self._running.items() if load.remaining()}
        while len(self._running) < self._most:
            name = next((n for n in reversed(self._waiting) if n not in self._running), None)
            if name is None:
                return
            load = self._running[name] = self._waiting.pop(name)
            load.began, load.runner = tick(), max(load.callers, key=lambda call: call.began)
            load.started.set()


class Direct:
    def __init__(self, loading: Loading, runtime: Runtime, config: Config) -> None:
        self._loading = loading
        self._runtime = runtime
        self._config = config
        # For each depth of nesting, or loads that fill a queue would wait for their inner loads.
        self._queues: dict[int, _Queue] = {}

    async def load(self, call: Call, keys: Sequence[str]) -> dict[str, Any]:
        """Callers that arrive during one load share the next."""
        depth = len(list(call.enclosing()))
        queue = self._queues.setdefault(depth, _Queue(self._runtime, self._config.direct_loads))
        name: Hashable = (id(call.policy.codec), *keys)
        while True:
            load = queue.join(name, call)
            try:
                await queue.await_start(load, call)
                if load.runner is call:
                    load.outcome = own = await self._run(load, call, keys)
                    return {key: item.value for key, item in own.items()}
                await load.ended.wait(min(call.remaining(), load.remaining()))
            finally:
                queue.leave(load, call)
            if isinstance(outcome := load.outcome, Exception):
                raise OriginFailedError(f"the last load of {keys[0]!r} failed") from outcome
            if outcome is not None and not all(item.wanted for item in outcome.values()):
                # What may not be stored may be private to the caller who loaded it.
                name = call
            elif outcome is not None:
                return {key: call.decode(item.fill.data) for key, item in outcome.items()}
            if not call.remaining():
                raise call.expired(keys[0], BUSY if load.runner is None else WAIT)

    async def _run(self, load: _SharedLoad, call: Call, keys: Sequence[str]) -> dict[str, Loaded]:
        if not call.remaining():
            raise call.expired(keys[0])
        try:
            return await self._loading.run(call, keys, "direct")
        except Interrupted as interrupted:
            raise call.expired(keys[0]) from interrupted.__cause__
        except Exception as error:
            load.outcome = error
            raise
