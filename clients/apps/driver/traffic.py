"""Readers and writers over HTTP. Every answer is judged as it arrives."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from typing import Any
from uuid import uuid4

from servers import HOST, PATIENCE

from .history import LANGUAGES, Product, State

READERS = 16
WRITERS = 2
STALE_MS = 500
# The server counts whole milliseconds.
_STALE_SECONDS = (STALE_MS + 2) / 1000
_REQUESTS_PER_CONNECTION = 20
# A run that never meets one of these has proved nothing about it.
CASES = (
    *(f"{view} in {language}" for view in ("products", "teasers") for language in LANGUAGES),
    *("stale products", "stale teasers", "absent", "made up", "created", "changed", "deleted"),
)


class Traffic:
    def __init__(self, port: int, products: list[Product]) -> None:
        self.faults: list[str] = []
        self.seen: Counter[str] = Counter()
        self.oldest_ms = 0.0
        self._port, self._products = port, products
        self._over = threading.Event()
        self._lock = threading.Lock()

    def run(self, seconds: float) -> None:
        """Goes on past `seconds` if the machine is too slow to have met every case by then."""
        jobs = [(self._read, self._products)] * READERS
        jobs += [(self._write, self._products[first::WRITERS]) for first in range(WRITERS)]
        threads = [threading.Thread(target=self._repeat, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            self._over.wait(seconds)
            deadline = time.monotonic() + PATIENCE
            while (unmet := self._unmet()) and not self._over.wait(0.1):
                if time.monotonic() > deadline:
                    self._fail(f"the run never met these cases: {unmet}")
        finally:
            self._over.set()
            for thread in threads:
                thread.join()

    def _unmet(self) -> list[str]:
        return [case for case in CASES if not self.seen[case]]

    def _fail(self, fault: str) -> None:
        self.faults.append(fault)
        self._over.set()

    def _note(self, case: str, age: float = 0) -> None:
        with self._lock:
            self.seen[case] += 1
            self.oldest_ms = max(self.oldest_ms, age * 1000)

    def _repeat(
        self, step: Callable[[HTTPConnection, list[Product]], None], products: list[Product]
    ) -> None:
        """A new connection now and then spreads the requests over the workers."""
        try:
            while not self._over.is_set():
                with closing(HTTPConnection(HOST, self._port, timeout=PATIENCE)) as connection:
                    for _ in range(_REQUESTS_PER_CONNECTION):
                        step(connection, products)
        except Exception as error:
            self._fail(f"{type(error).__name__}: {error}")

    def _read(self, connection: HTTPConnection, products: list[Product]) -> None:
        language, draw = random.choice(LANGUAGES), random.random()
        view = random.choice(("products", "teasers"))
        wanted = [random.choice(products)]
        if draw < 0.05:
            wanted = [Product(str(uuid4()))]
        path = f"/{view}/{wanted[0].id}"
        if shelf := draw > 0.9:
            view, wanted = "products", random.sample(products, 4)
            path = "/shelf?" + "&".join(f"id={product.id}" for product in wanted)

        began = time.monotonic()
        answer = _request(connection, "GET", path, language)
        ended = time.monotonic()
        self._note("reads")
        for product, value in zip(wanted, answer if shelf else [answer], strict=True):
            allowed = product.allowed(began, ended)
            matches = [s for s in allowed if product.shown(s.version, view, language) == value]
            if not matches:
                versions = [state.version for state in allowed]
                self._fail(f"{path} in {language} gave {value}; the right versions are {versions}")
            elif value is None:
                self._note("made up" if draw < 0.05 else "absent")
            else:
                self._note(f"{view} in {language}")
                if (age := began - matches[0].replaced) > 0:
                    self._note(f"stale {view}", age)

    def _write(self, connection: HTTPConnection, products: list[Product]) -> None:
        product = random.choice(products)
        path, version = f"/products/{product.id}", len(product.states)
        exists = product.states[-1].version is not None
        if exists and random.random() < 0.1:
            product.states.append(State(None, time.monotonic()))
            _request(connection, "DELETE", path)
            product.written(time.monotonic(), stale=0)
            self._note("deleted")
        else:
            product.states.append(State(version, time.monotonic()))
            _request(connection, "PUT", path, body=product.row(version))
            product.written(time.monotonic(), _STALE_SECONDS)
            self._note("changed" if exists else "created")


def _request(
    connection: HTTPConnection, method: str, path: str, language: str = "en", body: object = None
) -> Any:
    headers = {"Accept-Language": language, "Content-Type": "application/json"}
    connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
    response = connection.getresponse()
    text = response.read()
    if response.status != (204 if method != "GET" else 404 if text == b"null" else 200):
        raise RuntimeError(f"{method} {path} answered {response.status}: {text[:200]!r}")
    return json.loads(text) if text else None
