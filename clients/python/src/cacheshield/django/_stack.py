"""What middleware may do to a page after it has been stored: add a Vary that we never see."""

from collections.abc import Mapping

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

MIDDLEWARE = "cacheshield.django.CacheMiddleware"


def declared_headers() -> list[str]:
    """The request headers that every page depends on."""
    return sorted(header.strip() for each in _declared().values() for header in each)


def check_declarations() -> None:
    declared = _declared()
    if not isinstance(declared, Mapping) or not all(map(_is_list, declared.values())):
        raise ImproperlyConfigured(
            f"CACHESHIELD_VARY must map middleware to lists of header names, not {declared!r}"
        )


def refuse_undeclared() -> None:
    """For our middleware, which replaces one that saw every Vary. Django's own are known."""
    check_declarations()
    names = list(settings.MIDDLEWARE)
    # If a wrapper stands for ours, any of them may be above it.
    above = names[: names.index(MIDDLEWARE)] if MIDDLEWARE in names else names
    if unknown := [n for n in above if not n.startswith("django.") and n not in _declared()]:
        raise ImproperlyConfigured(
            f"{MIDDLEWARE} can't see a Vary that is added above it. In CACHESHIELD_VARY, list the"
            " request headers by which each of these makes pages differ, such as 'Cookie', or leave"
            f" its list empty if there are none: { {name: [] for name in unknown} }"
        )


def _declared() -> Mapping[str, list[str]]:
    return getattr(settings, "CACHESHIELD_VARY", {})


def _is_list(headers: object) -> bool:
    return isinstance(headers, list | tuple) and all(isinstance(each, str) for each in headers)
