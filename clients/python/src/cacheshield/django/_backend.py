"""The cache backend."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.core.cache import caches
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.core.exceptions import (
    BadRequest,
    ImproperlyConfigured,
    PermissionDenied,
    SuspiciousOperation,
)
from django.db import transaction
from django.http import Http404

from .. import Duration
from .._durations import LONGEST, lifetime, seconds
from .._tags import Layers, Tags, tags_of
from ._inheritance import MOST_INHERITED, gathered, gathering, inherit
from ._options import SPREAD, tag_list, translate, whole_seconds
from ._setup import setup_of
from ._transactions import run_committed
from ._values import UNSHARED, Heir, inherited, unwrap, wrap

log = logging.getLogger("cacheshield")

_CALLERS_ERRORS = (Http404, PermissionDenied, BadRequest, SuspiciousOperation)
_LONGEST = int(LONGEST.total_seconds())


class Private(Exception):
    """Raised by a loader whose result, or error, is for its own caller alone."""

    def __init__(self, result: object = None, error: Exception | None = None) -> None:
        self.result, self.error = result, error


class ShieldCache(BaseCache):
    """Django's Redis backend, with a `get_or_set` that loads once for the whole fleet."""

    _fake = False

    def __init__(self, server: Any, params: dict[str, Any]) -> None:
        super().__init__(params)
        setup = setup_of(server, params, self._fake)
        self.shield, self._flush, self._defaults, self._encode, self._bridge = setup
        self._tag_prefix = f"{self.key_prefix}:" if self.key_prefix else ""

    def get_backend_timeout(self, timeout: Any = DEFAULT_TIMEOUT) -> int | None:
        if timeout is DEFAULT_TIMEOUT:
            timeout = self.default_timeout
        return None if timeout is None else min(max(0, whole_seconds("timeout", timeout)), _LONGEST)

    def get_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **options: Any,
    ) -> Any:
        """The key's value. One caller in the fleet calls `default` if it isn't cached."""
        loader = default if callable(default) else lambda: default
        if (length := self.get_backend_timeout(timeout)) == 0:
            value = self.get(key, UNSHARED, version)
            return loader() if value is UNSHARED else value
        # It starts a counter, which incr must find even inside a transaction.
        constant = type(default) is int and default in (0, 1)
        key = self.make_and_validate_key(key, version)
        return self.load(key, loader, length, options, constant)

    def load(
        self,
        key: str,
        loader: Callable[[], Any],
        timeout: float | Callable[[Any], float] | None,
        options: Mapping[str, Any],
        constant: bool = False,
    ) -> Any:
        """What `get_or_set`, pages and fragments share. The key is one from `make_key`."""
        own: list[Private] = []
        loaded = False
        missing = options.get("missing") or self._defaults.get("missing")

        def load() -> object:
            nonlocal loaded
            loaded = True
            try:
                with gathering() as tags:
                    value = loader() if constant else _shareable(loader, missing, self._encode)
                if len(tags) > MOST_INHERITED:
                    log.warning("%r is not stored: it inherits %d tags", key, len(tags))
                    raise Private(unwrap(value))
            except Private as private:
                own.append(private)
                return UNSHARED
            return Heir(value, tag_list(tags, self._tag_prefix)) if tags else value

        translated: dict[str, Any] = {}
        if options or self._defaults or not isinstance(timeout, int):
            given = {**self._defaults, **options}
            translated = translate(given, timeout, self._tag_prefix, self._defaults.get("tags"))
            translated.pop("missing", None)
            if missing is not None:
                translated["missing"] = _Absent
            value = self.shield.get_or_load(key, load, **translated)
        else:
            value = self.shield.get_or_load(key, load, ttl=timeout * (1 - SPREAD))
        if value is UNSHARED:
            if own and own[0].error is not None:
                raise own[0].error
            # With no result of its own, somebody has stored an empty string.
            value = own[0].result if own else loader()
        elif loaded and self._bridge:
            # With no lease, racing callers all load. As in Django, the first one's value wins.
            value = self.shield.get(key, value)
        if gathered() is not None:
            self._hand_on(key, value, translated.get("tags"))
        return unwrap(value)

    def _hand_on(self, key: str, value: object, own: Tags | Layers | None) -> None:
        """Gives the value's tags to the load that asked for it."""
        tags: Iterable[str] = inherited(value)
        # A tags function need not cope with a value that was never stored.
        with suppress(ValueError):
            tags = (own and tags_of(own, key, value, _unheard)) or tags
        inherit(tag.removeprefix(self._tag_prefix) for tag in tags)

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        value = self.shield.get(self.make_and_validate_key(key, version), UNSHARED, fresh=True)
        return default if value is UNSHARED else unwrap(value)

    def get_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        names = {self.make_and_validate_key(key, version): key for key in keys}
        found = self.shield.peek_many(names, fresh=True)
        values = {key: found.get(name, UNSHARED) for name, key in names.items()}
        return {key: unwrap(value) for key, value in values.items() if value is not UNSHARED}

    def has_key(self, key: Any, version: int | None = None) -> bool:
        return self.get(key, UNSHARED, version) is not UNSHARED

    def set(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> None:
        self.set_many({key: value}, timeout, version)

    def set_many(
        self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        values = {self.make_and_validate_key(k, version): wrap(v) for k, v in data.items()}
        if (length := self.get_backend_timeout(timeout)) == 0:
            self.shield.delete_many(values)
        else:
            self.shield.put_many(values, length or "forever")
        return []

    def add(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        if (length := self.get_backend_timeout(timeout)) == 0:
            return not self.has_key(key, version)
        key = self.make_and_validate_key(key, version)
        return self.shield.add(key, wrap(value), length or "forever")

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        if (length := self.get_backend_timeout(timeout)) == 0:
            return self.delete(key, version)
        return self.shield.touch(self.make_and_validate_key(key, version), length or "forever")

    def incr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        key = self.make_and_validate_key(key, version)
        if (total := self.shield.incr(key, delta)) is None:
            raise ValueError(f"Key '{key}' not found.")
        return total

    def delete(self, key: Any, version: int | None = None) -> bool:
        return bool(self.shield.delete_many([self.make_and_validate_key(key, version)]))

    def delete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        self.shield.delete_many([self.make_and_validate_key(key, version) for key in keys])

    def clear(self) -> Any:
        try:
            return bool(self._flush())
        finally:
            self.shield.drop_copies()

    def invalidate(
        self,
        *keys: Any,
        version: int | None = None,
        stale: Duration | None = None,
        hold: Duration | None = None,
        using: str | None = None,
    ) -> None:
        """Drops the keys once the transaction commits. A failure is logged and retried."""
        if any(isinstance(key, list | set) for key in keys):
            raise TypeError("invalidate takes each key as an argument: use invalidate(*keys)")
        names = [self.make_and_validate_key(key, version) for key in keys]
        _on_commit(self.shield.invalidate_many, names, stale, hold, using)

    def invalidate_tags(
        self,
        tags: Iterable[str],
        *,
        stale: Duration | None = None,
        hold: Duration | None = None,
        using: str | None = None,
    ) -> None:
        """Likewise for every value, page and fragment that has one of the tags."""
        names = tag_list(tags, self._tag_prefix)
        _on_commit(self.shield.invalidate_tags, names, stale, hold, using)

    # The base class runs get, set, add, touch, delete and clear in the request's thread. These
    # follow it, so a loader's queries are in the request's transaction.

    async def aget_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **options: Any,
    ) -> Any:
        """`default` may be async."""
        loader = blocking(default) if callable(default) else default
        return await sync_to_async(self.get_or_set)(key, loader, timeout, version, **options)

    async def aget_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        return await sync_to_async(self.get_many)(keys, version)

    async def aset_many(
        self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return await sync_to_async(self.set_many)(data, timeout, version)

    async def adelete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        await sync_to_async(self.delete_many)(keys, version)

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return await sync_to_async(self.incr)(key, delta, version)

    async def ainvalidate(self, *keys: Any, **options: Any) -> None:
        await sync_to_async(self.invalidate)(*keys, **options)

    async def ainvalidate_tags(self, tags: Iterable[str], **options: Any) -> None:
        await sync_to_async(self.invalidate_tags)(tags, **options)


class FakeShieldCache(ShieldCache):
    """For an application's tests: it needs no server, and `cache.shield.clock` moves its time."""

    _fake = True


def shield_cache(alias: str) -> ShieldCache:
    if not isinstance(cache := caches[alias], ShieldCache):
        raise ImproperlyConfigured(
            f"CACHES[{alias!r}] must have the BACKEND cacheshield.django.ShieldCache, or in tests"
            " cacheshield.django.FakeShieldCache"
        )
    return cache


def blocking(function: Callable[[], Any]) -> Callable[[], Any]:
    """For a thread to call. If the function returns an awaitable, the event loop awaits it."""

    def call() -> Any:
        result = function()
        return async_to_sync(_await)(result) if inspect.isawaitable(result) else result

    return call


async def _await(result: Awaitable[Any]) -> Any:
    return await result


def _unheard(*_: object) -> None:
    """The shield has warned of these tags already."""


class _Absent(Exception):
    """The loader raised what `missing` names."""


def _shareable(loader: Callable[[], Any], missing: Any, encode: Callable[[Any], bytes]) -> object:
    """The loader's result, for the shield. Raises `Private` if others must not get it."""

    def attempt() -> object:
        try:
            return wrap(loader())
        except Private:
            raise
        except Exception as error:
            if missing is not None and _names(missing, error):
                return _Absent
            if isinstance(error, _CALLERS_ERRORS):
                raise Private(error=error) from None
            raise

    value, committed = run_committed(attempt, lambda value: value is _Absent or encode(value))
    if not committed:
        raise Private(None if value is _Absent else unwrap(value))
    if value is _Absent:
        raise _Absent
    return value


def _names(missing: Any, error: Exception) -> bool:
    if isinstance(missing, type):
        return isinstance(error, missing)
    return bool(missing(error)) if callable(missing) else isinstance(error, tuple(missing))


def _on_commit(
    invalidate: Callable[..., object],
    names: list[str],
    stale: Duration | None,
    hold: Duration | None,
    using: str | None,
) -> None:
    # After the commit, a wrong argument could only be logged.
    lifetime("stale", stale or 0)
    seconds("hold", hold or 0)
    send = partial(invalidate, names, stale=stale, hold=hold)

    def committed() -> None:
        try:
            send()
        except Exception as error:
            log.error("the invalidation of %r failed after its commit: %s", names[:10], error)

    connection = transaction.get_connection(using)
    if connection.in_atomic_block or connection.connection is not None:
        connection.on_commit(committed)
    else:
        committed()  # on_commit would connect, only to learn that no transaction is open.
