"""From an entry of CACHES to a shield. Django makes a backend for each thread; they share it."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import redis
from django.core.cache.backends.redis import RedisSerializer
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils import timezone, translation
from django.utils.module_loading import import_string

from .. import Options, Settings, Shield
from ..testing import FakeShield
from ._options import JITTER, SPREAD, translate, whole_seconds
from ._values import UNSHARED, SerializerCodec, inherited

_DEADLINE = 10
_KNOWN = {"BACKEND", "LOCATION", "OPTIONS", "SHIELD", "TIMEOUT", "timeout", "VERSION"}
_KNOWN |= {"KEY_PREFIX", "KEY_FUNCTION"}
_TRANSLATED = ("jitter", "tags", "store_if", "missing", "guard", "null_ttl")
"""Options whose meaning depends on a call's timeout or values, so each call is given them."""


class Setup(NamedTuple):
    shield: Shield
    flush: Callable[[], object]
    defaults: Mapping[str, Any]
    encode: Callable[[Any], bytes]
    bridge: bool


_made: list[tuple[object, Setup]] = []
_making = threading.Lock()


def setup_of(location: Any, params: Mapping[str, Any], fake: bool) -> Setup:
    try:
        for name in params.keys() - _KNOWN:
            raise ValueError(f"unknown setting {name!r}: the shield's settings go in 'SHIELD'")
        whole_seconds("TIMEOUT", params.get("TIMEOUT") or 0)
        return _shared(location, params, fake)
    except (TypeError, ValueError, ImportError, redis.RedisError) as error:
        raise ImproperlyConfigured(f"ShieldCache in CACHES: {error}") from error


def _shared(location: Any, params: Mapping[str, Any], fake: bool) -> Setup:
    identity = (location, params.get("OPTIONS"), params.get("SHIELD"), fake)
    with _making:
        for known, setup in _made:
            if known == identity:
                return setup
        setup = _build(location, params, fake)
        _made.append((identity, setup))
        return setup


def _build(location: Any, params: Mapping[str, Any], fake: bool) -> Setup:
    options, settings = dict(params.get("OPTIONS", {})), dict(params.get("SHIELD", {}))
    for name in options:
        if name.upper() == "SHIELD":
            raise ValueError("'SHIELD' goes beside 'OPTIONS', not inside it")
        if name.isupper():
            raise ValueError(f"remove {name!r}: OPTIONS are those of Django's own Redis backend")
        if name.lower() in {"deadline", *Settings.__optional_keys__} - {"timeout"}:
            raise ValueError(f"{name!r} belongs in 'SHIELD', which goes beside 'OPTIONS'")
    serializer = _imported(options.pop("serializer", None)) or RedisSerializer
    client = _imported(settings.pop("client", None))
    around = _imported(settings.pop("around_background", None)) or nullcontext
    defaults = {name: settings.pop(name) for name in _TRANSLATED if name in settings}
    own = Options.__optional_keys__ | {"deadline", "prefix"}
    calls = {name: settings.pop(name) for name in own & settings.keys()}
    FakeShield(**translate(defaults, 86_400 / SPREAD, ""))  # It checks them.
    settings |= translate({"deadline": _DEADLINE} | calls, None, "")
    codec = SerializerCodec(serializer() if callable(serializer) else serializer)
    bridge = bool(settings.get("bridge"))
    settings |= {
        "codec": codec,
        "jitter": JITTER,
        "tags": inherited,
        "store_if": lambda value: value is not UNSHARED,
        "around_background": lambda: _as_caller(
            translation.get_language(), timezone.get_current_timezone(), around()
        ),
        **{name: _imported(settings.get(name)) for name in ("on_event", "on_end", "observer")},
    }
    if fake:
        shield = FakeShield(**settings)
        return Setup(shield, shield.clear, defaults, codec.encode, bridge)
    client = _client(location, options) if client is None else client()
    return Setup(Shield(client, **settings), client.flushdb, defaults, codec.encode, bridge)


def _client(location: Any, options: dict[str, Any]) -> redis.Redis:
    """Only the first server is used: the others are replicas, which grant no leases."""
    servers = re.split("[;,]", location) if isinstance(location, str) else list(location)
    pool_class = _imported(options.pop("pool_class", None)) or redis.ConnectionPool
    if (parser_class := _imported(options.pop("parser_class", None))) is not None:
        options["parser_class"] = parser_class
    try:
        pool = pool_class.from_url(servers[0].strip() if servers else "", **options)
    except ValueError as error:
        raise ValueError(f"LOCATION or OPTIONS is wrong: {error}") from error
    try:
        pool.connection_class(**pool.connection_kwargs)  # It doesn't connect.
    except TypeError as error:
        raise TypeError(f"OPTIONS is wrong: {error}") from error
    return redis.Redis(connection_pool=pool)


def _imported(value: Any) -> Any:
    return import_string(value) if isinstance(value, str) else value


@contextmanager
def _as_caller(
    language: str | None, zone: Any, around: AbstractContextManager[object]
) -> Iterator[None]:
    try:
        with translation.override(language), timezone.override(zone), around:
            yield
    finally:
        # Django returns a thread's connections only at the end of a request.
        connections.close_all()
