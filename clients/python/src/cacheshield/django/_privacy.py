"""Which responses may be shared, and between which requests.

A view's decorator sees a response before the session, CSRF and message middleware have marked it,
so this looks at the request for what they are going to do.
"""

import re
from copy import copy
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.messages import get_messages
from django.http import HttpRequest, HttpResponseBase
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils.cache import patch_vary_headers
from django.utils.functional import SimpleLazyObject

_TOKEN = re.compile(rf"(?<![\w+])(?![0-9a-f]+\b)[A-Za-z0-9]{{{CSRF_TOKEN_LENGTH}}}(?![\w+])")
"""Each call of get_token masks the secret anew, so only its shape is known. A digest isn't one."""


def listed(response: HttpResponseBase, header: str) -> set[str]:
    """The names in a header such as Vary or Cache-Control."""
    return {part.partition("=")[0].strip().lower() for part in response.get(header, "").split(",")}


def is_private(request: HttpRequest, response: HttpResponseBase) -> bool:
    control = listed(response, "Cache-Control")
    messages: Any = get_messages(request)
    return bool(
        response.cookies
        or response.has_header("Set-Cookie")
        or control & {"private", "no-cache", "no-store"}
        or "*" in listed(response, "Vary")
        or uses_csrf_token(request)
        or getattr(getattr(request, "session", None), "modified", False)
        or getattr(messages, "added_new", False)
        or (getattr(messages, "used", False) and len(messages))
        or ("public" not in control and _has_outside_user(request))
    )


def uses_csrf_token(request: HttpRequest) -> bool:
    return bool(request.META.get("CSRF_COOKIE_NEEDS_UPDATE"))


def may_have_token(text: str) -> bool:
    return _TOKEN.search(text) is not None


def vary_on_credentials(request: HttpRequest, response: HttpResponseBase) -> None:
    if _read_session(request):
        patch_vary_headers(response, ["Cookie"])
    if request.META.get("HTTP_AUTHORIZATION") and "public" not in listed(response, "Cache-Control"):
        patch_vary_headers(response, ["Authorization"])


def has_credentials(request: HttpRequest) -> bool:
    return bool(
        request.META.get("HTTP_AUTHORIZATION")
        or (_read_session(request) and request.COOKIES)
        or _has_outside_user(request)
    )


def _read_session(request: HttpRequest) -> bool:
    return getattr(getattr(request, "session", None), "accessed", False)


def _has_outside_user(request: HttpRequest) -> bool:
    """Whether the page may be for a user who didn't come from the session, but from any header."""
    user: Any = getattr(request, "user", None)
    # A lazy user's copy is lazy only if nobody has asked for it, and asking would read the session.
    if issubclass(type(user), SimpleLazyObject):
        user = copy(user)
    if type(user) is SimpleLazyObject or not getattr(user, "is_authenticated", False):
        return False
    return not (
        _read_session(request) and request.session.get(SESSION_KEY) == str(getattr(user, "pk", ""))
    )
