"""What only Python has of the local tier and of shared reads: forks, encodings and event loops."""

import asyncio
import os

import pytest
import redis.asyncio as aioredis
from redis import Redis
from servers import HOST, PATIENT, Standalone, eventually

from cacheshield import AsyncShield, Event, Shield

pytestmark = pytest.mark.only("standalone")
TIER = {"ttl": "1h", "local_size": 10, "local_ttl": "1h", **PATIENT}


def copy(shield: Shield, events: list[Event], key: str) -> None:
    eventually(
        "a copy", lambda: shield.get_or_load(key, lambda: 1) and events[-1][0] == "local_hit"
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_with_no_copies(redis: Standalone) -> None:
    events = []
    with Shield(Redis(HOST, redis.port), **TIER, on_event=events.append) as shield:
        copy(shield, events, "k")
        if (child := os.fork()) == 0:
            try:
                shield.get_or_load("k", lambda: 2)
            finally:
                os._exit(0 if events[-1].name == "hit" else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert (shield.get("k"), events[-1].name) == (1, "local_hit")


def test_notices_are_read_in_the_clients_encoding(redis: Standalone) -> None:
    events, client = [], Redis(HOST, redis.port, encoding="latin-1", encoding_errors="replace")
    with Shield(client, **TIER, on_event=events.append) as shield:
        copy(shield, events, "é")
        client.delete("é")
        eventually("the copy ends", lambda: shield.get("é") is None)
        # Its name on the server is "?", which a notice could never be matched to.
        assert [shield.get_or_load("я", lambda: 1) for _ in range(3)] == [1] * 3
        assert events[-1].name == "hit"


def test_copies_end_with_the_event_loop_that_read_their_notices(redis: Standalone) -> None:
    events = []
    shield = AsyncShield(aioredis.Redis(host=HOST, port=redis.port), **TIER, on_event=events.append)

    async def read_thrice(value: int) -> list[int]:
        return [await shield.get_or_load("k", lambda: asyncio.sleep(0, value)) for _ in range(3)]

    for value in (1, 2):
        assert (asyncio.run(read_thrice(value)), events[-1].name) == ([value] * 3, "local_hit")
        redis("DEL", "k")


def test_a_key_that_cannot_be_encoded_fails_alone(redis: Standalone) -> None:
    async def read_all() -> list[object]:
        async with AsyncShield(aioredis.Redis(host=HOST, port=redis.port), ttl=60) as shield:
            calls = [shield.get_or_load(key, lambda: asyncio.sleep(0, 1)) for key in "ab\ud800c"]
            return await asyncio.gather(*calls, return_exceptions=True)

    results = asyncio.run(read_all())
    assert (type(results.pop(2)), results) == (UnicodeEncodeError, [1] * 3)
