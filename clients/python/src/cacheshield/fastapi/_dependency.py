"""The cache as one request sees it."""

import inspect
from collections.abc import Callable
from typing import Any, Unpack

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException as AnyHTTPException

from .. import AsyncShield, Options
from ..starlette._loads import OVERLOADS, is_callers, refuse_background, to_its_end


class _Withdrawn(BaseException):
    """Ends a load as a cancellation does: the key doesn't back off, and the next waiter loads."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class RequestCache:
    """Its loads end before the request does, so they may use the request's session."""

    def __init__(self, shield: AsyncShield, request: Request) -> None:
        self.shield = shield
        self._request = request

    async def get_or_load(
        self, key: str, loader: Callable[[], Any], **options: Unpack[Options]
    ) -> Any:
        """See `Shield.get_or_load`. A plain function runs in a thread, and a 404 gives None."""
        refuse_background(options)
        options["background"] = False

        async def load() -> Any:
            try:
                if inspect.iscoroutinefunction(loader):
                    return await loader()
                value = await to_its_end(run_in_threadpool(loader))
                return await value if inspect.isawaitable(value) else value
            except Exception as error:
                if isinstance(error, AnyHTTPException) and error.status_code == 404:
                    return None
                if is_callers(error, self._request):
                    raise _Withdrawn(error) from None
                raise

        try:
            return await self.shield.get_or_load(key, load, **options)
        except OVERLOADS as error:
            raise HTTPException(503, headers={"Retry-After": "1"}) from error
        except _Withdrawn as withdrawn:
            callers = withdrawn.error
        raise callers

    async def get_or_404(
        self, key: str, loader: Callable[[], Any], **options: Unpack[Options]
    ) -> Any:
        """The same, but raises `HTTPException(404)` in place of None."""
        if (value := await self.get_or_load(key, loader, **options)) is None:
            raise HTTPException(404)
        return value
