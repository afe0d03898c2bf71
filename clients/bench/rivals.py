"""Measures both packages beside their bare clients and their rivals. Prints a Markdown table.

Contenders take turns in short rounds and every figure is a median, so that a noisy machine
disturbs them all alike.
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from servers import Standalone

HERE = Path(__file__).parent
PYTHON, NODE = [sys.executable, HERE / "contenders.py"], ["node", HERE / "contenders.mjs"]
# The bare client comes first in each group.
GROUPS = [
    (PYTHON, ["redis-py", "Cacheshield on redis-py", "dogpile.cache"]),
    (PYTHON, ["redis.asyncio", "Cacheshield on redis.asyncio", "cashews"]),
    (NODE, ["ioredis", "Cacheshield on ioredis", "BentoCache"]),
    (NODE, ["node-redis", "Cacheshield on node-redis"]),
]
VALUE = json.dumps({"id": 42, "name": "x" * 40, "tags": ["tag"] * 20, "bio": "y" * 100})
HIT_ROUNDS, HIT_CALLS, WARM_UP_CALLS = 20, 200, 2000
HERD_ROUNDS, PROCESSES, CALLERS = 5, 4, 50


class Process:
    def __init__(self, command: list[Any], port: int) -> None:
        pipe = subprocess.PIPE
        self._child = subprocess.Popen([*command, str(port), VALUE], stdin=pipe, stdout=pipe)

    def order(self, name: str, key: str, callers: int, calls: int, load: float = 0) -> "Process":
        order = {"name": name, "key": key, "callers": callers, "calls": calls, "load": load}
        self._child.stdin.write(json.dumps(order).encode() + b"\n")
        self._child.stdin.flush()
        return self

    def result(self) -> dict[str, Any]:
        return json.loads(self._child.stdout.readline())

    def close(self) -> None:
        self._child.communicate()


def hits(process: Process, names: list[str]) -> dict[str, tuple[float, float]]:
    """Microseconds a hit, and its ratio to the bare client's in the same round."""
    times: dict[str, list[float]] = {name: [] for name in names}
    for name in names:
        process.order(name, name, 1, WARM_UP_CALLS).result()
    for _ in range(HIT_ROUNDS):
        for name in random.sample(names, len(names)):
            result = process.order(name, name, 1, HIT_CALLS).result()
            assert not result["loads"]
            times[name].append((result["ended"] - result["began"]) / HIT_CALLS * 1e6)
    bare = times[names[0]]
    return {
        name: (median(own), median(a / b for a, b in zip(own, bare, strict=True)))
        for name, own in times.items()
    }


def herds(redis: Standalone, fleet: list[Process], names: list[str]) -> dict[str, list[float]]:
    """Loads, milliseconds from the first load's end to the last answer, and commands sent."""
    rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in names}
    for at in range(HERD_ROUNDS):
        # The length varies, so that it ends at no fixed point in a poller's cycle.
        load = random.uniform(0.2, 0.3)
        for name in names:
            redis.owner("")("CONFIG RESETSTAT")
            for process in fleet:
                process.order(name, f"{name}:{at}", CALLERS, 1, load)
            results = [process.result() for process in fleet]
            loads = [end for result in results for end in result["loads"]]
            lag = max(result["ended"] for result in results) - min(loads)
            commands = redis.owner("").client.info("stats")["total_commands_processed"]
            rounds[name].append((len(loads), lag * 1000, commands))
    return {name: list(map(median, zip(*rows, strict=True))) for name, rows in rounds.items()}


def main() -> None:
    print("| | hit, µs | hit, times bare | herd: loads | herd: last answer, ms | herd: commands |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with Standalone() as redis:
        for command, names in GROUPS:
            redis("SET", names[0], VALUE)
            fleet = [Process(command, redis.port) for _ in range(PROCESSES)]
            herd, hit = herds(redis, fleet, names[1:]), hits(fleet[0], names)
            for process in fleet:
                process.close()
            for name in names:
                label = name if name in herd else f"{name}: `GET` and decode"
                rest = (
                    "{:.0f} | {:.1f} | {:.0f}".format(*herd[name]) if name in herd else "- | - | -"
                )
                print(f"| {label} | {hit[name][0]:.0f} | {hit[name][1]:.2f} | {rest} |", flush=True)
