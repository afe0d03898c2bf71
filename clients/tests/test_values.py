"""Codecs and the in-process tier."""

import asyncio
import json
import math
import pickle
import random
import struct
import subprocess
import sys
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntEnum
from typing import Any
from uuid import UUID

import pytest
from apps import App, Start
from pydantic import BaseModel, Field, SecretStr
from redis import Redis
from redis.asyncio import Redis as AsyncRedis
from servers import HOST, PATIENCE, ROOT, Standalone, eventually

from cacheshield import BYTES, JSON, PICKLE, AsyncShield, Codec, Shield, compressed, typed

pytestmark = pytest.mark.only("standalone")


class SafeHtml(str):
    pass


class Size(IntEnum):
    LARGE = 3


class Order(BaseModel):
    id: UUID
    placed: datetime
    total: Decimal = Field(serialization_alias="sum")
    lines: dict[int, tuple[str, float]] = {}


class Account(BaseModel):
    password: SecretStr


class Rush(Order):
    by: date


@dataclass
class Point:
    x: float


ORDER = Order(id=UUID(int=7), placed=datetime(2024, 2, 29, tzinfo=UTC), total=Decimal("1.10"))
TEXTS = [
    "",
    "null",
    "10",
    "2",
    "__proto__",
    "é€😀\u2028\x7f",
    '\0\b\n\x1f"\\/',
    "\ud83d",
    "\\\udc00",
]


def random_value(draw: random.Random, *, portable: bool, depth: int = 3) -> Any:
    """Unless it is `portable`, it has types that JSON converts, and integers too large for Node."""
    kind = draw.randrange(7 if depth else 4)
    if kind == 0:
        return draw.choice([None, True, False, 0, -(2**53) + 1, 10.0, 1e21, 5e-324, *TEXTS])
    if kind == 1:
        (number,) = struct.unpack("d", draw.randbytes(8))
        return number if math.isfinite(number) and abs(number) < 2**53 else draw.random()
    if kind == 2:
        return "".join(chr(draw.randrange(draw.choice([128, 0xD800]))) for _ in range(5))
    if kind == 3:
        return draw.randrange(99) if portable else draw.choice([SafeHtml("<b>"), Size.LARGE, 2**70])
    members = [
        random_value(draw, portable=portable, depth=depth - 1) for _ in range(draw.randrange(5))
    ]
    if kind == 4:
        return members if portable else draw.choice([list, tuple])(members)
    pairs = zip(draw.sample(TEXTS, len(members)), members, strict=True)
    return (dict if portable or kind == 5 else OrderedDict)(pairs)


def exactly(value: Any) -> Any:
    """A form that compares unequal if a type or an order differs."""
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(each) for each in value]
    return type(value), repr(value) if isinstance(value, float) else value


def no_load() -> None:
    raise AssertionError("the key should have been a hit")


def node(redis: Standalone, job: str, given: Any) -> Any:
    command = ["node", ROOT / "clients/node/test/codec-peer.mjs", job, str(redis.port)]
    return json.loads(
        subprocess.check_output(command, input=json.dumps(given).encode(), timeout=PATIENCE)
    )


@pytest.fixture
def shield(redis: Standalone) -> Iterator[Shield]:
    with Redis(HOST, redis.port) as client, Shield(client, ttl=60, redis_timeout=20) as shield:
        yield shield


@pytest.mark.parametrize(
    ("codec", "value", "back"),
    [
        (JSON, 10.0, 10.0),
        (JSON, (1, (2,)), [1, [2]]),
        (JSON, {"10": 0, "2": 0}, {"10": 0, "2": 0}),
        (JSON, SafeHtml("<b>"), "<b>"),
        (JSON, [Size.LARGE, 2**70, -0.0], [3, 2**70, -0.0]),
        (BYTES, bytearray(b"\0\xff"), b"\0\xff"),
        (BYTES, b"", b""),
        (PICKLE, {1: (ORDER, {2})}, {1: (ORDER, {2})}),
        (typed(Order), ORDER, ORDER),
        (typed(list[Point]), [Point(1.0)], [Point(1.0)]),
        (typed(dict[int, tuple[date]]), {1: (date.max,)}, {1: (date.max,)}),
        (compressed(), (10.0,), [10.0]),
        (compressed(typed(Order)), ORDER, ORDER),
    ],
)
def test_a_miss_and_a_hit_give_the_same(
    shield: Shield, codec: Codec, value: Any, back: Any
) -> None:
    assert exactly(shield.get_or_load("k", lambda: value, codec=codec)) == exactly(back)
    assert exactly(shield.get_or_load("k", no_load, codec=codec)) == exactly(back)


@pytest.mark.parametrize("codec", [JSON, PICKLE, compressed()], ids=["json", "pickle", "zlib"])
def test_no_random_value_has_a_miss_and_a_hit_that_differ(
    shield: Shield, redis: Standalone, codec: Codec
) -> None:
    draw = random.Random(1)
    values = {f"k{at}": random_value(draw, portable=False) for at in range(500)}

    async def on_asyncio() -> dict[str, Any]:
        async def load(keys: list[str]) -> dict[str, Any]:
            return {key: values[key] for key in keys}

        async with (
            AsyncRedis(host=HOST, port=redis.port) as client,
            AsyncShield(client, ttl=60, redis_timeout=20, codec=codec) as other,
        ):
            return await other.get_many(values, load)

    misses = {key: shield.get_or_load(key, lambda k=key: values[k], codec=codec) for key in values}
    for key, miss in misses.items():
        assert exactly(shield.get_or_load(key, no_load, codec=codec)) == exactly(miss)
        assert json.dumps(miss) == json.dumps(values[key])
    redis.reset()
    for _ in ("miss", "hit"):
        batch = asyncio.run(on_asyncio())
        assert [exactly(batch[key]) for key in values] == [exactly(misses[key]) for key in values]


def test_no_random_value_has_a_miss_and_a_hit_that_differ_in_node(redis: Standalone) -> None:
    assert node(redis, "compare", 300) == {"loads": 1200, "different": []}


def test_node_stores_nothing_for_a_response_or_a_regexp(redis: Standalone) -> None:
    response, regexp = node(redis, "refuse", ["response", "regexp"])
    assert "Response" in response and "RegExp" in regexp
    assert [redis("CACHE.GET", key)[0] for key in ("response", "regexp")] == ["miss", "miss"]


@pytest.mark.parametrize("name", ["json", "compressed"])
def test_each_language_reads_what_the_other_stored(
    shield: Shield, redis: Standalone, name: str
) -> None:
    draw, codec = random.Random(2), JSON if name == "json" else compressed()
    values = [random_value(draw, portable=True) for _ in range(1000)]
    shield.get_or_load("python", lambda: values, codec=codec)
    assert node(redis, "exchange", {"codec": name, "values": values}) == values
    assert shield.get_or_load("node", no_load, codec=codec) == values


def test_json_is_stored_as_plain_compact_text(app: App, redis: Standalone) -> None:
    value = {"b": [0, None, False], "a": "é😀\ud83d"}
    assert [app.get("k", returns=value).value for _ in range(2)] == [value, value]
    assert redis("CACHE.GET", "k")[:2] == ["hit", '{"b":[0,null,false],"a":"é😀\\ud83d"}']


@pytest.mark.parametrize(
    ("codec", "value", "cause"),
    [
        (JSON, {1: "a"}, "1 would come back changed"),
        (JSON, [{"a": ({None: 0},)}], "None would come back changed"),
        (JSON, {"a": OrderedDict({True: 0})}, "True would come back changed"),
        (JSON, {(1, 2): 0}, "tuple"),
        (JSON, {"a": math.nan}, "Out of range float"),
        (JSON, [{1}], "type set"),
        (JSON, b"", "type bytes"),
        (JSON, Decimal(1), "type Decimal"),
        (JSON, ORDER, "type Order"),
        (compressed(), date.max, "type date"),
        (BYTES, "text", "type str"),
        (BYTES, 3, "type int"),
        (PICKLE, (n for n in ()), "generator"),
        (typed(Order), Point(1), "Order"),
        (typed(Order), Rush(by=date.max, **dict(ORDER)), "equal value"),
        (typed(Account), Account(password="hunter2"), "equal value"),
        (typed(dict[str, Any]), {"at": date.max}, "equal value"),
    ],
)
def test_what_would_come_back_as_something_else_is_refused(
    shield: Shield, redis: Standalone, codec: Codec, value: Any, cause: str
) -> None:
    with pytest.raises((TypeError, ValueError), match=cause):
        shield.get_or_load("k", lambda: value, codec=codec)
    assert redis("CACHE.GET", "k")[0] == "miss"


def test_json_refuses_a_value_that_contains_itself() -> None:
    value: list[Any] = []
    value.append(value)
    with pytest.raises(ValueError, match="Circular"):
        JSON.encode(value)


def test_a_value_in_another_format_is_reloaded(shield: Shield) -> None:
    codecs = [JSON, PICKLE, compressed(), compressed(PICKLE), typed(list[int]), PICKLE, JSON]
    for at, codec in enumerate(codecs):
        assert shield.get_or_load("k", lambda n=at: [n], codec=codec) == [at]
        assert shield.get_or_load("k", no_load, codec=codec) == [at]


@pytest.mark.parametrize(
    ("codec", "data"),
    [
        (JSON, b""),
        (JSON, b"NaN"),
        (JSON, b'"\xe9"'),
        (JSON, b"{} {}"),
        (PICKLE, b"N."),
        (PICKLE, PICKLE.encode("cut short")[:-3]),
        (compressed(), compressed().encode("cut short")[:-3]),
        (typed(Order), b'{"id":7}'),
    ],
)
def test_unreadable_bytes_raise(codec: Codec, data: bytes) -> None:
    with pytest.raises((ValueError, pickle.UnpicklingError, zlib.error)):
        codec.decode(data)


def test_compressed_shrinks_a_value_and_takes_only_a_codec() -> None:
    assert len(compressed().encode(["row"] * 1000)) < 100
    with pytest.raises(TypeError, match="takes a codec"):
        compressed(9)


def test_pydantic_is_needed_only_for_typed() -> None:
    program = "import sys; sys.modules['pydantic'] = None; import cacheshield as c; c.typed(int)"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "clients/python/src", capture_output=True
    )
    assert result.stderr.endswith(b"pip install 'cacheshield[typed]'\n")


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_a_number_that_json_lacks_fails_the_load(
    app: App, redis: Standalone, number: float
) -> None:
    assert app.get("k", returns=[number], backoff="5m").error == "BadInput"
    assert redis("CACHE.GETLOCK", "k")[0] == "failed"


def test_a_codec_replaces_json(start: Start, redis: Standalone) -> None:
    app = start(codec="shouting")
    for key, text in (("k", "hello"), ("empty", "")):
        assert [app.get(key, returns=text).value for _ in range(2)] == [text, text]
        assert redis("CACHE.GET", key)[:2] == ["hit", text.upper()]


def test_the_local_tier_is_off_by_default(app: App, redis: Standalone) -> None:
    for value in (1, 2):
        redis("SET", "k", value)
        assert app.get("k").value == value


def test_a_local_copy_ends_with_the_values_freshness(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    assert app.get("warm", returns=0).value == 0
    redis("CACHE.SETJ", "k", 1, "300ms", "DELTA", "1ms")
    assert app.get("k", returns=1, ttl="1ms").value == 1
    eventually("it expires", lambda: redis("CACHE.GET", "k")[0] == "miss")
    assert app.get("k", returns=2).value == 2


def test_a_stale_value_is_not_kept_locally(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    redis("CACHE.SETJ", "k", 1, 60)
    redis("CACHE.INVALIDATE", "k", "STALE", 60)
    token = redis.hold("k")
    assert app.get("k").value == 1
    redis("CACHE.SETJ", "k", 2, 60, "TOKEN", token)
    assert app.get("k").value == 2
