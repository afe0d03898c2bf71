"""How to connect, as read from the public settings of a redis-py client."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

Address = tuple[str, int]

_MOST_CONNECTIONS = 32

# Retries and health checks would outlast a timeout. The others tie a connection to the user's pool.
_LEFT_OUT = (
    "retry",
    "health_check_interval",
    "connection_pool",
    "event_dispatcher",
    "himport_",
    "maint",
    "orig_",
    "oss_cluster_",
)


@dataclass(frozen=True, repr=False)
class Endpoint:
    connection_class: Callable[..., Any]
    options: Mapping[str, Any]
    max_connections: int
    sentinel_service: str | None = None

    @classmethod
    def of(cls, pool: Any) -> Self:
        """From a connection pool, or a node of an asyncio cluster, which has the same fields."""
        options = {k: v for k, v in pool.connection_kwargs.items() if not k.startswith(_LEFT_OUT)}
        # Under RESP2 a reply has one shape, and the server pushes nothing between replies.
        options |= {"protocol": 2, "decode_responses": False}
        limit = min(pool.max_connections or _MOST_CONNECTIONS, _MOST_CONNECTIONS)
        return cls(pool.connection_class, options, limit, getattr(pool, "service_name", None))

    def but(self, **options: Any) -> Self:
        return replace(self, options={**self.options, **options})

    def at(self, address: Address) -> Self:
        return self.but(host=address[0], port=address[1])

    def connection(self, timeout: float | None) -> Any:
        """A new redis-py connection, not yet open."""
        options = {**self.options, "socket_timeout": timeout, "socket_connect_timeout": timeout}
        if self.sentinel_service is not None:
            # Its class wants a pool, but the link finds the primary and notices a demotion itself.
            options["connection_pool"] = SimpleNamespace(
                service_name=self.sentinel_service, is_master=False, check_connection=False
            )
        return self.connection_class(**options)

    def connect(self, connection: Any) -> Any:
        """Opens the connection, or returns an awaitable that does."""
        if self.sentinel_service is None:
            return connection.connect()
        return connection.connect_to((connection.host, connection.port))
