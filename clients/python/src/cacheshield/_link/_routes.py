"""What each kind of deployment tells the router."""

from collections.abc import Iterable
from typing import Any, Protocol

from redis.exceptions import AskError

from ._io import Deadline, Job, Node


class Routes(Protocol):
    """The defaults are those of a deployment with one primary."""

    def slot(self, key: str) -> int:
        return 0

    def known(self, key: str) -> Node | None:
        """The key's primary, if no server need be asked."""

    async def discover(self, deadline: Deadline) -> None:
        """Learns the primaries."""
        return

    def redirect(self, source: Node, error: AskError) -> Node | None:
        """The node that a MOVED or an ASK names. None if the client is not a cluster's."""
        return None

    def suspect(self) -> Job[Any] | None:
        """A primary has failed. Returns the search for its successor, if one is running."""
        return None

    def nodes(self) -> Iterable[Node]: ...
