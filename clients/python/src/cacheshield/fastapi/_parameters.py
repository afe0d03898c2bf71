"""What FastAPI will give each of a route's parameters, by the declarations that it documents."""

from collections.abc import Callable
from inspect import Parameter, signature
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from fastapi import Request, Response, params
from starlette.background import BackgroundTasks
from starlette.requests import HTTPConnection


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.beyond_url: list[str] = []
        self._classes: dict[str, type] = {}
        for name, parameter in signature(function).parameters.items():
            try:
                kind, marks = _declared(parameter, function)
            except NameError:
                self.beyond_url.append(name)  # It may be anything, so the route must say.
                continue
            if any(isinstance(m, params.Depends | params.Header | params.Cookie) for m in marks):
                self.beyond_url.append(name)
            elif isinstance(kind, type):
                self._classes[name] = kind
        self.beyond_url += self._of(HTTPConnection)
        # FastAPI fills only the last parameter of each of these types.
        self.request, self.response, self.tasks = (
            next(reversed(self._of(kind)), None) for kind in (Request, Response, BackgroundTasks)
        )

    def _of(self, base: type) -> list[str]:
        return [name for name, kind in self._classes.items() if issubclass(kind, base)]


def _declared(parameter: Parameter, function: Callable[..., Any]) -> tuple[object, list[object]]:
    """The parameter's type, and its default with whatever `Annotated` adds."""
    # One at a time, since another parameter's type may be imported only for type checkers.
    alone = SimpleNamespace(__annotations__={"kind": parameter.annotation})
    kind = get_type_hints(alone, getattr(function, "__globals__", {}), include_extras=True)["kind"]
    marks = [parameter.default]
    while True:
        if get_origin(kind) is Annotated:
            kind, *more = get_args(kind)
            marks += more
        elif hasattr(kind, "__value__"):  # An alias from a `type` statement.
            kind = kind.__value__
        else:
            return kind, marks
