"""Python, Node, Go and Java on the same keys. `make test-languages` runs these."""

import pytest
from apps import CHOSEN, MISS, Start
from servers import Standalone, eventually

LANGUAGES = ["threads", "ioredis", "go", "java"]

__test__ = set(LANGUAGES) <= set(CHOSEN)
"""They need all four workers, so they are collected only when CACHESHIELD_DRIVERS names those."""

VALUE = {
    "text": 'é😀 <"&\\>\u2028\0',
    "numbers": [0, -1.5, 2**53 - 1],
    "flags": [True, None],
    "": {},
}


def test_eight_processes_of_fifty_callers_cause_one_load(
    start_on: Start, redis: Standalone
) -> None:
    apps = [start_on(driver, process=at) for driver in LANGUAGES for at in range(2)]
    assert len({app.worker.process.pid for app in apps}) == 8
    crowds = [app.crowd(["k"] * 50) for app in apps]
    redis.await_waiters(399)
    (loader,) = eventually("a loader begins", lambda: [app for app in apps if app.loads])
    loader.next_load().finish(VALUE)
    assert [crowd.value for crowd in crowds] == [[VALUE] * 50] * 8
    assert sum(len(app.loads) for app in apps) == 1


@pytest.mark.only("standalone")
def test_each_reads_the_values_and_absences_of_the_others(start_on: Start) -> None:
    apps = {driver: start_on(driver) for driver in LANGUAGES}
    for driver, app in apps.items():
        assert app.get(driver, returns=VALUE).value == VALUE
        assert app.get(f"no {driver}", returns=None).value is None
    for app in apps.values():
        for driver in LANGUAGES:
            assert app.get(driver, returns="reloaded").value == VALUE
            assert app.get(f"no {driver}", returns="reloaded").value is None


@pytest.mark.only("standalone", "cluster")
def test_each_invalidates_the_tags_of_the_others(start_on: Start) -> None:
    apps = {driver: start_on(driver, prefix="p:") for driver in LANGUAGES}
    for writer in apps.values():
        for driver, app in apps.items():
            assert app.get(driver, returns=1, tags=["é"]).value == writer.peek(driver).value == 1
        assert writer.invalidate_tags(["é"]).value is None
        assert [app.peek(driver).value for driver, app in apps.items()] == [MISS] * 4
