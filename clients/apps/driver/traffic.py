"""Readers and writers over HTTP. Every answer is judged as it arrives."""

import json
import random
import time
from functools import partial
from http.client import HTTPConnection
from typing import Any
from uuid import uuid4

from .crowd import Crowd
from .history import LANGUAGES, Product, State

READERS = 16
WRITERS = 2
STALE_MS = 500
# The server counts whole milliseconds.
_STALE_SECONDS = (STALE_MS + 2) / 1000
# A run that never meets one of these has proved nothing about it.
CASES = (
    *(f"{view} in {language}" for view in ("products", "teasers") for language in LANGUAGES),
    *("stale products", "stale teasers", "absent", "made up", "created", "changed", "deleted"),
)


class Traffic(Crowd):
    def __init__(self, port: int, products: list[Product]) -> None:
        super().__init__(port)
        self.oldest_ms = 0.0
        self._products = products

    def run(self, seconds: float) -> None:
        steps = [partial(self._read, products=self._products)] * READERS
        steps += [partial(self._write, products=self._products[n::WRITERS]) for n in range(WRITERS)]
        with self.repeating(steps):
            self.wait(seconds)
            self.meet(CASES)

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
        self.note("reads")
        for product, value in zip(wanted, answer if shelf else [answer], strict=True):
            allowed = product.allowed(began, ended)
            matches = [s for s in allowed if product.shown(s.version, view, language) == value]
            if not matches:
                versions = [state.version for state in allowed]
                self.fail(f"{path} in {language} gave {value}; the right versions are {versions}")
            elif value is None:
                self.note("made up" if draw < 0.05 else "absent")
            else:
                self.note(f"{view} in {language}")
                if (age := began - matches[0].replaced) > 0:
                    self.note(f"stale {view}")
                    with self.lock:
                        self.oldest_ms = max(self.oldest_ms, age * 1000)

    def _write(self, connection: HTTPConnection, products: list[Product]) -> None:
        product = random.choice(products)
        path, version = f"/products/{product.id}", len(product.states)
        exists = product.states[-1].version is not None
        if exists and random.random() < 0.1:
            product.states.append(State(None, time.monotonic()))
            _request(connection, "DELETE", path)
            product.written(time.monotonic(), stale=0)
            self.note("deleted")
        else:
            product.states.append(State(version, time.monotonic()))
            _request(connection, "PUT", path, body=product.row(version))
            product.written(time.monotonic(), _STALE_SECONDS)
            self.note("changed" if exists else "created")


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
