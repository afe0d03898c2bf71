"""What the decorators above `cache_page` say about a page, which they do after it has returned.

Django calls a response's `render` once every decorator has had it. A hit looks at its own headers
then. If they name something that its key lacked, the process notes that for the URL's view, and
answers the request again. So no hit is sent unless its key had all that they name.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.template.response import SimpleTemplateResponse

from ._backend import blocking
from ._privacy import listed

NOBODY = "*"
"""Among the names, it says that the page is for nobody else."""

_names: dict[object, frozenset[str]] = {}


class Hit(SimpleTemplateResponse):
    rendering_attrs = [*SimpleTemplateResponse.rendering_attrs, "check", "later"]  # noqa: RUF012
    check: Callable[["Hit"], Any] | None = None
    later: list[Callable[[Any], Any]] | None = None
    """The callbacks that wait for `render`. Run sooner, they could not replace the response."""

    def add_post_render_callback(self, callback: Callable[[Any], Any]) -> None:
        if self.later is None:
            super().add_post_render_callback(callback)
        else:
            self.later.append(callback)

    def render(self) -> Any:
        waiting, self.later = self.later or [], None
        response = self
        # A callback may add a header, and the next may store the page.
        while (checked := self.check(self) if self.check else self) is self:
            if not waiting:
                return response
            if (replacement := waiting.pop(0)(response)) is not None:
                response = replacement
        return checked


class Outer:
    """The decorators between a request's URL and `cache_page`."""

    def __init__(self, request: HttpRequest, cached: object) -> None:
        match = getattr(request, "resolver_match", None)
        self._match: Any = match if match and match.func is not cached else None
        self._request = request
        self.names = _names.get(match.func, frozenset()) if match else frozenset[str]()
        """The request headers by which they are known to vary the page."""

    def response(self, content: bytes, headers: dict[str, str], logged_in: bool) -> HttpResponse:
        if self._match is None:
            return HttpResponse(content, headers=headers)
        hit = Hit("cacheshield/hit", {}, headers=headers)
        hit.content, hit.later = content, []
        hit.check = partial(self._check, self.names | listed(hit, "Vary") | {""}, logged_in)
        return hit

    def _check(self, keyed: frozenset[str], logged_in: bool, hit: Hit) -> Any:
        names = listed(hit, "Vary") - keyed
        # A page for the session's user is kept for that user alone already.
        if "private" in listed(hit, "Cache-Control") and not logged_in:
            names.add(NOBODY)
        if not names:
            return hit
        view, args, kwargs = self._match
        _names[view] = _names.get(view, frozenset()) | names
        # REST framework's request stands in for Django's, whose methods it hands out.
        request = self._request.get_host.__self__  # type: ignore[attr-defined]
        response = blocking(partial(view, request, *args, **kwargs))()
        return response.render() if callable(getattr(response, "render", None)) else response
