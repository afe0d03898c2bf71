"""Codecs and the in-process tier."""

import math
import random
import struct

import pytest
from apps import App, Start
from servers import Standalone, eventually

pytestmark = pytest.mark.only("standalone")

SPELLINGS = [
    ("", '""'),
    ("null", '"null"'),
    (False, "false"),
    ([0, None, {}], "[0,null,{}]"),
    ("é€😀\u2028\x7f", '"é€😀\u2028\x7f"'),
    ('\0\b\n\x1f"\\/', r'"\u0000\b\n\u001f\"\\/"'),
    ("\ud83d", r'"\ud83d"'),
    ([1.0, -0.0, 0.1, 1e16, 1e-6], "[1,0,0.1,10000000000000000,0.000001]"),
    ([1e20, 1e21, -1.5e300, 1e-7, 5e-324], "[100000000000000000000,1e+21,-1.5e+300,1e-7,5e-324]"),
    ({"b": 1, "a": 2}, '{"b":1,"a":2}'),
    ({"b": 0, "10": 0, "02": 0, "2": 0}, '{"2":0,"10":0,"b":0,"02":0}'),
    ({"4294967295": 0, "4294967294": 0}, '{"4294967294":0,"4294967295":0}'),
]


def test_json_has_one_spelling_in_every_language(app: App, redis: Standalone) -> None:
    for at, (value, text) in enumerate(SPELLINGS):
        assert app.get(f"k{at}", returns=value).value == value
        assert redis("CACHE.GET", f"k{at}")[:2] == ["hit", text]
        assert app.get(f"k{at}").value == value


def test_random_numbers_are_stored_alike_by_python_and_node(
    start_on: Start, redis: Standalone
) -> None:
    draw = random.Random(1)
    numbers = [n for n in struct.unpack("5000d", draw.randbytes(40_000)) if math.isfinite(n)]
    numbers += [
        round(draw.random(), draw.randrange(18)) * 10 ** draw.randrange(-9, 24) for _ in range(5000)
    ]
    for driver in ("threads", "ioredis"):
        assert start_on(driver).get(driver, returns=numbers).value
    python, node = (redis("CACHE.GET", key)[1].split(",") for key in ("threads", "ioredis"))
    assert python == node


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


def test_the_local_tier_serves_until_this_process_changes_the_key(
    start: Start, redis: Standalone
) -> None:
    app = start(local_size=10, local_ttl="1h")
    redis("SET", "k", 1)
    redis("CACHE.SETNULL", "absent")
    assert app.get_many(["k", "absent"]).value == {"k": 1, "absent": None}
    redis("SET", "k", 2)
    assert (app.get("k").value, app.get("absent").value, app.events["local_hit"]) == (1, None, 2)
    assert app.invalidate("k").value is True
    assert [app.get("k", returns=3).value for _ in range(2)] == [3, 3]
    assert app.refresh("k", returns=4).value is True
    assert app.get("k").value == 4
    redis("SET", "k", 5)
    redis.hold("k", "REFRESH")
    assert (app.refresh("k").value, app.get("k").value) == (False, 5)


def test_a_local_copy_ends_with_the_values_freshness(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    redis("CACHE.SETJ", "k", 1, "300ms")
    assert app.get("k", returns=1, ttl="1ms").value == 1
    eventually("it expires", lambda: redis("CACHE.GET", "k")[0] == "miss")
    assert app.get("k", returns=2).value == 2


def test_a_local_copy_ends_with_its_own_ttl(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="100ms")
    redis("SET", "k", 1)
    assert app.get("k").value == 1
    redis("SET", "k", 2)
    eventually("the new value is seen", lambda: app.get("k").value == 2)


def test_a_stale_value_is_not_kept_locally(start: Start, redis: Standalone) -> None:
    app = start(local_size=10, local_ttl="1h")
    redis("CACHE.SETJ", "k", 1, 60)
    redis("CACHE.INVALIDATE", "k", "STALE", 60)
    token = redis.hold("k")
    assert app.get("k").value == 1
    redis("CACHE.SETJ", "k", 2, 60, "TOKEN", token)
    assert app.get("k").value == 2
