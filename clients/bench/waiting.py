"""Measures waiting through the packages, on asyncio and ioredis. Prints a Markdown table.

A caller (`caller.py` or `caller.mjs`) makes calls on a schedule and reports when each step
happened. Every process reads the same monotonic clock.
"""

import heapq
import json
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import mean, median, quantiles
from typing import Any, NamedTuple

from servers import Standalone, eventually

HERE = Path(__file__).parent
CALLERS = {
    "asyncio": [sys.executable, HERE / "caller.py"],
    "ioredis": ["node", HERE / "caller.mjs"],
}
KEYS, FILL_PAUSE = 10_000, 0.0005
PLACES, LOAD = 8, 0.05
LIMIT = {"name": "origin", "loads": PLACES}
STEADY_SECONDS, OVERLOAD_SECONDS, DEADLINE = 20, 10, 1
AT_ONCE = 0.02
KILLS = 5

Figures = dict[str, str]
Schedule = list[tuple[float, float]]
"""For each call, whose key is its index: when it begins, and how long its load takes."""


class Call(NamedTuple):
    arrived: float
    load_began: float | None
    load_ended: float | None
    answered: float
    value: float | None


@contextmanager
def calling(
    command: list[Any], redis: Standalone, schedule: Schedule, **options: Any
) -> Iterator[subprocess.Popen]:
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, str(redis.port)], stdin=pipe, stdout=pipe) as caller:
        try:
            caller.stdin.write(json.dumps({"schedule": schedule, "options": options}).encode())
            caller.stdin.close()
            yield caller
        finally:
            caller.kill()


def report_of(caller: subprocess.Popen) -> list[Call]:
    return [Call(*row) for row in json.loads(caller.stdout.readline())]


def poisson(share: float, seconds: float, load: Callable[[random.Random], float]) -> Schedule:
    chance, at, schedule = random.Random(1), 0.0, []
    while (at := at + chance.expovariate(share * PLACES / LOAD)) < seconds:
        schedule.append((at, load(chance)))
    return schedule


def p99(values: list[float]) -> float:
    return quantiles(values, n=100)[-1]


def ideal_waits(calls: list[Call]) -> list[float]:
    """The waits in a queue that costs nothing, given the same arrivals and load times."""
    free, waits = [0.0] * PLACES, []
    for call in sorted(calls):
        began = max(call.arrived, free[0])
        heapq.heapreplace(free, began + call.load_ended - call.load_began)
        waits.append(began - call.arrived)
    return waits


def busy_while_anybody_waits(calls: list[Call]) -> float:
    """A call waits if, when it arrived, there were as many calls ahead of it as places."""
    steps = sorted(
        (at, step, index) for index, call in enumerate(calls) for step, at in enumerate(call[:3])
    )
    waiting: set[int] = set()
    open_calls = running = 0
    used = offered = 0.0
    for (at, step, index), (until, _, _) in pairwise(steps):
        if step == 0:
            open_calls += 1
            if open_calls > PLACES:
                waiting.add(index)
        elif step == 1:
            running += 1
            waiting.discard(index)
        else:
            open_calls, running = open_calls - 1, running - 1
        if waiting:
            used += running * (until - at)
            offered += PLACES * (until - at)
    return used / offered


def many_keys(command: list[Any], redis: Standalone) -> Figures:
    """Each value is the time at which its fill was sent."""
    grants = redis.pipeline([("CACHE.GETLOCK", str(at), "LEASE", "5m") for at in range(KEYS)])
    with calling(command, redis, [(0, 0)] * KEYS, timeout="5m") as caller:
        redis.await_waiters(KEYS)
        for key, grant in enumerate(grants):
            redis("CACHE.SETJ", str(key), time.monotonic(), 60, "TOKEN", grant[2])
            time.sleep(FILL_PAUSE)
        lags = [(call.answered - call.value) * 1000 for call in report_of(caller)]
    return {
        "10,000 keys: fill to value, median and p99, ms": f"{median(lags):.2f}, {p99(lags):.1f}"
    }


def steady(command: list[Any], redis: Standalone) -> Figures:
    schedule = poisson(0.88, STEADY_SECONDS, lambda _: LOAD)
    with calling(command, redis, schedule, limit=LIMIT) as caller:
        calls = report_of(caller)
    waits, ideal = [call.load_began - call.arrived for call in calls], ideal_waits(calls)

    def compare(figure: Callable[[list[float]], float]) -> str:
        ours, best = figure(waits) * 1000, figure(ideal) * 1000
        return f"{ours:.0f} against {best:.0f} ({ours / best:.2f} times)"

    return {
        "88%: p99 wait against an ideal queue's, ms": compare(p99),
        "88%: worst wait against an ideal queue's, ms": compare(max),
        "88%: origin busy while anybody waits": f"{busy_while_anybody_waits(calls):.1%}",
        "88%: commands a call": f"{redis.commands().total() / len(calls):.2f}",
    }


def overload(command: list[Any], redis: Standalone) -> Figures:
    sigma = 0.5
    mu = math.log(LOAD) - sigma**2 / 2
    schedule = poisson(3, OVERLOAD_SECONDS, lambda chance: chance.lognormvariate(mu, sigma))
    with calling(command, redis, schedule, limit=LIMIT, timeout=f"{DEADLINE}s") as caller:
        calls = report_of(caller)
    served = [call for call in calls if call.value is not None]
    span = max(call.answered for call in served) - min(call.arrived for call in calls)
    useful = sum(call.load_ended - call.load_began for call in served) / (PLACES * span)
    at_once = mean(call.answered - call.arrived < AT_ONCE for call in calls if call.value is None)
    return {
        "300%: capacity that reaches callers in time": f"{useful:.1%}",
        f"300%: refused within {AT_ONCE * 1000:.0f} ms": f"{at_once:.1%}",
    }


def killed(command: list[Any], redis: Standalone) -> Figures:
    lags = []
    for _ in range(KILLS):
        redis.reset()
        with calling(command, redis, [(0, 60)]) as caller, ThreadPoolExecutor() as threads:
            eventually("it holds the lease", lambda: redis.stat("leases"))
            waiter = threads.submit(redis.wait_for, "0")
            redis.await_waiters(1)
            began = time.monotonic()
            caller.kill()
            assert waiter.result()[0] == "miss"
            lags.append((time.monotonic() - began) * 1000)
    return {"SIGKILL to the next waiter's lease, median, ms": f"{median(lags):.1f}"}


def main() -> None:
    print("| |", " | ".join(CALLERS), "|")
    print("| --- |" + " ---: |" * len(CALLERS))
    for measure in (many_keys, steady, overload, killed):
        columns = []
        for command in CALLERS.values():
            with Standalone() as redis:
                columns.append(measure(command, redis))
        for label in columns[0]:
            print(f"| {label} |", " | ".join(each[label] for each in columns), "|", flush=True)


if __name__ == "__main__":
    main()
