"""Loads with no lease and no fill, for keys that Redis can't serve."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._call import BUSY, MISS, Call, tick
from ._config import Config
from ._errors import OriginFailedError
from ._flights import Flight, Flights
from ._loading import Loaded, Loading
from ._places import Places
from ._runtime import Interrupted, Runtime

_Outcome = Mapping[str, Loaded] | Exception


class Direct:
    def __init__(self, loading: Loading, runtime: Runtime, config: Config) -> None:
        self._loading = loading
        self._runtime = runtime
        self._config = config
        # For each depth of nesting, or loads that fill the places would wait for their inner loads.
        self._places: dict[int, Places] = {}
        self._flights: Flights[_Outcome] = Flights(runtime)

    async def load(self, call: Call, keys: Sequence[str]) -> dict[str, Any]:
        """Callers that arrive during one load share the next."""
        # A nested load must not follow a pilot that is queued for its outer load's place.
        name, own = (id(call.policy.codec), call.depth(), *keys), None
        places = self._places.setdefault(
            call.depth(), Places(self._runtime, self._config.direct_loads)
        )

        async def pilot(flight: Flight[_Outcome]) -> Mapping[str, Loaded]:
            nonlocal own
            try:
                if not await places.wait_for(call):
                    raise call.expired(keys[0], BUSY)
                flight.state, began = MISS, tick()
                own = await self._run(call, keys)
            except Exception as error:
                if call.remaining():
                    self._flights.land(name, error, tick(), flight)
                raise
            finally:
                places.leave(call)
            self._flights.land(name, own, began, flight)
            return own

        outcome = await self._flights.share(name, call, keys[0], BUSY, pilot)
        if isinstance(outcome, Exception):
            raise OriginFailedError(f"the last load of {keys[0]!r} failed") from outcome
        if outcome is own:
            return {key: item.value for key, item in outcome.items()}
        return {key: call.decode(item.fill.data) for key, item in outcome.items()}

    async def _run(self, call: Call, keys: Sequence[str]) -> Mapping[str, Loaded]:
        try:
            if not call.remaining():
                raise Interrupted
            for key in keys:
                self._config.report("direct_load", key)
            return await self._runtime.within(call.remaining(), self._loading.run(call, keys))
        except Interrupted as interrupted:
            raise call.expired(keys[0]) from interrupted.__cause__
