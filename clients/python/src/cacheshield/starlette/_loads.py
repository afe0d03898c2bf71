"""Loads that belong to a request: how they end, and whose their errors are."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request

from .. import LimitFullError, OriginFailedError, ShieldTimeoutError

T = TypeVar("T")

OVERLOADS = (LimitFullError, OriginFailedError, ShieldTimeoutError)


async def to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """A thread can't be cancelled, and the request must not close a session that one is using."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)
        raise


def is_callers(error: Exception, request: Request) -> bool:
    """Whether the application answers it, so that it says nothing of the origin's health."""
    if isinstance(error, HTTPException):
        return error.status_code < 500
    handlers = getattr(request.scope.get("app"), "exception_handlers", ())
    return any(kind in handlers for kind in type(error).__mro__ if kind is not Exception)


def refuse_background(options: Mapping[str, Any]) -> None:
    if options.get("background", False) is not False:
        raise ValueError(
            "background can't be used here, since a request's dependencies end with it. With"
            " stale alone, one request reloads and the others get the old value"
        )
