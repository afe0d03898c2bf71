"""Invalidating keys and tags, and retrying the invalidations that Redis may have missed."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ._call import Clock
from ._errors import OneShardError, UnavailableError
from ._events import log
from ._local import LocalTier
from ._runtime import Flag, Runtime, Worker
from ._store import Invalidation, Store

_PAUSE = 0.2
"""Seconds between one retry and the next."""
_LOGGED_KEYS = 100


@dataclass(frozen=True, slots=True)
class _Tag:
    name: str

    def __repr__(self) -> str:
        return f"the tag {self.name!r}"


_Subject = str | _Tag
"""A key or a tag."""


class _Owed(NamedTuple):
    stale_until: float
    hold: float
    reached: frozenset[str]
    """The primaries that have heard of a tag's invalidation."""

    def stricter(self, other: "_Owed") -> "_Owed":
        stale_until, hold = min(self.stale_until, other.stale_until), max(self.hold, other.hold)
        return _Owed(stale_until, hold, self.reached & other.reached)

    def left(self, now: float) -> Invalidation:
        return Invalidation(max(0.0, self.stale_until - now), self.hold)


class Invalidations:
    def __init__(
        self, store: Store, local: LocalTier, runtime: Runtime, clock: Clock, most: int
    ) -> None:
        self._store = store
        self._local = local
        self._clock = clock
        self._most = most
        self._lock = threading.Lock()
        self.pending: dict[_Subject, _Owed] = {}
        self._informed: frozenset[str] | None = None
        """The primaries that have heard of every pending tag. None if no tag is pending."""
        self._retrier = Worker(runtime, self._retry_until_done)
        self._last_refusal = ""

    def is_pending(self, key: str) -> bool:
        """If so, Redis may hold an old value for the key. Only Redis knows a key's tags."""
        if not self.pending:
            return False
        # The job may have ended with an earlier event loop, or with `close`.
        self._retrier.start()
        informed = self._informed
        return key in self.pending or (
            informed is not None and self._store.primary(key) not in informed
        )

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

    async def send_tags(self, tags: Sequence[str], request: Invalidation) -> None:
        began, reached = self._clock(), set[str]()
        notices: dict[int, int] = {}
        try:
            notices = await self._store.invalidate_tags(tags, request, reached)
        except UnavailableError as error:
            fate = self.retry_later(list(map(_Tag, tags)), request, began, reached)
            raise UnavailableError(f"{error}; {fate}") from error.__cause__
        except BaseException as error:
            if not isinstance(error, Exception):
                self.retry_later(list(map(_Tag, tags)), request, began, reached)
            raise
        finally:
            self._local.await_notices(notices)

    def retry_later(
        self,
        subjects: Collection[_Subject],
        request: Invalidation,
        began: float,
        reached: Collection[str] = (),
    ) -> str:
        """Returns what will become of the invalidation, for its error."""
        dropped = []
        owed = _Owed(began + request.stale, request.hold, frozenset(reached))
        with self._lock:
            for subject in subjects:
                if (old := self.pending.get(subject)) is not None:
                    self.pending[subject] = owed.stricter(old)
                elif len(self.pending) < self._most:
                    self.pending[subject] = owed
                else:
                    dropped.append(subject)
                    continue
                if isinstance(subject, _Tag):
                    informed = self._informed
                    self._informed = owed.reached if informed is None else informed & owed.reached
        self._retrier.start()
        if dropped:
            return (
                f"the queue of pending_invalidations is full, so the invalidation of "
                f"{_named(dropped)} will not be retried"
            )
        return f"the invalidation of {_named(subjects)} will be retried"

    async def close(self) -> None:
        self._retrier.stop()
        await self._retry()
        if left := list(self.pending):
            log.error("%d invalidations never reached Redis: %r", len(left), left[:_LOGGED_KEYS])

    async def _retry_until_done(self, stop: Flag) -> None:
        while not await stop.wait(_PAUSE):
            await self._retry()
            with self._lock:
                if not self.pending:
                    self._retrier.stop()

    async def _retry(self) -> None:
        with self._lock:
            sent = dict(self.pending)
        await self._retry_keys({key: owed for key, owed in sent.items() if isinstance(key, str)})
        await self._retry_tags({tag: owed for tag, owed in sent.items() if isinstance(tag, _Tag)})

    async def _retry_keys(self, sent: Mapping[str, _Owed]) -> None:
        now = self._clock()
        requests = {key: owed.left(now) for key, owed in sent.items()}
        for key, outcome in (await self._store.invalidate(requests)).items():
            # A key of another type holds no value of ours. Any other refusal may pass.
            if isinstance(outcome, Exception) and "WRONGTYPE" not in str(outcome):
                self._log_refusal(key, outcome)
                continue
            self._local.forget([key])
            with self._lock:
                # One that failed meanwhile is for a later write.
                if self.pending.get(key) is sent[key]:
                    del self.pending[key]

    async def _retry_tags(self, sent: Mapping[_Tag, _Owed]) -> None:
        """Tags go together if they have the same windows left. It stops at the first outage."""
        now = self._clock()
        alike: dict[Invalidation, list[_Tag]] = defaultdict(list)
        for tag, owed in sent.items():
            alike[owed.left(now)].append(tag)
        groups = list(alike.values())
        while groups:
            tags, reached = groups.pop(), set[str]()
            group, request = {tag: sent[tag] for tag in tags}, sent[tags[0]].left(self._clock())
            try:
                await self._store.invalidate_tags([tag.name for tag in tags], request, reached)
            except UnavailableError:
                self._settle(group, reached)
                return
            except Exception as error:
                # A tag that the ACL forbids would keep this process off the cache for ever.
                forbidden = "permissions to access the tag" in str(error)
                if forbidden and (half := len(tags) // 2):
                    groups += tags[:half], tags[half:]
                else:
                    self._log_refusal(tags[0], error)
                    hopeless = forbidden or isinstance(error, OneShardError)
                    self._settle(group, None if hopeless else reached)
            else:
                self._settle(group, None)

    def _settle(self, sent: Mapping[_Tag, _Owed], reached: set[str] | None) -> None:
        """Records which primaries a retry reached. None ends the retries."""
        self._local.clear()
        with self._lock:
            for tag, owed in sent.items():
                # One that failed meanwhile is for a later write.
                if self.pending.get(tag) is not owed:
                    continue
                if reached is None:
                    del self.pending[tag]
                else:
                    self.pending[tag] = owed._replace(reached=owed.reached | reached)
            heard = {owed.reached for tag, owed in self.pending.items() if isinstance(tag, _Tag)}
            self._informed = frozenset.intersection(*heard) if heard else None

    def _log_refusal(self, subject: _Subject, error: Exception) -> None:
        if not isinstance(error, UnavailableError) and str(error) != self._last_refusal:
            self._last_refusal = str(error)
            log.error("Redis refuses the retried invalidation of %r: %s", subject, error)


def _named(subjects: Collection[_Subject]) -> str:
    first, more = next(iter(subjects)), len(subjects) - 1
    noun = "tags" if isinstance(first, _Tag) else "keys"
    return repr(first) + (f" and {more} more {noun}" if more else "")
