"""Which responses may be shared, and between which requests.

A view's decorator sees a response before the session, CSRF and message middleware have marked it,
so this looks at the request for what they are going to do.
"""

from typing import Any

from django.contrib.messages import get_messages
from django.http import HttpRequest, HttpResponseBase
from django.utils.cache import patch_vary_headers
from django.utils.functional import SimpleLazyObject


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
        or ("public" not in control and (_has_known_user(request) or _has_lazy_user(request)))
    )


def uses_csrf_token(request: HttpRequest) -> bool:
    return bool(request.META.get("CSRF_COOKIE_NEEDS_UPDATE"))


def vary_on_credentials(request: HttpRequest, response: HttpResponseBase) -> None:
    if _read_session(request):
        patch_vary_headers(response, ["Cookie"])
    if request.META.get("HTTP_AUTHORIZATION") and "public" not in listed(response, "Cache-Control"):
        patch_vary_headers(response, ["Authorization"])


def has_credentials(request: HttpRequest) -> bool:
    return bool(
        request.META.get("HTTP_AUTHORIZATION")
        or (_read_session(request) and request.COOKIES)
        or _has_known_user(request)
    )


def _read_session(request: HttpRequest) -> bool:
    return getattr(getattr(request, "session", None), "accessed", False)


def _has_known_user(request: HttpRequest) -> bool:
    """Django's own user is lazy, and reads the session. Any other may have come from any header."""
    user = getattr(request, "user", None)
    return type(user) is not SimpleLazyObject and bool(getattr(user, "is_authenticated", False))


def _has_lazy_user(request: HttpRequest) -> bool:
    """Whether a lazy user is logged in by something other than the session."""
    if type(getattr(request, "user", None)) is not SimpleLazyObject or _read_session(request):
        return False
    logged_in = request.user.is_authenticated
    if _read_session(request):
        # It is Django's own, and the page didn't ask for it, so the page must not vary on it.
        request.session.accessed = False
        return False
    return logged_in
