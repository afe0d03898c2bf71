"""Has FastAPI make the response for a result, through a route that only returns that result."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.routing import BaseRoute, Host, Match, Mount

_OUTCOME = "cacheshield.outcome"
_OPTIONS = (
    "response_class",
    "response_model",
    "response_model_by_alias",
    "response_model_exclude",
    "response_model_exclude_defaults",
    "response_model_exclude_none",
    "response_model_exclude_unset",
    "response_model_include",
    "status_code",
)


class Renderer:
    def __init__(self, is_async: bool) -> None:
        # FastAPI validates a plain function's result in a thread, where it may make queries.
        self._endpoint = _areturn if is_async else _return
        self._handlers: list[tuple[dict[str, Any], Callable[[Request], Awaitable[Response]]]] = []

    async def render(self, request: Request, result: Any, preset: Response) -> Response:
        route = _route(request)
        options = {name: getattr(route, name) for name in _OPTIONS}
        handler = next((each for made_for, each in self._handlers if made_for == options), None)
        if handler is None:
            handler = APIRoute(route.path, self._endpoint, **options).get_route_handler()
            self._handlers.append((options, handler))
        request.scope[_OUTCOME] = result, preset
        return await handler(request)


def _return(request: Request, response: Response) -> Any:
    result, preset = request.scope.pop(_OUTCOME)
    response.status_code = preset.status_code
    response.raw_headers.extend(preset.raw_headers)
    return result


async def _areturn(request: Request, response: Response) -> Any:
    return _return(request, response)


def _route(request: Request) -> Any:
    """The route with what it inherits from the routers that include it, such as its class."""
    scope = request.scope
    for each in _contexts(request.app.routes):
        if each.route is scope["route"] and each.matches(scope)[0] is not Match.NONE:
            return each
    return scope["route"]  # Middleware around its mounted router hides that router's routes.


def _contexts(routes: Sequence[BaseRoute]) -> Iterator[Any]:
    for each in iter_route_contexts(routes):
        yield each
        if isinstance(each.route, Mount | Host):
            yield from _contexts(each.route.routes)
