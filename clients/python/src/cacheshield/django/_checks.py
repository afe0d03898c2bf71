"""The system checks."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from redis import RedisError

from .. import ModuleMissingError, ShieldError
from ._backend import ShieldCache
from ._stack import MIDDLEWARE, refuse_undeclared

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
    return list(_misplaced(list(settings.MIDDLEWARE))) if MIDDLEWARE in settings.MIDDLEWARE else []


def _misplaced(names: list[str]) -> Iterator[checks.CheckMessage]:
    at = names.index(MIDDLEWARE)
    if _LOCALE in names[at:]:
        yield checks.Error(f"{MIDDLEWARE} must come after {_LOCALE}.", id="cacheshield.E002")
    try:
        refuse_undeclared()
    except ImproperlyConfigured as error:
        yield checks.Error(str(error), id="cacheshield.E003")


def check_transactions(**_: Any) -> list[checks.CheckMessage]:
    return [
        checks.Warning(
            f"DATABASES[{alias!r}] has ATOMIC_REQUESTS and isn't PostgreSQL, so what a view loads"
            " from it is not cached.",
            hint="Decorate the views that only read with transaction.non_atomic_requests.",
            id="cacheshield.W002",
        )
        for alias, database in connections.settings.items()
        if database["ATOMIC_REQUESTS"] and connections[alias].vendor != "postgresql"
    ]
