"""Runs each scenario on every client of both packages, against every kind of deployment.

A scenario that makes sense only for some says so: `@pytest.mark.only("cluster", "ioredis")`. A
scenario's mark adds to its file's.

The Go and Java packages run the scenarios when CACHESHIELD_DRIVERS names them, apart from those
that `lacks/<driver>.txt` lists as patterns of test ids, each under a comment with the reason.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest
from apps import CHOSEN, DRIVERS, WORKERS, App, Worker
from servers import KINDS, Standalone, eventually


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    only = {name for mark in metafunc.definition.iter_markers("only") for name in mark.args}
    if "driver" in metafunc.fixturenames:
        is_for_all = only.isdisjoint(WORKERS)
        metafunc.parametrize("driver", [name for name in WORKERS if is_for_all or name in only])
    if "kind" in metafunc.fixturenames:
        metafunc.parametrize("kind", [name for name in KINDS if name in only] or list(KINDS))


@cache
def _lacks(driver: str) -> list[str]:
    path = Path(__file__).with_name("lacks") / f"{driver}.txt"
    lines = [] if driver in DRIVERS else path.read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def _is_chosen(item: pytest.Item) -> bool:
    driver = item.callspec.params.get("driver") if hasattr(item, "callspec") else None
    if driver is None:
        return not set(CHOSEN).isdisjoint(DRIVERS)
    name = f"{item.path.name}::{item.name}"
    return driver in CHOSEN and not any(fnmatchcase(name, f"{each}*") for each in _lacks(driver))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = filter(_is_chosen, items)


@pytest.fixture(scope="session")
def deployments() -> Iterator[Callable[[str], Standalone]]:
    """Gives the shared deployment of a kind, rid of whatever earlier scenarios left on it."""
    shared: dict[str, Standalone] = {}

    def deployment(kind: str) -> Standalone:
        # A flush voids a load, but it runs on until its time is up, and changes what others hear.
        if kind in shared and shared[kind].renew().has_loads():
            shared.pop(kind).close()
        if kind not in shared:
            shared[kind] = KINDS[kind]()
        return shared[kind].renew()

    yield deployment
    for each in shared.values():
        each.close()


def _load_classes(worker: Worker) -> None:
    """A JVM's first calls can outlast the short timeouts of whichever scenario comes first."""
    with Standalone() as redis:
        App(worker, redis).warm().close()


@pytest.fixture(scope="session")
def workers() -> Iterator[Callable[..., Worker]]:
    """One worker for each driver and number, started on demand and replaced if it has died."""
    running: dict[tuple[str, int], Worker] = {}

    def worker(driver: str, number: int = 0) -> Worker:
        if (driver, number) not in running or running[driver, number].process.poll() is not None:
            running[driver, number] = Worker(driver)
            if driver == "java":
                _load_classes(running[driver, number])
        return running[driver, number]

    yield worker
    for each in running.values():
        each.kill()


@pytest.fixture
def redis(
    request: pytest.FixtureRequest, deployments: Callable[[str], Standalone], kind: str
) -> Iterator[Standalone]:
    if mark := request.node.get_closest_marker("own_servers"):
        with KINDS[kind](**mark.kwargs) as deployment:
            yield deployment
    else:
        yield deployments(kind)


@pytest.fixture
def start_on(workers: Callable[..., Worker], redis: Standalone) -> Iterator[Callable[..., App]]:
    """Starts an application on a driver. Those with the same `process` share a worker.

    A command that the documented ACL denies fails the scenario, even if its sender carried on.
    """
    apps: list[App] = []
    with ExitStack() as stack:

        def start(driver: str, process: int = 0, **settings: Any) -> App:
            app = App(workers(driver, process), redis, **settings)
            stack.callback(app.close)
            apps.append(app)
            return app

        yield start
        # A call that outlived its scenario would send commands and log lines into the next.
        eventually("the scenario's calls end", lambda: not sum(app.wind_up() for app in apps))
    assert [denied for server in redis.servers for denied in server.refusals()] == []


@pytest.fixture
def start(start_on: Callable[..., App], driver: str) -> Callable[..., App]:
    return lambda **settings: start_on(driver, **settings)


@pytest.fixture
def hasty(start: Callable[..., App]) -> Callable[..., App]:
    """Starts an application that gives up on Redis quickly."""
    quick = {"client": {"socket_timeout": 1}, "redis_timeout": "1s", "breaker_failures": 1}
    return lambda **settings: start(**quick | settings)


@pytest.fixture
def app(start: Callable[..., App]) -> App:
    return start()


@pytest.fixture
def limit() -> dict[str, Any]:
    """One load at a time, under a new name, since a limit's places and history outlast a flush."""
    return {"name": uuid4().hex, "loads": 1}
