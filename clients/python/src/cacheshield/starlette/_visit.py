"""One request to a cached route: its own response, or a stored one."""

import json
from copy import deepcopy
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ._endpoint import Arguments, Endpoint
from ._identity import variant
from ._loads import is_callers
from ._page import Headers, Page, is_private, varies_on


class Visit:
    key = ""
    own: Response | Exception | None = None
    """Set if the route ran for this request."""

    def __init__(self, endpoint: Endpoint, arguments: Arguments) -> None:
        self._endpoint = endpoint
        self._arguments = arguments
        self.request: Request = arguments[endpoint.request_name]
        self.preset = endpoint.preset(arguments)

    async def load(self) -> Page:
        """A private response leaves no trace in the page, which callers share in an outage."""
        before = self._effects()
        try:
            result, response = await self._endpoint.respond(self._arguments)
        except Exception as error:
            if not is_callers(error, self.request):
                raise
            self.own, page = error, self._of_error(error)
        else:
            self.own, page = response, self._of_response(result, response)
        # What the route set on FastAPI's `response` counts even where FastAPI doesn't send it.
        said = [*page.headers, *self._endpoint.preset(self._arguments)]
        if is_private(said) or self._effects() != before:
            return Page()
        page.vary = sorted(varies_on(said) | ({"cookie"} if self._saw_session() else set()))
        page.variant = variant(self.request, page.vary)
        return page

    def _saw_session(self) -> bool:
        """Whether the route may have read it, which becomes `Vary: Cookie` further out."""
        session, endpoint = self.request.scope.get("session"), self._endpoint
        given_request = endpoint.request_name in endpoint.beyond_url
        return given_request and getattr(session, "accessed", session is not None)

    def _effects(self) -> object:
        """What a hit would skip. A change to the session becomes a cookie further out."""
        session = self.request.scope.get("session")
        contents = deepcopy(dict(session)) if isinstance(session, dict) else None
        return contents, self._endpoint.tasks(self._arguments)

    def _of_response(self, result: Any, response: Response) -> Page:
        body = getattr(response, "body", None)  # Streams and files have none.
        if body is None or response.status_code not in (200, 404) or response.background:
            return Page()
        page = Page(response.status_code, bytes(body), list(response.raw_headers), result=result)
        if result is not response:
            removed = {pair[0] for pair in self.preset if pair not in page.headers}
            page.headers = [pair for pair in page.headers if pair not in self.preset]
            added = dict(page.headers).keys() - dict(self.preset).keys()
            page.replaced = sorted(name.decode() for name in removed | added)
        return page

    def _of_error(self, error: Exception) -> Page:
        # A subclass may have a handler of its own, which a hit could not reach.
        if not isinstance(error, HTTPException) or type(error) is not self._endpoint.http_error:
            return Page()
        if error.status_code != 404:
            return Page()
        try:
            detail = json.dumps(error.detail).encode()
        except TypeError:
            return Page()
        headers = (error.headers or {}).items()
        raw = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in headers]
        return Page(404, detail, raw, raised=True)

    def replay(self, page: Page) -> Response:
        if page.raised:
            named = {name.decode("latin-1"): text.decode("latin-1") for name, text in page.headers}
            raise self._endpoint.http_error(404, json.loads(page.body), named or None)
        response = Response(page.body, page.status)
        kept: Headers = ()
        if page.replaced is not None:
            kept = [pair for pair in self.preset if pair[0].decode() not in page.replaced]
        response.raw_headers = [*page.headers, *kept]
        return response
