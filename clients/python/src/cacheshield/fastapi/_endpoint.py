"""Runs a route's function and renders its result as FastAPI does, so that only that is stored."""

from collections.abc import Callable
from inspect import Parameter, unwrap
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.datastructures import DefaultPlaceholder
from fastapi.dependencies.utils import get_dependant
from fastapi.routing import iter_route_contexts, serialize_response
from fastapi.utils import is_body_allowed_for_status_code
from starlette.routing import Match

from ..starlette._endpoint import Arguments, Endpoint
from ..starlette._page import Headers


class FastAPIEndpoint(Endpoint):
    http_error = HTTPException

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        needs = get_dependant(path="", call=function)
        beyond = [each.name for each in needs.dependencies]
        beyond += [field.name for field in (*needs.header_params, *needs.cookie_params)]
        beyond += [needs.request_param_name, needs.http_connection_param_name]
        self.beyond_url = [name for name in beyond if name]
        self._tasks_name = needs.background_tasks_param_name
        # FastAPI fills only one parameter of each of these types.
        self._added: list[str] = []
        self.request_name = needs.request_param_name or self._add("cacheshield_request", Request)
        self._response_name = needs.response_param_name or self._add(
            "cacheshield_response", Response
        )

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
        route, preset = _route(arguments[self.request_name]), arguments[self._response_name]
        kind = route.response_class
        default = isinstance(kind, DefaultPlaceholder)
        as_json = default and route.response_field is not None
        content = await serialize_response(
            field=route.response_field,
            response_content=result,
            include=route.response_model_include,
            exclude=route.response_model_exclude,
            by_alias=route.response_model_by_alias,
            exclude_unset=route.response_model_exclude_unset,
            exclude_defaults=route.response_model_exclude_defaults,
            exclude_none=route.response_model_exclude_none,
            is_coroutine=self.is_async,
            dump_json=as_json,
        )
        code = preset.status_code or route.status_code
        status = {"status_code": code} if code else {}
        if as_json:
            response = Response(content, media_type="application/json", **status)
        else:
            response = (kind.value if default else kind)(content, **status)
        response.raw_headers.extend(preset.raw_headers)
        if not is_body_allowed_for_status_code(response.status_code):
            response.body = b""
            if "content-length" in response.headers:
                response.headers["content-length"] = "0"
        return result, response

    def preset(self, arguments: Arguments) -> Headers:
        return list(arguments[self._response_name].raw_headers)

    def passes(self, request: Request, arguments: Arguments) -> bool:
        return bool(arguments[self._response_name].status_code or request.scope["route"].body_field)

    def tasks(self, arguments: Arguments) -> int:
        return len(arguments[self._tasks_name].tasks) if self._tasks_name else 0


def _route(request: Request) -> Any:
    """The route with what it inherits from the routers that include it, such as its class."""
    scope = request.scope
    for each in iter_route_contexts(request.app.routes):
        if each.original_route is scope["route"] and each.matches(scope)[0] is not Match.NONE:
            return each
    return scope["route"]  # Its router is mounted, and so inherits nothing.
