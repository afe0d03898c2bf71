"""Cacheshield behind Django's own cache calls."""

from ._backend import FakeShieldCache, ShieldCache
from ._models import invalidate_on_change
from ._pages import tag_page
from ._views import CacheMiddleware, cache_page

__all__ = [
    "CacheMiddleware",
    "FakeShieldCache",
    "ShieldCache",
    "cache_page",
    "invalidate_on_change",
    "tag_page",
]
