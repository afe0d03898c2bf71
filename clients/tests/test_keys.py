"""Python's key templates, and their agreement with Node's."""

import inspect
import json
import os
import random
import re
import subprocess
import sys
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from ipaddress import ip_address
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import pytest
from redis import Redis
from servers import HOST, PATIENCE, ROOT, Standalone

from cacheshield import Guard, Shield
from cacheshield._keys import item_of, item_template, key_template

pytestmark = pytest.mark.only("standalone")

Color = Enum("Color", "RED BLUE")
Size = IntEnum("Size", "SMALL LARGE")
Plan = StrEnum("Plan", "FREE PAID")
Access = Flag("Access", "READ WRITE")
ByUser, ByTeam = namedtuple("ByUser", "id"), namedtuple("ByTeam", "id")


class Labelled(Enum):
    ONE, TWO = 1, 2

    def __str__(self) -> str:
        return "the same label"


class QuerySet:
    """Like Django's, its text shows only its first rows."""

    def __init__(self, rows: int) -> None:
        self.rows = list(range(rows))

    def __repr__(self) -> str:
        return f"<QuerySet {self.rows[:20]}>"


class QueryDict(dict):
    """Like Django's, it shows only the last value of each name."""

    def items(self) -> Any:
        return [(name, values[-1]) for name, values in super().items()]


@dataclass
class Model:
    id: int


def fields(a: Any = "", b: Any = "", c: Any = "") -> None:
    pass


def variadic(*args: Any, **kwargs: Any) -> None:
    pass


@pytest.fixture
def shield(redis: Standalone) -> Iterator[Shield]:
    with Redis(HOST, redis.port) as client, Shield(client, ttl=60, redis_timeout=20) as shield:
        yield shield


def test_a_separator_in_a_field_does_not_fetch_another_calls_row(shield: Shield) -> None:
    @shield.cached("doc:{owner}:{name}")
    def doc(owner: str, name: str) -> list[str]:
        return [owner, name]

    for _ in ("miss", "hit"):
        assert doc("acme:eu", "plan") == ["acme:eu", "plan"]
        assert doc("acme", "eu:plan") == ["acme", "eu:plan"]
    assert shield.invalidate("doc:acme:eu:plan") and shield.invalidate("doc:acme%3Aeu:plan")


def test_keywords_in_two_orders_load_once(shield: Shield) -> None:
    loads = []

    @shield.cached("search:{kwargs}")
    def search(**kwargs: int) -> int:
        loads.append(kwargs)
        return len(loads)

    assert (search(a=1, b=2), search(b=2, a=1), search(a=2, b=1)) == (1, 1, 2)


@pytest.mark.parametrize("pk", [7, "a:b%41", "None", UUID(int=7), b"\xff", Plan.PAID, "\ud83d"])
def test_a_guards_template_finds_a_real_id(shield: Shield, pk: Any) -> None:
    assert shield.rebuild_filter("ids", lambda: [pk], capacity=1000)

    @shield.cached("p:{pk}", guard=Guard("ids", "{pk}"))
    def product(pk: Any) -> str:
        return "the product"

    assert (product(pk), product("unknown")) == ("the product", None)


def test_a_misspelt_field_is_an_error_when_decorating(shield: Shield) -> None:
    for key, options in (("p:{pkk}", {}), ("p:{pk}", {"guard": Guard("ids", "{pkk}")})):
        with pytest.raises(ValueError, match=r"\{pkk\}.*parameters \(pk\)"):
            shield.cached(key, **options)(lambda pk: pk)


def test_a_field_without_stable_text_stores_nothing(shield: Shield, redis: Standalone) -> None:
    count = shield.cached("count:{rows}")(lambda rows: len(rows.rows))
    for rows in (100, 5000):
        with pytest.raises(TypeError, match=r"\{rows\}.*QuerySet"):
            count(QuerySet(rows))
    assert redis.primaries()[0]("DBSIZE") == 0


@pytest.mark.parametrize(
    "value", [object(), QuerySet(1), Model(1), QueryDict(a=[1, 2]), len, iter("a"), Model]
)
def test_a_value_without_stable_text_is_refused_by_its_fields_name(value: Any) -> None:
    cause = rf"type {type(value).__name__} has no stable text.*name an attribute"
    for field in ("args", "args[0]", "kwargs"):
        for conversion in ("", "!r", "!s"):
            key = key_template(f"k:{{{field}{conversion}}}", variadic)
            with pytest.raises(TypeError, match=rf"\{{{re.escape(field)}\}}.*{cause}"):
                key(value, deep=[{"er": value}])


def test_a_container_that_contains_itself_is_refused() -> None:
    value: list[Any] = []
    value.append(value)
    with pytest.raises(ValueError, match=r"\{a\}.*contains itself"):
        key_template("{a}", fields)(value)


ORDINARY = [
    *(7, -7, 2**70, 1.5, True, None, "", "plan", "true", "null", "two words", "50%", "a%20b"),
    *("ann+news@example.com", "my-first_post", "Zürich", "東京😀", "None of it", "[draft] plan"),
    *(UUID(int=7), Decimal("1.10"), date(2024, 2, 29), PurePosixPath("/a/b.txt"), b"raw"),
    *(ip_address("10.0.0.1"), Color.RED, Size.LARGE, Plan.PAID, Access.READ | Access.WRITE),
    *(Access(0), [1, "a", None], (1,), (), {1}, set(), [UUID(int=7), Decimal(1)]),
]
ORDINARY_LAST = [
    *("https://example.com/a%2Fb?q=x%3Ay%25#top", "a:b", {"a": 1, "b": [2]}, time(9, 30)),
    *(datetime(2024, 2, 29, 9, 30, tzinfo=UTC), timedelta(days=1), ip_address("::1")),
]


def test_ordinary_values_have_the_key_that_format_gives() -> None:
    key = key_template("k:{a}:{b}", fields)
    for value in ORDINARY:
        assert key(value, value) == f"k:{value}:{value}"
    for value in ORDINARY_LAST:
        assert key(1, value) == f"k:1:{value}"


@pytest.mark.parametrize(
    ("template", "values", "key"),
    [
        ("{a}:{b}", ("x:y", "z:"), "x%3Ay:z:"),
        ("{a}:{b}", ("x%3Ay%25", "x%3Ay"), "x%253Ay%2525:x%3Ay"),
        ("{a}:page:{b}", ("x:y", 2), "x:y:page:2"),
        ("{a}:page:{b}", ("x:page", 2), "x%3Apage:page:2"),
        ("{a}::{b}", ("x:", "y"), "x%3A::y"),
        ("{a}→{b}", ("x→", "y"), "x%E2%86%92→y"),
        ("{a}:end", ("x:end",), "x:end:end"),
        ("{a}", ("None",), "%4Eone"),
        ("{a}", ("%4Eone",), "%254Eone"),
        ("{a}", ("[1]",), "%5B1]"),
        ("{a}", ("\ud83d%uD83D",), "%uD83D%u0025uD83D"),
        ("{a}", (Labelled.TWO,), "Labelled.TWO"),
        ("{{user:{a}}}:{b}", (7, "cart"), "{user:7}:cart"),
        ("{{{a}}}{b}", ("x}", "y"), "{x%7D}y"),
        ("{a!r}:{b!s}:{c!a}", ("x", "y", "é"), r"'x':y:'\xe9'"),
        ("{a:05d}:{b:#x}:{c:,}", (7, 255, 1000), "00007:0xff:1,000"),
        ("{a:%Y-%m}/{b:%H:%M}", (date(2024, 2, 29), time(9, 30)), "2024-02/09:30"),
        ("{a.user.id}:{b[k][0]}", (SimpleNamespace(user=Model(7)), {"k": [8]}), "7:8"),
        ("everything", (), "everything"),
    ],
)
def test_spellings(template: str, values: tuple[Any, ...], key: str) -> None:
    assert key_template(template, fields)(*values) == key


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("k:{d}", r"\{d\}.*parameters \(a, b, c\)"),
        ("k:{}", "names none"),
        ("k:{0}", "names none"),
        ("k:{a.}", "names none"),
        ("k:{a", "malformed"),
        ("k:a}", "malformed"),
        ("k:{a!x}", "conversion !x"),
        ("{a}{b}", r"\{a\}.*needs a separator"),
        ("{a}%1{b}", "needs a separator"),
        ("\ud83d{a}", "surrogate"),
        *((f"{{a:{spec}}}", "same text") for spec in (".2f", ".8", "<9", "0<9", "g", "%", "{b}")),
    ],
)
def test_a_bad_template_is_refused_when_compiled(template: str, cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        key_template(template, fields)


def test_a_format_is_only_for_the_type_that_it_keeps_whole() -> None:
    for template, value in (("{a:05}", "x0"), ("{a:5}", 0.5), ("{a:%Y}", "2024")):
        with pytest.raises(TypeError, match=r"\{a\}.*is for"):
            key_template(template, fields)(value)


def test_a_missing_attribute_names_its_field() -> None:
    with pytest.raises(AttributeError, match=r"field \{a.idd\}"):
        key_template("k:{a.idd}", fields)(Model(1))


def test_arguments_are_found_as_python_binds_them() -> None:
    def every(
        a: Any, b: Any = 2, /, c: Any = 3, *args: Any, count: Any, e: Any = 5, **kwargs: Any
    ) -> None: ...
    def few(a: Any, c: Any = 3) -> None: ...

    draw, outcomes = random.Random(1), set()
    for function in (every, few):
        signature = inspect.signature(function)
        template = "|".join(f"{{{name}}}" for name in signature.parameters)
        key = key_template(template, function)
        for _ in range(1000):
            args = range(10, 10 + draw.randrange(6))
            names = sorted(draw.sample(["a", "args", "c", "count", "e", "z"], draw.randrange(4)))
            kwargs = {name: name * 2 for name in names}
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError:
                outcomes.add((function, "refused"))
                with pytest.raises(TypeError):
                    key(*args, **kwargs)
            else:
                outcomes.add((function, "bound"))
                bound.apply_defaults()
                assert key(*args, **kwargs) == template.format_map(bound.arguments)
    assert len(outcomes) == 4


def test_equal_containers_share_a_key() -> None:
    key = key_template("{a}", fields)
    assert key({"x": {1, "1", None}, 2: 0}) == key({2: 0, "x": frozenset([None, "1", 1])})
    assert key(defaultdict(list, b=1, a=2)) == key({"a": 2, "b": 1})
    assert key(OrderedDict(b=1, a=2)) != key(OrderedDict(a=2, b=1))
    assert key(ByUser(1)) != key(ByTeam(1))


def test_a_set_has_one_key_in_every_process() -> None:
    program = (
        "from cacheshield._keys import key_template as t; print(t('{a}', lambda a: 0)({*'dbeac'}))"
    )
    for seed in ("1", "2"):
        key = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=ROOT / "clients/python/src",
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        assert key == b"{'a', 'b', 'c', 'd', 'e'}\n"


def test_an_item_is_the_ids_own_text() -> None:
    assert item_template("{a}", fields)("x:%25") == "x:%25"
    assert item_template("{a}{b}:{c:03d}", fields)("None", UUID(int=7), 7) == (
        f"None{UUID(int=7)}:007"
    )
    assert item_template("é:{a}:{b}", fields)(b"\xff", 7) == b"\xc3\xa9:\xff:7"
    values = (7, Size.LARGE, Plan.PAID, bytearray(b"x"), Decimal(7), date(2024, 2, 29))
    assert [repr(item_of(v)) for v in values] == ["7", "2", "'paid'", "b'x'", "'7'", "'2024-02-29'"]


@pytest.mark.parametrize("value", [None, True, 1.0, (1,), Model(1)])
def test_what_is_not_an_id_is_not_an_item(value: Any) -> None:
    with pytest.raises(TypeError, match=f"type {type(value).__name__}"):
        item_of(value)
    with pytest.raises(TypeError, match=r"field \{a\}"):
        item_template("{a}", fields)(value)


SEPARATORS = [":", "::", ":a:", "-", "a", "%:", "3A:", "u", ", ", "'", "→", "😀", "}}", "N"]
PIECES = [
    *":a%-, '\"\\[](){}→😀\n",
    *("%25", "%3A", "25", "3A", "%4E", "one", "None", "True", "set()", "b'", "\ud83d", "%uD83D"),
]


def random_text(draw: random.Random, pieces: list[str]) -> str:
    return "".join(draw.choices(pieces, k=draw.randrange(4)))


def random_value(draw: random.Random, depth: int = 2) -> Any:
    kind = draw.randrange(9 if depth else 4)
    if kind < 2:
        return random_text(draw, PIECES)
    if kind == 2:
        return draw.choice([None, True, False, 2, -2, 2.5, b"", b"'", b"a"])
    if kind == 3:
        return draw.choice([*Color, *Labelled, date.max, UUID(int=7), time(1), timedelta(2)])
    if kind == 4:
        return str(random_value(draw, depth - 1))
    size = draw.randrange(3)
    if kind == 5:
        return {random_value(draw, 0) for _ in range(size)}
    if kind == 6:
        return {random_value(draw, 0): random_value(draw, depth - 1) for _ in range(size)}
    return (list if kind == 7 else tuple)(random_value(draw, depth - 1) for _ in range(size))


def may_share(one: Any, other: Any) -> bool:
    """Equal values may, and so may a scalar and its own text."""
    for text, scalar in ((one, other), (other, one)):
        if type(scalar) in (int, float, date, time, timedelta, UUID) and text == str(scalar):
            return True
        if isinstance(scalar, Enum) and text == Enum.__str__(scalar):
            return True
    return one == other


def test_no_two_values_share_a_key() -> None:
    draw, key, seen = random.Random(1), key_template("{a}", fields), {}
    for _ in range(30_000):
        value = random_value(draw)
        for each in (value, key(value)):
            assert may_share(seen.setdefault(key(each), each), each)
    assert len(seen) > 10_000


@pytest.mark.parametrize("separator", SEPARATORS)
def test_no_two_sets_of_fields_share_a_key(separator: str) -> None:
    """Cuts one text in many ways, since only near neighbours could collide."""
    draw, seen = random.Random(separator), {}
    key = key_template(f"k{{a}}{separator}{{b}}{separator}{{c}}", fields)
    literal = separator.replace("}}", "}")
    escapes = ["".join(f"%{byte:02X}" for byte in mark.encode()) for mark in literal]
    pieces = [*literal, literal, *escapes, *(escape[1:] for escape in escapes), "%", "25", "%25"]
    for _ in range(8000):
        values = [random_text(draw, pieces), random_text(draw, pieces[:2]), ""]
        if draw.random() < 0.3:
            values[draw.randrange(3)] = random_value(draw)
        cuts = key(*values)[1:].split(literal)
        first, second = sorted(draw.choices(range(len(cuts) + 1), k=2))
        recut = [literal.join(part) for part in (cuts[:first], cuts[first:second], cuts[second:])]
        for each in (values, recut):
            earlier = seen.setdefault(key(*each).encode(), each)
            assert all(map(may_share, earlier, each)), (earlier, each)
    assert len(seen) > 3000


def test_both_languages_make_the_same_keys() -> None:
    draw, cases, keys = random.Random(1), [], []
    for _ in range(5000):
        first, second = draw.choices(SEPARATORS, k=2)
        template = f"{{{{k}}}}{{a}}{first}{{b}}{second}{{c}}"
        others = [None, True, False, draw.randrange(1 - 2**53, 2**53)]
        values = [
            random_text(draw, PIECES) if draw.random() < 0.8 else draw.choice(others) for _ in "abc"
        ]
        cases.append([template, dict(zip("abc", values, strict=True))])
        keys.append(key_template(template, fields)(*values))
    command = ["node", ROOT / "clients/node/test/keys-peer.mjs"]
    made = subprocess.check_output(command, input=json.dumps(cases).encode(), timeout=PATIENCE)
    assert json.loads(made) == keys
