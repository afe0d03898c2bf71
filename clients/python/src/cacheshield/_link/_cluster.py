"""A cluster's slot map. It is refreshed in the background, so healthy shards never wait for it."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, MovedError

from ._endpoint import Address, Endpoint
from ._faults import Outage
from ._io import Deadline, Io, Job, Node, Shared, ask, first_answer

_REFRESH_GAP = 0.1


def _endpoint_of(client: Any) -> Endpoint:
    """Leaves out the client's own connect hook, which is there to read from replicas."""
    # This runs again after a fork, so it avoids the client's methods, which may take its locks.
    manager = client.nodes_manager
    nodes = [*manager.nodes_cache.values(), *manager.startup_nodes.values()]
    if not isinstance(client, redis.RedisCluster):
        return Endpoint.of(nodes[0]).but(redis_connect_func=None)
    pool = next(node.redis_connection.connection_pool for node in nodes if node.redis_connection)
    users_hook = client.user_on_connect_func

    def on_connect(connection: Any) -> None:
        connection.on_connect()
        users_hook(connection)

    return Endpoint.of(pool).but(redis_connect_func=on_connect if users_hook else None)


class Cluster:
    def __init__(self, client: Any, io: Io) -> None:
        self._io = io
        self._endpoint = _endpoint_of(client)
        self._encoding = client.get_encoder().encoding, client.get_encoder().encoding_errors
        self._remap = client.nodes_manager.address_remap or (lambda address: address)
        seeds = [
            *getattr(client, "startup_nodes", ()),
            *client.nodes_manager.startup_nodes.values(),
        ]
        self._seeds: list[Address] = [(node.host, int(node.port)) for node in seeds]
        self._members: list[Address] = []
        self._nodes: dict[Address, Node] = {}
        self._owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._refresh: Shared[None] = Shared(io)
        self._refreshed = float("-inf")

    def slot(self, key: str) -> int:
        return key_slot(key.encode(*self._encoding))

    def known(self, key: str) -> Node | None:
        return self._owners[self.slot(key)]

    async def discover(self, deadline: Deadline) -> None:
        await self._refresh.see_out(self._load, deadline)

    def redirect(self, source: Node, error: AskError) -> Node | None:
        node = self.named_by(source, error.host, error.port)
        if isinstance(error, MovedError):
            self._owners[error.slot_id] = node
            self.suspect()
        return node

    def suspect(self) -> Job[Any] | None:
        if monotonic() - self._refreshed < _REFRESH_GAP:
            return None
        return self._refresh.start(self._load)

    def nodes(self) -> Iterable[Node]:
        return list(self._nodes.values())

    def owners(self) -> list[Node]:
        """The primaries that have slots, as far as the map knows."""
        return [node for node in dict.fromkeys(self._owners) if node is not None]

    def named_by(self, source: Node, host: str, port: int) -> Node:
        return self._node(self._address(host, port, source.name.rpartition(":")[0]))

    def _address(self, host: str, port: int, informant: str) -> Address:
        """A node that announces no host is on the host of the node that spoke of it."""
        host, port = self._remap((informant if host in ("", "?") else host, port))
        return host, int(port)

    def _node(self, address: Address) -> Node:
        if node := self._nodes.get(address):
            return node
        endpoint = self._endpoint.at(address)

        async def locate(deadline: Deadline) -> Endpoint:
            return endpoint

        node = self._io.node(f"{address[0]}:{address[1]}", locate, endpoint.max_connections)
        return self._nodes.setdefault(address, node)

    async def _load(self) -> None:
        candidates = list(dict.fromkeys(self._members + self._seeds))
        try:
            informant, ranges = await first_answer(self._io, candidates, self._ask)
        finally:
            self._refreshed = monotonic()
        owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        members, primaries = [informant], set()
        for first, last, *shard in ranges:
            addresses = [self._address((n[0] or b"").decode(), n[1], informant[0]) for n in shard]
            owners[first : last + 1] = [self._node(addresses[0])] * (last + 1 - first)
            primaries.add(addresses[0])
            members += addresses
        self._owners, self._members = owners, list(dict.fromkeys(members))
        for address in set(self._nodes) - primaries:
            if node := self._nodes.pop(address, None):
                node.retire()

    async def _ask(self, address: Address) -> Any:
        ranges = await ask(self._io, self._endpoint.at(address), ("CLUSTER", "SLOTS"))
        if not ranges:
            raise Outage(f"the cluster node {address[0]}:{address[1]} knows of no slots")
        return ranges
