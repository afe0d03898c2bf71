"""Keeping a guard's Bloom filter complete. The server elects the builder."""

from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from . import _checks as checks
from ._call import Clock
from ._durations import MILLISECOND, Duration, lifetime, seconds
from ._errors import ShieldError, ShieldTimeoutError, UnavailableError
from ._events import log
from ._keys import item_of
from ._options import Around, Item
from ._runtime import Flag, Interrupted, Runtime, Worker
from ._store import Build, Filters

Items = Iterable[Item] | AsyncIterable[Item]
Scan = Callable[[], Any]

_ITEMS_AT_ONCE = 500


def plan(name: str, capacity: int, error_rate: float, every: Duration, timeout: Duration) -> Build:
    if not 0 < error_rate < 1:
        raise ValueError(f"error_rate must be between 0 and 1, not {error_rate!r}")
    return Build(
        checks.text("a filter's name", name),
        checks.count("capacity", capacity, 1),
        error_rate,
        lifetime("every", every, MILLISECOND),
        seconds("timeout", timeout, MILLISECOND),
    )


class Builder:
    def __init__(
        self, filters: Filters, runtime: Runtime, clock: Clock, around: Around | None
    ) -> None:
        self._filters = filters
        self._runtime = runtime
        self._clock = clock
        self._around = around
        self.kept: dict[str, tuple[Worker, Build, Scan, float]] = {}
        """The job of each filter that `keep` was given, and the time between its checks."""

    async def add(self, name: str, items: Items, check: Callable[[], None] = lambda: None) -> None:
        """`check` runs between batches, and raises to stop."""
        checks.text("a filter's name", name)
        if isinstance(items, str | bytes):
            raise TypeError("items must be a collection of items, not one string")
        batch = []
        async for item in self._runtime.iterate(items):
            batch.append(item_of(item))
            if len(batch) == _ITEMS_AT_ONCE:
                check()
                await self._filters.add(name, batch)
                batch = []
        if batch:
            check()
            await self._filters.add(name, batch)

    async def rebuild(self, build: Build, scan: Scan, stop: Flag | None = None) -> bool:
        """With `stop` it is a background build, which ends when that is set."""
        checks.function("scan", scan)
        deadline = self._clock() + build.timeout
        if (token := await self._filters.begin(build)) is None:
            return False

        def check() -> None:
            if self._clock() > deadline or (stop is not None and stop.is_set()):
                raise Interrupted

        async def add_all() -> None:
            check()
            async with AsyncExitStack() as stack:
                if stop is not None and self._around is not None:
                    await self._runtime.enter(stack, self._around())
                return await self.add(build.name, await self._runtime.call(scan), check)
            raise RuntimeError("around_background hid the scan's error")

        try:
            await self._runtime.within(deadline - self._clock(), add_all())
            if not await self._filters.commit(build.name, token):
                raise ShieldError(f"the build of {build.name!r} timed out or was voided")
        except BaseException as error:
            with suppress(Exception):
                await self._filters.abort(build.name, token)
            if isinstance(error, Interrupted):
                raise ShieldTimeoutError(f"the build of {build.name!r} timed out") from error
            raise
        return True

    def keep(self, build: Build, scan: Scan, check: Duration) -> Worker:
        """A job that replaces any earlier one for the filter, and that the caller starts."""
        job = build, checks.function("scan", scan), seconds("check", check, MILLISECOND)
        if build.name in self.kept:
            self.kept[build.name][0].stop()
        worker = Worker(self._runtime, partial(self._keep, *job))
        self.kept = self.kept | {build.name: (worker, *job)}
        return worker

    def resume(self) -> None:
        """Starts the jobs that ended with a fork or with an earlier event loop."""
        for worker, *_ in self.kept.values():
            worker.start()

    def inherit(self, parent: "Builder") -> None:
        """For a forked child. Stopping the parent's jobs would touch its locks or its loop."""
        kept, parent.kept = parent.kept, {}
        for _, build, scan, check in kept.values():
            self.keep(build, scan, check)

    def close(self) -> None:
        kept, self.kept = self.kept, {}
        for worker, *_ in kept.values():
            worker.stop()

    async def _keep(self, build: Build, scan: Scan, check: float, stop: Flag) -> None:
        while build.name in self.kept and not stop.is_set():
            try:
                await self.rebuild(build, scan, stop)
            except Exception as error:
                if not stop.is_set():
                    trace = None if isinstance(error, UnavailableError) else error
                    message = "the filter %r could not be built: %s"
                    log.warning(message, build.name, error, exc_info=trace)
            await stop.wait(check)
