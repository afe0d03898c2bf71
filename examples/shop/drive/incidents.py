"""Breaks the database in three ways, and finds each cause with what `redis-cli` can ask."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from typing import Any

import psycopg
from servers import HOST, PATIENCE, Server, eventually

LIMIT, PLACES = "database", 4
# The thresholds of monitoring/alerts.yml.
SHARE_OF_GRANTS, REFUSALS_A_SECOND = 0.05, 1


def key_of(slug: str) -> str:
    return f":1:product:{slug}"


class Incidents:
    def __init__(
        self, port: int, database: psycopg.Connection[Any], cache: Server, slugs: list[str]
    ) -> None:
        self._port, self._database, self._cache = port, database, cache
        self._slugs = slugs
        self._faults: list[str] = []

    def stage(self) -> list[str]:
        """What the person on call would have missed."""
        broken, *others = self._slugs
        self._failing_loader(broken)
        self._hung_origin(others)
        for slug in self._slugs:
            eventually(f"{slug} is served again", lambda slug=slug: self._status(slug) == 200)
        return self._faults

    def _failing_loader(self, slug: str) -> None:
        self._begin([slug])
        with self._table_renamed():
            self._expect("the status with no table", self._status(slug), 500)
        failed = [load["key"] for load in self._loads("FAILED")]
        self._expect("CACHE.LOADS FAILED", failed, [key_of(slug)])
        self._alert("LoadsFailing", self._share("backoffs"), SHARE_OF_GRANTS)
        print(f"A table was renamed, and CACHE.LOADS FAILED named {', '.join(failed)}.")

    def _hung_origin(self, slugs: list[str]) -> None:
        self._begin(slugs)
        with ThreadPoolExecutor(len(slugs)) as requests, self._table_locked():
            began = time.monotonic()
            # A worker whose threads are all stuck keeps its other requests from Redis.
            for slug in slugs:
                before = self._reads()
                requests.submit(self._status, slug)
                self._await_read(before)
                if self._count("limit_refused") >= PLACES:
                    break
            refusals = self._count("limit_refused") / (time.monotonic() - began)
            self._alert("LimitFull", refusals, REFUSALS_A_SECOND)
            running = self._loads("RUNNING")
            self._expect("the limits", [load["limit"] for load in running], [LIMIT] * PLACES)
            hung = {load["key"] for load in running}
            self._expect("keys that nobody asked for", hung - set(map(key_of, slugs)), set())
            print(f"A table was locked, and {', '.join(sorted(hung))} filled the limit.")

            eventually("the loads overrun", lambda: self._count("overruns") >= PLACES)
            overran = {load["key"] for load in self._loads("SLOW") if load["state"] == "overran"}
            self._expect("hung keys that CACHE.LOADS SLOW lacks", hung - overran, set())
            self._alert("OriginHung", self._share("overruns"), SHARE_OF_GRANTS)
            print(f"  CACHE.LOADS SLOW named them after {time.monotonic() - began:.0f} s.")

    @contextmanager
    def _table_renamed(self) -> Iterator[None]:
        self._database.execute("ALTER TABLE shop_product RENAME TO mislaid")
        try:
            yield
        finally:
            self._database.execute("ALTER TABLE mislaid RENAME TO shop_product")

    @contextmanager
    def _table_locked(self) -> Iterator[None]:
        with self._database.transaction():
            self._database.execute("LOCK TABLE shop_product")
            yield

    def _begin(self, slugs: list[str]) -> None:
        for slug in slugs:
            self._cache("CACHE.INVALIDATE", key_of(slug))
        self._cache("CACHE.RESETSTAT")

    def _status(self, slug: str) -> int:
        with closing(HTTPConnection(HOST, self._port, timeout=PATIENCE)) as connection:
            connection.request("GET", f"/products/{slug}")
            response = connection.getresponse()
            response.read()
            return response.status

    def _reads(self) -> int:
        return self._count("grants") + self._count("limit_refused")

    def _await_read(self, before: int) -> None:
        with suppress(AssertionError):
            eventually("a request reaches Redis", lambda: self._reads() > before, patience=0.2)

    def _loads(self, kind: str) -> list[dict[str, Any]]:
        rows = self._cache("CACHE.LOADS", kind, "COUNT", 100)
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in rows]

    def _count(self, name: str) -> int:
        return self._cache.client.info("cacheshield")[f"cacheshield_{name}"]

    def _share(self, name: str) -> float:
        return self._count(name) / self._count("grants")

    def _expect(self, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            self._faults.append(f"{what}: {found}, not {wanted}")

    def _alert(self, name: str, value: float, threshold: float) -> None:
        if value <= threshold:
            self._faults.append(f"Cacheshield{name} would be silent: {value} <= {threshold}")
