"""What the rest of the package sees of a link."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

Args = tuple[bytes | str | int | float, ...]

Orphan = Callable[[Args, Any], None]
"""Takes a command, and the reply that came after its caller was cancelled or gave up.

The connection stays open, so a lease in such a reply would otherwise be held until it expires.
"""


class Dedicated(Protocol):
    """A connection for blocking commands, one at a time. It follows no redirects."""

    async def send(self, args: Args, timeout: float) -> Any:
        """Raises as `Link.send` does. A redirect is an `Outage`."""

    async def close(self) -> None:
        """Makes a `send` in another thread or task fail at once."""


class Link(Protocol):
    def slot(self, key: str) -> int:
        """0 unless this is a cluster."""

    def primary(self, key: str) -> str:
        """The name of the key's shard. Empty unless this is a cluster, and while it is unknown."""

    async def send(self, key: str, args: Args, timeout: float) -> Any:
        """The reply of the key's primary, in RESP2 and never decoded.

        Raises `Outage`, `Late`, `Crowded`, `OutOfMemory`, `ModuleMissingError`, or redis-py's own
        error for any other refusal.
        """

    async def send_all(self, commands: Sequence[tuple[str, Args]], timeout: float) -> list[Any]:
        """A reply or an exception for each (key, command), in one round trip a primary."""

    async def dedicated(self, key: str, timeout: float) -> Dedicated:
        """A new connection to the key's primary, which the caller closes."""

    async def close(self) -> None:
        """Closes the shared connections. A later command opens new ones."""

    def abandon(self) -> None:
        """Gives the link up in a forked child, without disturbing the parent's connections."""
