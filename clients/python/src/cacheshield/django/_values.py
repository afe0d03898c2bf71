"""Django's values, as a shield stores them."""

import pickle
from typing import Any

from django.core.cache.backends.redis import RedisSerializer

NONE: Any = object()
"""Stands for None, which is a value to Django and absence to a shield."""
UNSHARED: Any = object()
"""What a loader gives the shield in place of a result that is for its own caller alone."""


def wrap(value: object) -> object:
    return NONE if value is None else value


def unwrap(value: object) -> object:
    return None if value is NONE else value


class SerializerCodec:
    """The bytes that Django's Redis backend stores with the same serializer."""

    def __init__(self, serializer: Any) -> None:
        self._serializer = serializer
        self._pickles = type(serializer) is RedisSerializer

    def encode(self, value: Any, /) -> bytes:
        if value is UNSHARED:
            return b""
        data = self._serializer.dumps(unwrap(value))
        return bytes(data) if isinstance(data, bytes | memoryview) else str(data).encode()

    def decode(self, data: bytes, /) -> Any:
        if self._pickles and data.startswith(pickle.PROTO):
            # The serializer would first try it as a number, which takes as long as a local hit.
            return pickle.loads(data)
        return self._serializer.loads(data) if data else UNSHARED
