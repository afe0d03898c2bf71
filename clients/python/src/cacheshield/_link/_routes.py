"""What each kind of deployment tells the sender."""

from collections.abc import Iterable
from typing import Protocol

from redis.exceptions import AskError

from ._io import Deadline, Job, Node


class Routes(Protocol):
    def slot(self, key: str) -> int: ...

    def known(self, key: str) -> Node | None:
        """The key's primary, if no server need be asked."""

    async def discover(self, deadline: Deadline) -> None:
        """Learns the primaries."""

    def redirect(self, source: Node, error: AskError) -> Node | None:
        """The node that a MOVED or an ASK names. None if the client is not a cluster's."""

    def suspect(self) -> Job[object] | None:
        """A primary has failed. Returns the search for its successor, if one is running."""

    def nodes(self) -> Iterable[Node]: ...
