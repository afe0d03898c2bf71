"""One primary at a fixed address."""

import os
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from .._errors import ShieldError
from ._endpoint import Endpoint
from ._io import Deadline, Io, Node, Shared
from ._routes import Routes

_selected: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""The database of each single-connection client that was asked, for forked children."""


class Standalone(Routes):
    def __init__(self, client: Any, io: Io) -> None:
        self._client = client
        self._io = io
        self._endpoint = Endpoint.of(client.connection_pool)
        self._database: int | None = None
        self._asking: Shared[int] = Shared(io)
        self._node = io.node("", self._locate, self._endpoint.max_connections)

    def known(self, key: str) -> Node | None:
        return self._node

    def nodes(self) -> Iterable[Node]:
        return [self._node]

    async def _locate(self, deadline: Deadline) -> Endpoint:
        if self._database is None:
            if self._client.connection is None:
                return self._endpoint
            self._database = await self._asking.get(self._ask_database, deadline)
        return self._endpoint.but(db=self._database)

    async def _ask_database(self) -> int:
        """A single-connection client may have sent SELECT, and only its connection knows.

        This is the one command that a link ever sends on the user's client.
        """
        client = self._client
        if getattr(client.connection, "pid", os.getpid()) == os.getpid():
            _selected[client] = int((await self._io.runtime.call(client.client_info))["db"])
        elif client not in _selected:
            raise ShieldError(
                "this single_connection_client belongs to the parent process, so its database"
                " can't be asked: make the client after the fork, or use a pooled one"
            )
        return _selected[client]
