"""Times contenders in short turns and takes medians, so that noise disturbs them all alike."""

import asyncio
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

Contender = Callable[[Any], Any]


def _value(rows: int) -> Any:
    row = {"id": 42, "name": "x" * 40, "tags": ["tag"] * 20, "bio": "y" * 100}
    return row if rows == 1 else [row] * rows


VALUES = {"16 B": {"id": 123456789}, "300 B": _value(1), "1 MB": _value(3400)}


class Timing(NamedTuple):
    micros: float
    ratio: float
    """To the first contender's time in the same round."""


def _on_threads(call: Contender, shares: Sequence[Sequence[Any]]) -> float:
    def caller(share: Sequence[Any]) -> None:
        for argument in share:
            call(argument)

    began = perf_counter()
    if len(shares) == 1:
        caller(shares[0])
    else:
        with ThreadPoolExecutor(len(shares)) as threads:
            list(threads.map(caller, shares))
    return perf_counter() - began


async def _on_tasks(call: Contender, shares: Sequence[Sequence[Any]]) -> float:
    async def caller(share: Sequence[Any]) -> None:
        for argument in share:
            await call(argument)

    began = perf_counter()
    await asyncio.gather(*map(caller, shares))
    return perf_counter() - began


def race(
    contenders: Mapping[str, tuple[Contender, Iterator[Any]]],
    runner: asyncio.Runner | None,
    *,
    callers: int = 1,
    calls: int,
    rounds: int,
) -> dict[str, Timing]:
    """Each contender comes with its arguments. With no runner, the callers are threads."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name in random.sample(list(contenders), len(contenders)):
            call, arguments = contenders[name]
            shares = [list(islice(arguments, calls)) for _ in range(callers)]
            took = runner.run(_on_tasks(call, shares)) if runner else _on_threads(call, shares)
            times[name].append(took / (callers * calls) * 1e6)
    # The first round is a warm-up.
    first = next(iter(times.values()))[1:]
    return {
        name: Timing(median(own[1:]), median(a / b for a, b in zip(own[1:], first, strict=True)))
        for name, own in times.items()
    }


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row("---", *["---:"] * (len(columns) - 1))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
