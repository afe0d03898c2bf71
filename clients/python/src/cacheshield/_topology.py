"""Where keys live, for each kind of redis-py client."""

from typing import Any

import redis
import redis.asyncio
from redis.exceptions import SlotNotCoveredError


class Topology:
    """One primary. A Sentinel pool's connections look it up themselves whenever they connect."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def slot(self, key: str) -> int:
        return 0

    def primary(self, key: str) -> str:
        return ""

    def node(self, key: str) -> Any:
        """A cluster client's handle on the key's primary. Raises if it knows of none."""
        return None

    def pool_size(self) -> int:
        return int(self._client.connection_pool.max_connections)

    def can_copy(self) -> bool:
        """False for a client of one connection, which may have selected another database."""
        names = ("single_connection_client", "_single_connection_client")
        return not any(getattr(self._client, name, False) for name in names)

    def connection(self, key: str, timeout: float) -> Any:
        """A new, unopened connection to the key's primary, outside the pool, that never retries."""
        pool = self._pool(key)
        own = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": None}
        return pool.connection_class(**pool.connection_kwargs | own)

    def _pool(self, key: str) -> Any:
        return self._client.connection_pool


class _Cluster(Topology):
    def slot(self, key: str) -> int:
        return int(self._client.keyslot(key))

    def primary(self, key: str) -> str:
        try:
            return str(self.node(key).name)
        except SlotNotCoveredError:
            return ""

    def node(self, key: str) -> Any:
        return self._client.get_node_from_key(key)

    def pool_size(self) -> int:
        return int(self._client.get_connection_kwargs().get("max_connections") or 100)

    def _pool(self, key: str) -> Any:
        node = self.node(key)
        if isinstance(self._client, redis.asyncio.RedisCluster):
            return node
        return self._client.get_redis_connection(node).connection_pool


def topology_of(client: Any) -> Topology:
    clustered = isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster)
    return _Cluster(client) if clustered else Topology(client)
