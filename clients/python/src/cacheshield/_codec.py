"""Values to bytes and back.

`JSON` writes what JavaScript's `JSON.stringify` writes, so that Python and Node store the same
bytes. `json.dumps` has no options for that spelling of numbers or that order of keys.
"""

import json
import math
import re
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, Protocol


class Codec(Protocol):
    """Turns a loader's value into bytes and back. It never sees `None`."""

    def encode(self, value: Any, /) -> bytes: ...

    def decode(self, data: bytes, /) -> Any: ...


class _Json:
    def encode(self, value: Any, /) -> bytes:
        # Only a lone surrogate fails to encode, and its Python escape is also its JSON escape.
        return _text(value).encode("utf-8", "backslashreplace")

    def decode(self, data: bytes, /) -> Any:
        return _parse(data.decode())


class _Bytes:
    def encode(self, value: Any, /) -> bytes:
        return bytes(memoryview(value))

    def decode(self, data: bytes, /) -> Any:
        return data


JSON: Codec = _Json()
BYTES: Codec = _Bytes()

_parse = json.JSONDecoder().decode
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_NOT_AN_INDEX = 2**32 - 1


def _text(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        return _number(float(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, dict):
        members = (f"{_text(key)}:{_text(value[key])}" for key in sorted(value, key=_rank))
        return f"{{{','.join(members)}}}"
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}; pass a codec")


def _rank(key: object) -> int:
    """JavaScript lists the keys that are array indexes first, then the rest as inserted."""
    if not isinstance(key, str):
        raise TypeError(f"JSON keys are strings, so {key!r} would come back changed")
    return min(int(key), _NOT_AN_INDEX) if _INDEX.fullmatch(key) else _NOT_AN_INDEX


def _number(value: float) -> str:
    if not math.isfinite(value):
        raise ValueError(f"JSON cannot hold {value}; pass a codec")
    if value == 0:
        return "0"
    digits = format(Decimal(repr(value)), "f" if 1e-6 <= abs(value) < 1e21 else "e")
    return digits.removesuffix(".0")
