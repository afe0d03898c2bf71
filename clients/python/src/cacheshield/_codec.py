"""Values to bytes and back."""

import json
import pickle
import zlib
from itertools import chain
from typing import Any, NoReturn, Protocol


class Codec(Protocol):
    """Turns a loader's value into bytes and back. It never sees `None`.

    `decode` raises on bytes that it can't read, and the value is then loaded again.
    """

    def encode(self, value: Any, /) -> bytes: ...

    def decode(self, data: bytes, /) -> Any: ...


_ADVICE = "convert it, or pass a codec such as typed(...) or PICKLE"
_SCALARS = frozenset((str, int, float, bool, type(None)))


def _refuse_type(value: object) -> NoReturn:
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}; {_ADVICE}")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _check_keys(value: object) -> None:
    """The encoder turns other keys into strings. Going level by level keeps most loops in C."""
    level = [value]
    while level:
        dicts = [each for each in level if isinstance(each, dict)]
        for key in set().union(*dicts):
            if not isinstance(key, str):
                raise TypeError(
                    f"JSON keys are strings, so {key!r} would come back changed; {_ADVICE}"
                )
        members = chain(
            chain.from_iterable([each.values() for each in dicts]),
            chain.from_iterable([each for each in level if isinstance(each, (list, tuple))]),
        )
        level = [each for each in members if type(each) not in _SCALARS]


_write = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_refuse_type
).encode
_reader = json.JSONDecoder(parse_constant=_refuse_constant)


def _to_json(value: object) -> bytes:
    try:
        text = _write(value)
    except ValueError as error:
        raise ValueError(f"JSON cannot hold this value ({error}); {_ADVICE}") from None
    # Only a lone surrogate fails to encode, and its Python escape is also its JSON escape.
    return text.encode("utf-8", "backslashreplace")


class _Json:
    def encode(self, value: Any, /) -> bytes:
        data = _to_json(value)
        _check_keys(value)
        return data

    def decode(self, data: bytes, /) -> Any:
        # `decode` does the same with two regular expressions, which a local hit would feel.
        text = data.decode().strip(" \t\n\r")
        value, end = _reader.raw_decode(text)
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
        return value


class _Bytes:
    def encode(self, value: Any, /) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(f"BYTES holds bytes, not a value of type {type(value).__name__}")
        return bytes(value)

    def decode(self, data: bytes, /) -> Any:
        return data


class _Pickle:
    def encode(self, value: Any, /) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, data: bytes, /) -> Any:
        # The first protocols have no header, so some plain text would run as a pickle.
        if not data.startswith(pickle.PROTO):
            raise ValueError("the stored value is not a pickle")
        return pickle.loads(data)


class _Typed:
    def __init__(self, kind: Any) -> None:
        try:
            from pydantic import TypeAdapter
        except ImportError as error:
            raise ImportError("typed() needs pydantic: pip install 'cacheshield[typed]'") from error
        self._kind = kind
        self._adapter: TypeAdapter[Any] = TypeAdapter(kind)

    def encode(self, value: Any, /) -> bytes:
        data = self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings="error")
        if self.decode(data) != value:
            raise ValueError(
                f"typed({self._kind!r}) would not give back an equal value: look for a secret,"
                " an excluded or private field, a subclass, NaN, or a field typed as Any"
            )
        return data

    def decode(self, data: bytes, /) -> Any:
        return self._adapter.validate_json(data, by_alias=False, by_name=True)


class _Compressed:
    def __init__(self, codec: Codec) -> None:
        if not all(callable(getattr(codec, name, None)) for name in ("encode", "decode")):
            raise TypeError(f"compressed() takes a codec, with encode and decode, not {codec!r}")
        self._codec = codec

    def encode(self, value: Any, /) -> bytes:
        return zlib.compress(self._codec.encode(value))

    def decode(self, data: bytes, /) -> Any:
        return self._codec.decode(zlib.decompress(data))


JSON: Codec = _Json()
"""The default, which Node reads too. Tuples come back as lists, and subclasses as their base."""

BYTES: Codec = _Bytes()
"""Stores bytes as they are."""

PICKLE: Codec = _Pickle()
"""Almost any Python value. Whoever can write to the server can run code in its readers."""


def round_trip(codec: Codec, value: object) -> tuple[bytes, Any]:
    """The value's bytes, and what a hit on them gives."""
    data = _to_json(value) if codec is JSON else codec.encode(value)
    if not isinstance(data, bytes):
        raise TypeError(f"the codec's encode must return bytes, not {type(data).__name__}")
    decoded = codec.decode(data)
    # A value that came back equal has only string keys, and comparing is far quicker than looking.
    if codec is JSON and decoded != value:
        _check_keys(value)
    return data, decoded


def typed(kind: Any) -> Codec:
    """JSON that comes back as `kind`: a model, a dataclass, `list[User]` or any pydantic type."""
    return _Typed(kind)


def compressed(codec: Codec = JSON) -> Codec:
    """`codec`'s bytes in zlib's format, which the Node package's `compressed` reads too."""
    return _Compressed(codec)
