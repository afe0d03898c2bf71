"""Django's values, as a shield stores them."""

import json
import pickle
from typing import Any, NamedTuple

from django.core.cache.backends.redis import RedisSerializer

NONE: Any = object()
"""Stands for None, which is a value to Django and absence to a shield."""
UNSHARED: Any = object()
"""What a loader gives the shield in place of a result that is for its own caller alone."""
_HEIR = b"\0cacheshield.tags"


class Heir(NamedTuple):
    """A value with the tags that it inherited, prefixed. A hit hands them on to an outer load."""

    value: object
    tags: list[str]


def inherited(value: object) -> list[str]:
    return value.tags if type(value) is Heir else []


def wrap(value: object) -> object:
    return NONE if value is None else value


def unwrap(value: object) -> object:
    if type(value) is Heir:
        value = value.value
    return None if value is NONE else value


class SerializerCodec:
    """The bytes that Django's Redis backend stores with the same serializer."""

    def __init__(self, serializer: Any) -> None:
        self._serializer = serializer
        self._pickles = type(serializer) is RedisSerializer

    def encode(self, value: Any, /) -> bytes:
        if value is UNSHARED:
            return b""
        if type(value) is Heir:
            return b"%b%b\n%b" % (_HEIR, json.dumps(value.tags).encode(), self.encode(value.value))
        data = self._serializer.dumps(unwrap(value))
        return bytes(data) if isinstance(data, bytes | memoryview) else str(data).encode()

    def decode(self, data: bytes, /) -> Any:
        if self._pickles and data.startswith(pickle.PROTO):
            # The serializer would first try it as a number, which takes as long as a local hit.
            return pickle.loads(data)
        if data.startswith(_HEIR):
            tags, _, rest = data.removeprefix(_HEIR).partition(b"\n")
            return Heir(self.decode(rest), json.loads(tags))
        return self._serializer.loads(data) if data else UNSHARED
