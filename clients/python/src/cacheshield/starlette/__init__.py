"""Cached routes for Starlette. `cacheshield.fastapi` builds on them."""

from ._cache import ShieldCache

__all__ = ["ShieldCache"]
