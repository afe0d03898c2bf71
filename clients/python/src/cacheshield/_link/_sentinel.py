"""One primary, which the Sentinels name before each new connection."""

import asyncio
import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

import redis.asyncio.sentinel
import redis.sentinel

from ._endpoint import Address, Endpoint
from ._io import Deadline, Io, Job, Shared, ask, first_answer
from ._standalone import Standalone

_POOLS = (redis.sentinel.SentinelConnectionPool, redis.asyncio.sentinel.SentinelConnectionPool)


def _state(fields: list[bytes]) -> dict[str, Any]:
    """An entry of SENTINEL MASTERS, in the form that redis-py's Sentinel judges."""
    pairs = zip(fields[::2], fields[1::2], strict=True)
    state: dict[str, Any] = {name.decode(): value.decode() for name, value in pairs}
    flags = state["flags"].split(",")
    return state | {
        "port": int(state["port"]),
        "num-other-sentinels": int(state["num-other-sentinels"]),
        "is_master": "master" in flags,
        "is_sdown": "s_down" in flags,
        "is_odown": "o_down" in flags,
    }


class Sentinel(Standalone):
    @staticmethod
    def manages(client: Any) -> bool:
        return isinstance(client.connection_pool, _POOLS)

    def __init__(self, client: Any, io: Io) -> None:
        super().__init__(client, io)
        self._manager = client.connection_pool.sentinel_manager
        self._sentinels = [Endpoint.of(each.connection_pool) for each in self._manager.sentinels]
        self._address: Address | None = None
        self._search: Shared[Address] = Shared(io)

    def suspect(self) -> Job[Any] | None:
        return self._search.start(self._find)

    async def _locate(self, deadline: Deadline) -> Endpoint:
        endpoint = await super()._locate(deadline)
        return endpoint.at(await self._search.get(self._find, deadline))

    async def _find(self) -> Address:
        best, address = await first_answer(self._io, self._sentinels, self._ask)
        self._sentinels = sorted(self._sentinels, key=lambda each: each is not best)
        previous, self._address = self._address, address
        if previous not in (None, address):
            self._node.retire()
        return address

    async def _ask(self, sentinel: Endpoint) -> Address:
        states = map(_state, await ask(self._io, sentinel, ("SENTINEL", "MASTERS")))
        masters = {state["name"]: state for state in states}
        # A copy of the user's Sentinel judges the answer, so that its options and overrides apply.
        judge = copy.copy(self._manager)
        answer = partial(asyncio.sleep, 0, masters) if self._io.runtime.loop() else masters.copy
        judge.sentinels = [SimpleNamespace(sentinel_masters=answer)]
        service = self._endpoint.sentinel_service
        host, port = await self._io.runtime.call(lambda: judge.discover_master(service))
        return host, port
