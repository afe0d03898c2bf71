"""How a framework calls a route's function, and makes a response of its result."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ._loads import to_its_end
from ._page import Headers

Arguments = dict[str, Any]


class Endpoint:
    """Starlette's way. FastAPI's is a subclass."""

    http_error: ClassVar[type[HTTPException]] = HTTPException

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = inspect.signature(function)
        """What the framework is shown."""
        self.request_name = next(reversed(self.signature.parameters), "request")
        self.beyond_url = [self.request_name]
        """The arguments that can differ between two requests for one URL."""

    @staticmethod
    def routed(app: Any) -> list[Callable[..., Any]]:
        """The functions that the application's decorators have made routes of."""
        return []

    def answers(self, arguments: Arguments) -> bool:
        """Whether this call makes a request's response. The application may call it for a value."""
        return self.request_name in arguments

    async def call(self, arguments: Arguments) -> Any:
        if self.is_async:
            return await self.function(**arguments)
        return await run_in_threadpool(self.function, **arguments)

    async def respond(self, arguments: Arguments) -> tuple[Any, Response]:
        """The function's result, and the response."""
        work = self._respond(arguments)
        return await (work if self.is_async else to_its_end(work))

    async def _respond(self, arguments: Arguments) -> tuple[Any, Response]:
        response = await self.call(arguments)
        return response, response

    def preset(self, arguments: Arguments) -> Headers:
        """The headers that dependencies have set for this request."""
        return ()

    def passes(self, request: Request, arguments: Arguments) -> bool:
        """Whether the framework knows of a reason to leave the cache out."""
        return False

    def tasks(self, arguments: Arguments) -> int:
        """How many background tasks the request has so far."""
        return 0
