"""A cached route: its options, checked at start-up, and the path of a request through it."""

import inspect
import re
from collections.abc import Callable, Container
from string import Formatter
from typing import Any

from starlette.responses import Response

from .. import AsyncShield
from .._durations import MILLISECOND, lifetime, seconds
from .._tags import Layers, tags_option
from ._endpoint import Arguments, Endpoint
from ._identity import Identity, has_body, variant
from ._loads import OVERLOADS, refuse_background
from ._page import Page, PageCodec, is_private, varies_on
from ._visit import Visit

_VISIT = "cacheshield_visit"
_CODEC = PageCodec()
_NOT_FOUND_TTL = 10.0


class CachedRoute:
    def __init__(
        self,
        shield: AsyncShield,
        endpoint: Endpoint,
        identity: Identity,
        per: str | None,
        ignore: list[str],
        vary: list[str],
        options: dict[str, Any],
    ) -> None:
        _account_for_arguments(endpoint, per or "", ignore)
        self._endpoint = endpoint
        self._identity = identity
        self._vary = vary
        self._name = f"route:{endpoint.function.__module__}.{endpoint.function.__qualname__}:"

        async def load(**arguments: Any) -> Page:
            visit: Visit = arguments[_VISIT]
            return await visit.load()

        # With the route's parameters, the shield checks and fills in the templates.
        vars(load)["__signature__"] = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
                for name in (*endpoint.signature.parameters, _VISIT)
            ]
        )
        of_pages = _for_pages(options, endpoint.signature.parameters)
        self._read = shield.cached(lambda **arguments: arguments[_VISIT].key, **of_pages)(load)
        self._per = shield.cached(per, **of_pages)(load).key if per else None

    async def serve(self, arguments: Arguments) -> Response:
        response = await self._response(arguments)
        for name in self._vary:
            if name.lower() not in varies_on(response.raw_headers):
                response.raw_headers.append((b"vary", name.encode()))
        return response

    async def _response(self, arguments: Arguments) -> Response:
        endpoint = self._endpoint
        visit = Visit(endpoint, arguments)
        request = visit.request
        if (
            request.method in ("GET", "HEAD")
            and not has_body(request)
            and not endpoint.passes(request, arguments)
            and not (visit.preset and is_private(visit.preset))
        ):
            try:
                page = await self._find(visit, arguments)
            except OVERLOADS as error:
                raise endpoint.http_error(503, headers={"Retry-After": "1"}) from error
            if isinstance(visit.own, Exception):
                raise visit.own
            if visit.own is not None:
                return visit.own
            if page is None:
                raise endpoint.http_error(404)
            if page.status:
                return visit.replay(page)
        return (await endpoint.respond(arguments))[1]

    async def _find(self, visit: Visit, arguments: Arguments) -> Page | None:
        """The first variant to be stored says what the others' keys must include."""
        request, given = visit.request, {**arguments, _VISIT: visit}
        per = self._per(**given) if self._per else None
        vary = sorted(varies_on(visit.preset)) if visit.preset else []
        while True:
            visit.key = self._name + self._identity.of(request, per, vary, variant(request, vary))
            page: Page | None = await self._read(**given)
            if page is None or visit.own is not None or page.variant == variant(request, page.vary):
                return page
            vary = sorted({*vary, *page.vary})


def _account_for_arguments(endpoint: Endpoint, per: str, ignore: list[str]) -> None:
    route = endpoint.function.__qualname__
    for name in ignore:
        if name not in endpoint.signature.parameters:
            raise ValueError(f"ignore names {name!r}, which is not a parameter of {route}")
    keyed = {re.split(r"[.\[]", field)[0] for _, field, _, _ in Formatter().parse(per) if field}
    for name in endpoint.beyond_url:
        if name not in keyed and name not in ignore:
            raise TypeError(
                f"the argument {name!r} of {route} does not come from the URL. If the response"
                f' depends on it, name it in per, as in per="{{{name}}}" or per="{{{name}.id}}".'
                f' If it does not, as with a database session, add ignore=["{name}"]'
            )


def _for_pages(options: dict[str, Any], parameters: Container[str]) -> dict[str, Any]:
    """The shield's options. The user's functions are asked about results, and never about 404s.

    `options["tags"]` holds the cache's tags and the route's.
    """
    refuse_background(options)
    for name, why in (("codec", "it stores the response"), ("missing", "raise HTTPException(404)")):
        if name in options:
            raise TypeError(f"a route takes no {name}: {why}")
    ttl, tags, wanted = options.get("ttl"), options["tags"], options.get("store_if")
    if ttl is None:
        raise TypeError("ttl is required, on the route or on the cache")
    if wanted is not None and not callable(wanted):
        raise TypeError(f"store_if must be a function, not {wanted!r}")
    longest = _NOT_FOUND_TTL if callable(ttl) else lifetime("ttl", ttl, MILLISECOND)
    null_ttl = options.get("null_ttl")
    brief = min(longest, _NOT_FOUND_TTL) if null_ttl is None else seconds("null_ttl", null_ttl)

    def ttl_of(page: Page) -> Any:
        if page.status != 200:
            return brief
        return ttl(page.result) if callable(ttl) else ttl

    def store_if(page: Page) -> object:
        if page.status == 200:
            return wanted is None or wanted(page.result)
        # Stored without the function's tags, a 404 would outlast their invalidation.
        return page.status == 404 and not any(map(callable, tags))

    fixed = {"codec": _CODEC, "missing": None, "background": False}
    parts = [_of_result(each, parameters) if callable(each) else tags_option(each) for each in tags]
    layers = Layers(tuple(filter(None, parts)), _result)
    return options | fixed | {"ttl": ttl_of, "store_if": store_if, "tags": layers}


def _result(page: Page | None) -> object:
    """To the shield's tags function, a 404 is an absence."""
    return page.result if page and page.status == 200 else None


def _of_result(tags: Callable[[Any], Any], parameters: Container[str]) -> Callable[..., Any]:
    if (first := next(iter(inspect.signature(tags).parameters), "")) in parameters:
        raise TypeError(
            f"a tags function is given the route's result, not the argument {first!r}: use a"
            f' template such as tags=["item:{{{first}}}"], or rename its parameter'
        )
    return lambda cacheshield_page: cacheshield_page and tags(cacheshield_page.result)
