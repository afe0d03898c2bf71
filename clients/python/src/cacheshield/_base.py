"""What the two kinds of shield share: their engine, and its replacement after a fork."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from ._call import leave_loads
from ._config import Config
from ._engine import Engine
from ._link import Link
from ._options import Settings
from ._runtime import Runtime
from ._server import ServerStore


class Base:
    def _start(self, build: Callable[[], Engine]) -> None:
        self._build = build
        self._engine = build()
        _shields.add(self)

    def _connect(
        self,
        client: Any,
        link: Callable[..., Link],
        make_runtime: Callable[[], Runtime],
        settings: Settings,
    ) -> None:
        config = Config(settings)

        def build() -> Engine:
            runtime, clock = make_runtime(), time.monotonic
            store = ServerStore(partial(link, client), runtime, clock, config)
            return Engine(store, runtime, clock, config, (id(client), config.prefix))

        self._start(build)


_shields: WeakSet[Base] = WeakSet()


def _start_afresh() -> None:
    """A forked child must not share its parent's sockets, or wait for threads that it lacks."""
    leave_loads()
    for shield in _shields:
        shield._engine.store.abandon()
        shield._engine = shield._build()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
