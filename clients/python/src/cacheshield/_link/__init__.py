"""The way to the server, and the only code that knows redis-py.

A link opens connections of its own from the public settings of the user's client. So it can bound
every call, whatever the client's timeouts and retries are, and it leaves the client as it is.
"""

import redis
import redis.asyncio

from ._cluster import Cluster
from ._faults import Crowded, Late, Outage, OutOfMemory
from ._interface import Args, Dedicated, Link, Orphan
from ._io import Io
from ._sender import Sender
from ._sentinel import Sentinel
from ._standalone import Standalone
from ._tasks import Tasks
from ._threads import Threads

__all__ = [
    "Args",
    "Crowded",
    "Dedicated",
    "Late",
    "Link",
    "Orphan",
    "OutOfMemory",
    "Outage",
    "async_link",
    "blocking_link",
]


def blocking_link(client: object, timeout: float, orphan: Orphan | None = None) -> Link:
    """A link whose every await blocks. `timeout` is how long a server may stay silent."""
    if not isinstance(client, redis.Redis | redis.RedisCluster):
        raise TypeError("Shield takes a redis-py client; for redis.asyncio use AsyncShield")
    return _link(client, Threads(timeout), orphan)


def async_link(client: object, timeout: float, orphan: Orphan | None = None) -> Link:
    """A link for any asyncio event loop. `timeout` is how long a server may stay silent."""
    if not isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster):
        raise TypeError("AsyncShield takes a redis.asyncio client; for others use Shield")
    return _link(client, Tasks(timeout), orphan)


def _link(client: object, io: Io, orphan: Orphan | None) -> Link:
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        return Sender(io, Cluster(client, io), orphan)
    if Sentinel.manages(client):
        return Sender(io, Sentinel(client, io), orphan)
    return Sender(io, Standalone(client, io), orphan)
