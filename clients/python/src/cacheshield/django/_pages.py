"""Serving a page from the cache, or rendering it once for each variant.

A URL's key holds the first variant that was rendered, with the headers that it varies on. A request
that differs in those goes on to a key of its own. So a page is only ever served to a request that
matches the one that it was rendered for.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple
from urllib.parse import quote

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.cache import get_max_age, patch_response_headers
from django.utils.timezone import get_current_timezone_name
from django.utils.translation import get_language

from . import _privacy as privacy
from ._backend import Private, shield_cache
from ._inheritance import gathered, inherit
from ._options import tag_list
from ._outer import NOBODY, Outer
from ._stack import declared_headers

_TAGS = "cacheshield.tags"
_MOST_KEYS = 3
"""The keys that a request tries, if each one's page varies on more headers than the last."""


class Page(NamedTuple):
    """It is stored as a plain tuple. Each hit builds a response, which middleware may change."""

    varies_on: list[str]
    variant: str
    timeout: int
    made: float
    logged_in: bool
    headers: dict[str, str]
    content: bytes


class Rule(NamedTuple):
    """How a decorator or the middleware caches its pages."""

    alias: str
    name: str
    timeout: int | None
    """None leaves it to the response's max-age."""
    options: Mapping[str, Any]


def tag_page(request: HttpRequest, tags: Iterable[str]) -> None:
    """Adds tags to the page that is being rendered for this request."""
    request.META.setdefault(_TAGS, []).extend(tag_list(tags))


def serve(
    rule: Rule, request: HttpRequest, view: Callable[[], HttpResponseBase], outer: Outer
) -> HttpResponseBase:
    if NOBODY in outer.names:
        return view()
    cache, locale = shield_cache(rule.alias), _locale(request)
    nesting = f"cacheshield.depth.{rule.name}"  # A view that is decorated twice needs two keys.
    depth = request.META.get(nesting, 0)
    names = [*declared_headers(), *sorted(outer.names)]
    declared = [(name, request.headers.get(name)) for name in names]
    url = _digest(request.method, request.build_absolute_uri(), locale, declared, depth)
    # The path is there for a person who reads CACHE.LOADS.
    key = base = f"cacheshield.page.{rule.name}.{quote(request.path)[:64]}.{url}"
    rendered: list[HttpResponseBase] = []

    def render() -> tuple[Any, ...]:
        request.META[nesting] = depth + 1
        try:
            response = _rendered(request, view())
        except Exception as error:
            if privacy.has_credentials(request):
                # One user's broken page must not fail the others'.
                raise Private(error=error) from None
            raise
        finally:
            request.META[nesting] = depth
        rendered.append(response)
        page = _page_of(rule, request, response)
        if page is None or _locale(request) != locale:
            raise Private
        return tuple(page)

    options = {**rule.options, "background": False}  # An ended request can't be rendered.
    varies_on: set[str] = set()
    for _ in range(_MOST_KEYS):
        stored = cache.load(cache.make_key(key), render, _timeout_of, options)
        if rendered:
            return rendered[0]
        page = Page(*stored)
        if page.variant == _variant(request, page.varies_on):
            # A login can end on the server while its cookie stays the same.
            if page.logged_in and not privacy.is_logged_in(getattr(request, "user", None)):
                break
            return _response_of(page, outer)
        varies_on.update(page.varies_on)
        key = f"{base}.{_variant(request, sorted(varies_on))}"
    return view()


def _timeout_of(stored: Any) -> float:
    page = Page(*stored)
    return page.made + page.timeout - time.time()


def _rendered(request: Any, response: Any) -> Any:
    if not callable(getattr(response, "render", None)):
        return response
    if hasattr(request, "accepted_renderer") and not hasattr(response, "accepted_renderer"):
        # REST framework gives a response its renderer only after the handler has returned.
        response = request.parser_context["view"].finalize_response(request, response)
    return response.render()


def _page_of(rule: Rule, request: HttpRequest, response: Any) -> Page | None:
    """Sets the response's caching headers. None if it can't be shared."""
    if not isinstance(response, HttpResponse) or response.status_code not in (200, 304):
        return None
    if privacy.is_private(request, response):
        return None
    timeout = get_max_age(response) if rule.timeout is None else rule.timeout
    if timeout is None:
        timeout = settings.CACHE_MIDDLEWARE_SECONDS
    inherit(request.META.get(_TAGS, ()))
    # No invalidation reaches a browser's copy, so it gets one only if the view says so.
    unsaid = gathered() and get_max_age(response) is None
    patch_response_headers(response, 0 if unsaid else timeout)
    privacy.vary_on_credentials(request, response)
    if timeout <= 0 or response.status_code != 200:
        return None
    names = privacy.listed(response, "Vary") - {""}
    if hasattr(request, "LANGUAGE_CODE"):
        names.discard("accept-language")  # The key has the language that it stands for.
    varies_on = sorted(map(_meta_name, names))
    # A page that came from an inner cache has used up some of its time.
    age = response.get("Age", "")
    made = time.time() - (int(age) if age.isdecimal() else 0)
    variant = _variant(request, varies_on)
    logged_in, headers = privacy.has_session_user(request), dict(response.items())
    return Page(varies_on, variant, timeout, made, logged_in, headers, response.content)


def _response_of(page: Page, outer: Outer) -> HttpResponse:
    response = outer.response(page.content, page.headers, page.logged_in)
    response["Age"] = max(0, int(time.time() - page.made))
    return response


def _locale(request: HttpRequest) -> tuple[object, ...]:
    return getattr(request, "LANGUAGE_CODE", None), get_language(), get_current_timezone_name()


def _meta_name(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


def _variant(request: HttpRequest, names: list[str]) -> str:
    return _digest([(name, request.META.get(name)) for name in names]) if names else ""


def _digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=20).hexdigest()
