"""cacheshield.testing, and what is quickest shown on its clock."""

import asyncio
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, StrEnum
from functools import wraps
from pathlib import Path

import pytest
from servers import PATIENCE, ROOT

from cacheshield import Guard, OriginFailedError
from cacheshield.testing import AsyncFakeShield, FakeShield


def fail() -> None:
    raise ConnectionError


def test_values_expire_on_the_tests_clock() -> None:
    shield = FakeShield(ttl="1m", stale="1m")
    assert [shield.get_or_load("k", lambda at=at: (at,)) for at in (1, 2)] == [[1], [1]]
    shield.clock.advance("60s")
    assert (shield.get("k"), shield.get("k", "miss", fresh=True)) == ([1], "miss")
    assert shield.get_or_load("k", lambda: 3) == 3
    shield.clock.advance("2m")
    assert shield.get("k", "miss") == "miss"


def test_absence_and_failure_are_remembered() -> None:
    shield = FakeShield(ttl=60, null_ttl=5, backoff=2)
    assert [shield.get_or_load("absent", load) for load in (lambda: None, fail)] == [None, None]
    with pytest.raises(ConnectionError):
        shield.get_or_load("failing", fail)
    with pytest.raises(OriginFailedError):
        shield.get_or_load("failing", lambda: 1)
    shield.clock.advance(5)
    assert [shield.get_or_load(key, lambda: 1) for key in ("absent", "failing")] == [1, 1]


def test_an_invalidation_voids_a_load_and_a_hold_shortens_the_next() -> None:
    shield = FakeShield(ttl=60)
    assert shield.get_or_load("k", lambda: [shield.invalidate("k", hold=5)]) == [False]
    assert shield.get_or_load("k", lambda: 2) == 2
    shield.clock.advance(5)
    assert shield.get("k") is None


def test_stale_and_stale_if_error_each_have_their_window() -> None:
    shield = FakeShield(ttl=10, stale=10, stale_if_error=100, background=True, backoff=0)
    shield.set("k", "first")
    shield.clock.advance(19)
    assert shield.get_or_load("k", lambda: "second") == "first"
    shield.close()
    shield.clock.advance(21)
    assert (shield.get("k"), shield.get_or_load("k", fail)) == (None, "second")
    assert shield.get_or_load("k", lambda: "third") == "third"
    shield.clock.advance(110)
    with pytest.raises(ConnectionError):
        shield.get_or_load("k", fail)


def test_a_background_load_gives_its_place_back_at_its_deadline() -> None:
    shield, end = FakeShield(ttl=1, stale="1h", background_loads=1), threading.Event()
    shield.set("hung", "old")
    shield.set("next", "old")
    shield.clock.advance(1)
    assert shield.get_or_load("hung", end.wait, background=True) == "old"
    assert shield.get_or_load("next", lambda: "new", background=PATIENCE) == "old"
    shield.clock.advance(30)
    assert shield.get_or_load("next", lambda: "new", background=PATIENCE) == "new"
    end.set()


def test_the_async_fake_has_batches_and_guards() -> None:
    shield = AsyncFakeShield(ttl=60)

    async def load(keys: list[str]) -> dict[str, str]:
        return {key: key.upper() for key in keys}

    async def main() -> None:
        assert await shield.rebuild_filter("ids", lambda: ["a"], capacity=10)
        found = await shield.get_many(["ab", "a"], load, guard=Guard("ids", str))
        assert found == {"ab": None, "a": "A"}
        shield.clear()
        assert await shield.get("a") is None

    asyncio.run(main())


def test_store_if_can_turn_absence_down_and_an_expired_value_is_not_stored() -> None:
    shield = FakeShield(ttl=lambda left: left)
    assert shield.get_or_load("k", lambda: None, store_if=lambda value: value is not None) is None
    assert [shield.get_or_load("k", lambda left=left: left) for left in (0, -2, 5)] == [0, -2, 5]
    shield.set("k", 0)
    assert shield.get("k", "miss") == "miss"


def test_only_the_loaders_own_error_can_mean_missing() -> None:
    @contextmanager
    def unknown_tenant() -> Iterator[None]:
        yield {}["tenant"]

    async def never(_: Exception) -> bool:
        return False

    shield = FakeShield(ttl=60, missing=KeyError, around_background=unknown_tenant)
    shield.set("k", "old")
    shield.invalidate("k", stale=60)
    assert shield.get_or_load("k", lambda: "new", background=PATIENCE) == "old"
    with pytest.raises(TypeError, match="missing function must not be async"):
        shield.get_or_load("j", fail, missing=never)


def test_arguments_that_the_template_would_misread_are_refused() -> None:
    shield = FakeShield(ttl=60)

    def posts(session: object, user: int, page: int = 1) -> list[int]:
        return [user, page]

    with_session = wraps(posts)(lambda *args, **kwargs: posts(None, *args, **kwargs))
    with pytest.raises(TypeError, match="'session'"):
        shield.cached("posts:{user}:{page}")(with_session)(7, 2)


USERS_CODE = """
from typing import assert_type
from cacheshield import AsyncShield, Guard, Shield

def threads(shield: Shield) -> None:
    assert_type(shield.get_or_load("k", lambda: 1, ttl=1), int)
    assert_type(shield.get_or_load("k", lambda: 1, missing=KeyError), int | None)

    class Shop:
        @shield.cached("{item}", guard=Guard("ids", "{item}"))
        def price(self, item: str) -> int: return 1

    assert_type(Shop().price("tea"), int | None)
    assert_type(Shop().price.invalidate("tea"), bool)

async def tasks(shield: AsyncShield) -> None:
    @shield.cached("{n}", ttl=1)
    async def square(n: int) -> int: return n * n

    assert_type(await square(2), int)
    assert_type(await square.refresh(2), bool)
    square.key("two")  # type: ignore[arg-type]
"""


def test_none_is_in_a_results_type_only_if_it_can_come(tmp_path: Path) -> None:
    mypy = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path, "--warn-unused-ignores"]
    checked = subprocess.run(
        [*mypy, "--config-file=", "--follow-imports=silent", "-c", USERS_CODE],
        cwd=ROOT / "clients/python/src",
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout


def test_a_filter_is_built_again_when_due_or_after_a_failed_scan() -> None:
    shield = FakeShield()
    with pytest.raises(ZeroDivisionError):
        shield.rebuild_filter("ids", lambda: [1 // 0], capacity=9)
    assert [shield.rebuild_filter("ids", list, capacity=9, every=60) for _ in "ab"] == [True, False]
    shield.clock.advance(60)
    assert shield.rebuild_filter("ids", list, capacity=9, every=60)


def test_tags_end_entries_refuse_loads_and_hold_fills() -> None:
    shield = FakeShield(ttl=60)
    page = shield.cached("page:{pk}", tags=["row:{pk}"])(lambda pk: pk)
    assert (page(1), page(2)) == (1, 2)
    shield.get_or_load("absent", lambda: None, tags=lambda row: {f"row:{row or 1}"})
    shield.get_or_load("list", lambda: [1, 2], tags=lambda rows: (f"row:{pk}" for pk in rows))
    shield.invalidate_tags(["row:1"], stale=5)
    keys = ["page:1", "page:2", "absent", "list"]
    assert [shield.get(key, "miss") for key in keys] == [1, 2, "miss", [1, 2]]
    shield.clock.advance(5)
    assert [shield.get(key, "miss") for key in keys] == ["miss", 2, "miss", "miss"]
    assert shield.get_or_load("k", lambda: [shield.invalidate_tags(["x"], hold=5)], tags=["x"])
    assert shield.get_or_load("k", lambda: 2, tags=["x"]) == shield.get("k") == 2
    shield.clock.advance(5)
    assert shield.get("k") is None


def test_a_tags_function_of_two_arguments_is_given_the_key() -> None:
    shield = FakeShield(ttl=60)
    shield.get_many(["a", "b"], lambda keys: {}, tags=lambda row, key: [f"id:{key}"])
    shield.get_or_load("c", lambda: 1, tags=lambda row, kept="a": [f"id:{kept}"])
    shield.invalidate_tags(["id:a"])
    assert [shield.get(key, "gone") for key in "abc"] == ["gone", None, "gone"]
    with pytest.raises(ValueError, match="tags function of 'd'"):
        shield.get_or_load("d", lambda: 1, tags=lambda row: row["tags"])


def test_tags_that_would_never_be_matched_are_refused() -> None:
    shield, plain, text = FakeShield(ttl=60), Enum("Cat", {"A": "a"}), StrEnum("Cat", {"A": "a"})
    page = shield.cached("page:{kind}", tags=["c:{kind}"])(lambda kind: 1)
    assert page(text.A) == 1
    with pytest.raises(TypeError, match=r"\{kind\}.*\.value"):
        page(plain.A)
    with pytest.raises(TypeError, match="a str, an int or a UUID, not a value of type NoneType"):
        page(None)
    with pytest.raises(TypeError, match="template"):
        shield.cached("page:{pk}", tags=lambda pk: [f"row:{pk}"])(lambda pk: 1)
    with pytest.raises(ValueError, match=r"\$"):
        shield.cached("page:{pk}", tags=["row:${pk}"])(lambda pk: 1)


def test_a_forgotten_f_string_in_a_tag_is_logged_once(caplog: pytest.LogCaptureFixture) -> None:
    def logged() -> list[str]:
        """Not asyncio's lines, which come whenever an earlier test's garbage is collected."""
        return [message for name, _, message in caplog.record_tuples if name == "cacheshield"]

    shield = FakeShield(ttl=60)
    shield.cached("page:{pk}", tags=["row:{pk}"])(lambda pk: 1)(7)
    assert not logged()
    for key in "ab":
        shield.set(key, 1, tags=["row:{pk}"])
    assert ["row:{pk}" in message for message in logged()] == [True]


@pytest.mark.parametrize("decoded", [False, True])
def test_local_hits_share_an_object_only_if_asked_to(decoded: bool) -> None:
    events = []
    shield = FakeShield(ttl=60, local_size=2, local_decoded=decoded, on_event=events.append)
    values = [shield.get_or_load("k", lambda: [1], tags=["x"]) for _ in range(4)]
    assert [event.name for event in events] == ["load", "hit", "local_hit", "local_hit"]
    assert (values, values[2] is values[3]) == ([[1]] * 4, decoded)
    shield.invalidate_tags(["x"])
    assert [shield.get_or_load("k", lambda: 2) for _ in range(3)] == [2] * 3
    shield.clock.advance("61s")
    assert shield.get_or_load("k", lambda: 3) == 3
