"""Runs a route's function and renders its result as FastAPI does, so that only that is stored."""

from collections.abc import Callable
from inspect import Parameter, unwrap
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import iter_route_contexts

from ..starlette._endpoint import Arguments, Endpoint
from ..starlette._page import Headers
from ._parameters import Parameters
from ._rendering import Renderer


class FastAPIEndpoint(Endpoint):
    http_error = HTTPException

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        needs = Parameters(function)
        self.beyond_url = needs.beyond_url
        self._tasks_name = needs.tasks
        self._added: list[str] = []
        self.request_name = needs.request or self._add("cacheshield_request", Request)
        self._response_name = needs.response or self._add("cacheshield_response", Response)
        self._renderer = Renderer(self.is_async)

    def _add(self, name: str, kind: type) -> str:
        added = Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind)
        parameters = sorted([*self.signature.parameters.values(), added], key=lambda p: p.kind)
        self.signature = self.signature.replace(parameters=parameters)
        self._added.append(name)
        return name

    @staticmethod
    def routed(app: Any) -> list[Callable[..., Any]]:
        routes = iter_route_contexts(app.routes if app else [])
        return [each.endpoint for each in routes if each.endpoint]

    def answers(self, arguments: Arguments) -> bool:
        if self.request_name not in arguments or self._response_name not in arguments:
            return False
        routed = arguments[self.request_name].scope.get("endpoint")
        return unwrap(routed) is self.function

    async def call(self, arguments: Arguments) -> Any:
        return await super().call({k: v for k, v in arguments.items() if k not in self._added})

    async def _respond(self, arguments: Arguments) -> tuple[Any, Response]:
        result = await self.call(arguments)
        if isinstance(result, Response):
            return result, result
        request, preset = arguments[self.request_name], arguments[self._response_name]
        return result, await self._renderer.render(request, result, preset)

    def preset(self, arguments: Arguments) -> Headers:
        return list(arguments[self._response_name].raw_headers)

    def passes(self, request: Request, arguments: Arguments) -> bool:
        return bool(arguments[self._response_name].status_code or request.scope["route"].body_field)

    def tasks(self, arguments: Arguments) -> int:
        return len(arguments[self._tasks_name].tasks) if self._tasks_name else 0
