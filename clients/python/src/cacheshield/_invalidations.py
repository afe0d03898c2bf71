"""Invalidating keys, and retrying the invalidations that Redis may have missed."""

import threading
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ._call import Clock
from ._errors import UnavailableError
from ._events import log
from ._local import LocalTier
from ._runtime import Flag, Runtime, Worker
from ._store import Invalidation, Store

_PAUSE = 0.2
"""Seconds between one retry and the next."""
_LOGGED_KEYS = 100


class _Owed(NamedTuple):
    stale_until: float
    hold: float


class Invalidations:
    def __init__(
        self, store: Store, local: LocalTier, runtime: Runtime, clock: Clock, most: int
    ) -> None:
        self._store = store
        self._local = local
        self._clock = clock
        self._most = most
        self._lock = threading.Lock()
        self.pending: dict[str, _Owed] = {}
        self._retrier = Worker(runtime, self._retry_until_done)
        self._last_refusal = ""

    def is_pending(self, key: str) -> bool:
        """If so, Redis may hold an old value for the key."""
        if self.pending:
            # The job may have ended with an earlier event loop, or with `close`.
            self._retrier.start()
        return key in self.pending

    async def send(self, keys: Collection[str], request: Invalidation) -> int:
        """Returns how many of the keys held anything."""
        began = self._clock()
        try:
            outcomes = await self._store.invalidate(dict.fromkeys(keys, request))
        except BaseException as error:
            if not isinstance(error, Exception):
                self.retry_later(keys, request, began)
            raise
        finally:
            self._local.forget(keys)
        errors = {key: error for key, error in outcomes.items() if isinstance(error, Exception)}
        if missed := [key for key in errors if isinstance(errors[key], UnavailableError)]:
            fate = self.retry_later(missed, request, began)
            raise UnavailableError(f"{errors[missed[0]]}; {fate}") from errors[missed[0]].__cause__
        for refusal in errors.values():
            raise refusal
        return sum(held is True for held in outcomes.values())

    def retry_later(self, keys: Collection[str], request: Invalidation, began: float) -> str:
        """Returns what will become of the invalidation, for its error."""
        dropped = []
        with self._lock:
            for key in keys:
                owed = _Owed(began + request.stale, request.hold)
                if (old := self.pending.get(key)) is not None:
                    owed = _Owed(min(old.stale_until, owed.stale_until), max(old.hold, owed.hold))
                if old is not None or len(self.pending) < self._most:
                    self.pending[key] = owed
                else:
                    dropped.append(key)
        self._retrier.start()
        if dropped:
            return (
                f"the queue of pending_invalidations is full, so the invalidation of "
                f"{_named(dropped)} will not be retried"
            )
        return f"the invalidation of {_named(keys)} will be retried"

    async def close(self) -> None:
        self._retrier.stop()
        await self._retry()
        if keys := list(self.pending):
            log.error("%d invalidations never reached Redis: %r", len(keys), keys[:_LOGGED_KEYS])

    async def _retry_until_done(self, stop: Flag) -> None:
        while not await stop.wait(_PAUSE):
            await self._retry()
            with self._lock:
                if not self.pending:
                    self._retrier.stop()

    async def _retry(self) -> None:
        with self._lock:
            sent, now = dict(self.pending), self._clock()
        requests: Mapping[str, Invalidation] = {
            key: Invalidation(max(0.0, owed.stale_until - now), owed.hold)
            for key, owed in sent.items()
        }
        for key, outcome in (await self._store.invalidate(requests)).items():
            # A key of another type holds no value of ours. Any other refusal may pass.
            if isinstance(outcome, Exception) and "WRONGTYPE" not in str(outcome):
                if not isinstance(outcome, UnavailableError) and str(outcome) != self._last_refusal:
                    self._last_refusal = str(outcome)
                    log.error("Redis refuses the retried invalidation of %r: %s", key, outcome)
                continue
            self._local.forget([key])
            with self._lock:
                # One that failed meanwhile is for a later write.
                if self.pending.get(key) is sent[key]:
                    del self.pending[key]


def _named(keys: Collection[str]) -> str:
    return repr(next(iter(keys))) + (f" and {len(keys) - 1} more keys" if len(keys) > 1 else "")
