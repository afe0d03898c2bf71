"""Makes the calls of a schedule from waiting.py on asyncio, and prints what happened when."""

import asyncio
import json
import sys
from time import monotonic
from typing import Any

from redis.asyncio import Redis

from cacheshield import AsyncShield, Limit, LimitFullError, ShieldTimeoutError


async def call(shield: AsyncShield, key: str, seconds: float) -> list[float | None]:
    arrived, began, ended = monotonic(), None, None

    async def load() -> int:
        nonlocal began, ended
        began = monotonic()
        await asyncio.sleep(seconds)
        ended = monotonic()
        return 0

    try:
        value = await shield.get_or_load(key, load)
    except (LimitFullError, ShieldTimeoutError):
        value = None
    return [arrived, began, ended, monotonic(), value]


async def main(schedule: list[tuple[float, float]], options: dict[str, Any]) -> None:
    if "limit" in options:
        options["limit"] = Limit(**options["limit"])
    shield = AsyncShield(Redis(host="127.0.0.1", port=int(sys.argv[1])), ttl="1h", **options)
    start, calls = monotonic(), []
    for key, (at, seconds) in enumerate(schedule):
        await asyncio.sleep(start + at - monotonic())
        calls.append(asyncio.create_task(call(shield, str(key), seconds)))
    print(json.dumps(await asyncio.gather(*calls)), flush=True)
    await shield.aclose()


asyncio.run(main(**json.load(sys.stdin)))
