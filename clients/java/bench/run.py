"""Measures the Spring starter beside its rivals. Its argument is a file with the class path."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from uuid import uuid4

from servers import Standalone

NAMES = {
    "bare": "Lettuce `GET` and decode",
    "cacheshield": "Cacheshield",
    "spring": "spring-data-redis",
    "locking": "spring-data-redis, locking writer",
    "redisson": "Redisson",
}
PROCESSES, KEYS, CALLERS, LOAD_MS = 3, 100, 2, 200
Caller = subprocess.Popen[str]


def ask(callers: list[Caller], order: str) -> list[int]:
    for caller in callers:
        print(order, file=caller.stdin, flush=True)
    return [int(caller.stdout.readline()) for caller in callers]


def hits(caller: Caller) -> None:
    times = defaultdict(list)
    for name in NAMES:
        ask([caller], f"{name} hits 15000")
    for _ in range(30):
        for name in NAMES:
            times[name] += ask([caller], f"{name} hits 300")
    print("| A hit | Time | Against bare |\n| --- | --- | --- |")
    for name, label in NAMES.items():
        ratio = median(a / b for a, b in zip(times[name], times["bare"], strict=True))
        print(f"| {label} | {median(times[name]) / 1000:.0f} µs | {ratio:.2f} |")


def herd(callers: list[Caller], name: str, load_ms: int) -> tuple[int, float]:
    start = time.monotonic()
    loads = ask(callers, f"{name} herd {uuid4().hex} {KEYS} {CALLERS} {load_ms}")
    return sum(loads), time.monotonic() - start


def herds(callers: list[Caller]) -> None:
    quick = ["cacheshield", "spring", "redisson"]
    for name in quick * 4:
        herd(callers, name, 5)
    results = defaultdict(list)
    # The locking writer loads one key at a time, so one round of it has to do.
    for name in [*quick * 5, "locking"]:
        results[name].append(herd(callers, name, LOAD_MS))
    print("\n| A herd | Most loads | Time |\n| --- | --- | --- |")
    for name, rounds in results.items():
        loads, times = zip(*rounds, strict=True)
        print(f"| {NAMES[name]} | {max(loads)} | {median(times) * 1000:,.0f} ms |")


def main() -> None:
    path = Path(sys.argv[1])
    classes = f"{path.with_name('classes')}:{path.read_text()}"
    with Standalone() as redis, ExitStack() as stack:
        command = ["java", "-cp", classes, "cacheshield.bench.Caller", str(redis.port)]
        callers = [
            stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            for _ in range(PROCESSES)
        ]
        ask(callers, "bare hits 1")
        hits(callers[0])
        herds(callers)
    print(f"\n{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
