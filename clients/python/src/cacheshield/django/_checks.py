"""The system checks."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.cache import caches
from django.db import connections
from redis import RedisError

from .. import ModuleMissingError, ShieldError
from ._backend import ShieldCache

_MIDDLEWARE = "cacheshield.django.CacheMiddleware"
_LOCALE = "django.middleware.locale.LocaleMiddleware"


def shield_caches() -> dict[str, ShieldCache]:
    return {alias: cache for alias in caches if isinstance(cache := caches[alias], ShieldCache)}


def check_servers(**_: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    for alias, cache in shield_caches().items():
        try:
            cache.touch("cacheshield.check", 1)
        except ModuleMissingError as error:
            found.append(checks.Error(f"CACHES[{alias!r}]: {error}", id="cacheshield.E001"))
        except (ShieldError, RedisError) as error:
            # Commands such as collectstatic must work where there is no Redis.
            message = f"CACHES[{alias!r}] could not be checked for the module: {error}"
            found.append(checks.Warning(message, id="cacheshield.W001"))
    return found


def check_middleware(**_: Any) -> list[checks.CheckMessage]:
    return list(_misplaced(list(settings.MIDDLEWARE))) if _MIDDLEWARE in settings.MIDDLEWARE else []


def _misplaced(names: list[str]) -> Iterator[checks.CheckMessage]:
    at = names.index(_MIDDLEWARE)
    if _LOCALE in names[at:]:
        yield checks.Error(f"{_MIDDLEWARE} must come after {_LOCALE}.", id="cacheshield.E002")
    if others := [name for name in names[:at] if not name.startswith("django.")]:
        yield checks.Warning(
            f"{_MIDDLEWARE} can't see the Vary or Cache-Control that {', '.join(others)} may add.",
            hint="Move middleware that makes pages differ between users below it, unless it"
            " activates the language or time zone. Then silence this check.",
            id="cacheshield.W002",
        )


def check_transactions(**_: Any) -> list[checks.CheckMessage]:
    return [
        checks.Warning(
            f"DATABASES[{alias!r}] has ATOMIC_REQUESTS and isn't PostgreSQL, so what a view loads"
            " from it is not cached.",
            hint="Decorate the views that only read with transaction.non_atomic_requests.",
            id="cacheshield.W003",
        )
        for alias, database in connections.settings.items()
        if database["ATOMIC_REQUESTS"] and connections[alias].vendor != "postgresql"
    ]
