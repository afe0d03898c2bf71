"""The store that is a Redis or Valkey server with the module loaded."""

from .store import ServerStore

__all__ = ["ServerStore"]
