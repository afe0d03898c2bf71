"""Options as users type them, and as they mistype them."""

import pytest
from apps import App
from servers import Standalone

pytestmark = pytest.mark.only("standalone")

DURATIONS = {
    "10S": 10_000,
    "10 s": 10_000,
    "1m30s": 90_000,
    "1h 30m": 5_400_000,
    "1H": 3_600_000,
    "1.5m": 90_000,
    "250MS": 250,
    "7d": 604_800_000,
}

BAD_OPTIONS = [
    {"ttl": "60"},
    {"ttl": "1M"},
    {"ttl": "1m30"},
    {"ttl": ""},
    {"ttl": "soon"},
    {"ttl": "10 parsecs"},
    {"ttl": "10s or so"},
    {"ttl": 0},
    {"ttl": True},
    {"stale": "-1s"},
    {"jitter": "ten%"},
    {"lease": "11m"},
    {"beta": -1},
    {"limit": {"name": "db", "loads": 0}},
    {"expire": "1s"},
    {"background": "yes"},
    {"background": "-1s"},
    {"stale_if_error": "soon"},
    {"stale_if_error": True},
    {"missing": "DoesNotExist"},
    {"missing": [404]},
    {"store_if": "always"},
    {"codec": "json"},
    {"fresh": "false"},
    {"pass_ttl": "11m"},
    {"pass_ttl": 0},
]

BAD_SETTINGS = [
    {"prefix": 1},
    {"pending_invalidations": -1},
    {"around_background": "later"},
    {"background_loads": 0},
    {"wait_connections": -1},
    {"redis_timeout": "2"},
]


def test_durations_come_in_any_case_with_spaces_and_compounded(app: App, redis: Standalone) -> None:
    for text, ms in DURATIONS.items():
        assert app.get(text, returns=1, ttl="1h", stale=text).value == 1
        entry = redis.describe(text)
        assert entry["gone_ms"] - entry["fresh_ms"] == ms, text
    for text in ("FOREVER", "Forever"):
        assert app.get(text, returns=1, ttl=text).value == 1
        assert redis("CACHE.GET", text)[3] == -1


def test_a_bad_option_is_named_before_anything_happens(app: App, redis: Standalone) -> None:
    for bad in [*BAD_OPTIONS, {"ttl": None}]:
        call = app.get("k", returns=1, **bad)
        assert (call.answer.get("error"), call.names(*bad)) == ("BadInput", True), (
            bad,
            call.answer,
        )
    assert (app.loads, redis.stat("grants")) == ([], 0)


def test_a_bad_setting_or_default_is_named_when_the_shield_is_made(app: App) -> None:
    assert app.call("try_settings", settings={}).value is None
    calls = [(bad, app.call("try_settings", settings=bad)) for bad in BAD_SETTINGS + BAD_OPTIONS]
    assert [bad for bad, call in calls if not call.names(*bad)] == []
    assert {call.error for _, call in calls} == {"BadInput"}


def test_get_and_set_name_a_bad_option(app: App, redis: Standalone) -> None:
    for name, call in (
        ("ttl", app.set("k", 1, ttl="soon")),
        ("ttl", app.set("k", 1, ttl=None)),
        ("expire", app.set("k", 1, expire="1s")),
        ("timeout", app.peek("k", timeout="soon")),
        ("expire", app.peek("k", expire="1s")),
    ):
        assert (call.error, call.names(name)) == ("BadInput", True), call.answer
    assert redis("EXISTS", "k") == 0
