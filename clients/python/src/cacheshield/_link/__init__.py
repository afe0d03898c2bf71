"""The way to the server, and the only code that knows redis-py.

A link opens connections of its own from the public settings of the user's client. So it can bound
every call, whatever the client's timeouts and retries are, and it leaves the client as it is.
"""

from typing import Any

import redis
import redis.asyncio

from ._cluster import Cluster
from ._faults import Crowded, Late, Outage, Unwritable, explain
from ._io import Args, Io, Once, Wire, send
from ._router import Command, Link
from ._sentinel import Sentinel
from ._standalone import Standalone
from ._tasks import TaskIo
from ._threads import ThreadIo

__all__ = ["Args", "Command", "Crowded", "Late", "Link", "Once", "Outage", "Unwritable", "Wire"]
__all__ += ["async_link", "blocking_link", "explain", "send"]


def blocking_link(client: object, timeout: float) -> Link:
    """A link whose every await blocks. `timeout` is how long a server may stay silent."""
    if not isinstance(client, redis.Redis | redis.RedisCluster):
        raise TypeError("Shield takes a redis-py client; for redis.asyncio use AsyncShield")
    return _link(client, ThreadIo(timeout))


def async_link(client: object, timeout: float) -> Link:
    """A link for any asyncio event loop. `timeout` is how long a server may stay silent."""
    if not isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster):
        raise TypeError("AsyncShield takes a redis.asyncio client; for others use Shield")
    return _link(client, TaskIo(timeout))


def _link(client: Any, io: Io) -> Link:
    encoder = client.get_encoder()
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        return Link(io, Cluster(client, io), encoder)
    if Sentinel.manages(client):
        return Link(io, Sentinel(client, io), encoder)
    return Link(io, Standalone(client, io), encoder)
