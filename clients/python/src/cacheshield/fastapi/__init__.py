"""Cached routes for FastAPI, and a dependency that caches a part of one."""

from fastapi import Request

from .. import starlette
from ._dependency import RequestCache
from ._endpoint import FastAPIEndpoint

__all__ = ["RequestCache", "ShieldCache"]


class ShieldCache(starlette.ShieldCache):
    """`route` is the decorator, and `Depends(cache)` gives a `RequestCache`."""

    _endpoint = FastAPIEndpoint

    async def __call__(self, request: Request) -> RequestCache:
        return RequestCache(self.shield, request)
