"""One primary at a fixed address."""

import os
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from redis.exceptions import AskError

from .._errors import ShieldError
from ._io import Deadline, Io, Job, Node, Shared
from ._settings import Settings

_selected: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""The database of each single-connection client that was asked, for forked children."""


class Standalone:
    def __init__(self, client: Any, io: Io) -> None:
        self._client = client
        self._io = io
        self._settings = Settings.of(client.connection_pool)
        self._database: int | None = None
        self._asking: Shared[int] = Shared(io)
        self._node = io.node("", self._locate, self._settings.max_connections)

    def slot(self, key: str) -> int:
        return 0

    def known(self, key: str) -> Node | None:
        return self._node

    async def discover(self, deadline: Deadline) -> None:
        pass

    def redirect(self, source: Node, error: AskError) -> Node | None:
        return None

    def suspect(self) -> Job[object] | None:
        return None

    def nodes(self) -> Iterable[Node]:
        return [self._node]

    async def _locate(self, deadline: Deadline) -> Settings:
        if self._database is None:
            if self._client.connection is None:
                return self._settings
            self._database = await self._asking.get(self._ask_database, deadline)
        return self._settings.but(db=self._database)

    async def _ask_database(self) -> int:
        """A single-connection client may have sent SELECT, and only its connection knows.

        This is the one command that a link ever sends on the user's client.
        """
        client = self._client
        if getattr(client.connection, "pid", os.getpid()) == os.getpid():
            _selected[client] = int((await self._io.resolved(client.client_info()))["db"])
        elif client not in _selected:
            raise ShieldError(
                "this single_connection_client belongs to the parent process, so its database"
                " can't be asked: make the client after the fork, or use a pooled one"
            )
        return _selected[client]
