"""What the two kinds of shield share: their engine, and its replacement after a fork."""

import os
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from ._call import leave_loads
from ._config import Config
from ._engine import Engine
from ._link import Link
from ._local import LocalTier
from ._options import Settings
from ._server import ServerStore


class Base:
    def drop_copies(self) -> None:
        """Empties the local tier now, as after flushing the database through the client."""
        self._engine.drop_copies()

    def _start(self, build: Callable[[], Engine]) -> None:
        self._build = build
        self._engine: Engine = build()
        _shields.add(self)

    def _connect(
        self, client: Any, connect: Callable[[object, float], Link], settings: Settings
    ) -> None:
        config = Config(settings)

        def build() -> Engine:
            link, clock = connect(client, config.redis_timeout), time.monotonic
            local = LocalTier(config, clock)
            store = ServerStore(link, local, link.runtime, clock, config)
            return Engine(store, local, link.runtime, clock, config, (id(client), config.prefix))

        self._start(build)


_shields: WeakSet[Base] = WeakSet()


def _start_afresh() -> None:
    """A forked child must not share its parent's sockets, or wait for threads that it lacks."""
    leave_loads()
    for shield in _shields:
        parents, shield._engine = shield._engine, shield._build()
        parents.store.abandon()
        shield._engine.builder.inherit(parents.builder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
