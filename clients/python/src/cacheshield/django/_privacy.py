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


def is_logged_in(user: object) -> bool:
    return bool(getattr(user, "is_authenticated", False))


def has_session_user(request: HttpRequest) -> bool:
    """Whether the page may be for the user who is logged in by the session."""
    user = _asked_user(request)
    return (
        is_logged_in(user)
        and _read_session(request)
        and request.session.get(SESSION_KEY) == str(getattr(user, "pk", ""))
    )


def _has_outside_user(request: HttpRequest) -> bool:
    """Any other user may have come from any header."""
    return is_logged_in(_asked_user(request)) and not has_session_user(request)


def _asked_user(request: HttpRequest) -> object:
    """None for a lazy user whom nobody has asked for, since asking would read the session."""
    user = getattr(request, "user", None)
    if issubclass(type(user), SimpleLazyObject):
        user = copy(user)  # The copy is lazy only if the user has not been asked for.
    return None if type(user) is SimpleLazyObject else user
