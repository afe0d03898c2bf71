"""Customers who read and a manager who raises prices. Every answer is judged as it arrives."""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from uuid import uuid4

from driver.crowd import Crowd, Step

from .browser import Browser

CASES = (
    *("product hit", "listing hit", "home hit", "account hit", "sent to log in"),
    *("made-up product", "price change", "view count"),
)


class Visitors(Crowd):
    def __init__(self, port: int, products: list[tuple[str, str, int]], password: str) -> None:
        super().__init__(port)
        self.views: Counter[str] = Counter()
        """The product pages that have been answered."""
        self.last_old_price = 0.0
        """When the last request began that got an old price while those were excused."""
        self._asked: Counter[str] = Counter()
        self._last_count: dict[str, int] = {}
        self._categories = {slug: category for slug, category, _ in products}
        self._slugs = list(self._categories)
        # Prices only rise, so a price is old if it is below the last one that was confirmed.
        self._confirmed = {slug: price for slug, _, price in products}
        self._offered = dict(self._confirmed)
        self._excused: dict[str, int] = {}
        self._changing = threading.Lock()
        self._manager, *self._customers = (Browser() for _ in range(5))
        with self.connect() as connection:
            self._manager.log_in(connection, "manager", password)
            for number, customer in enumerate(self._customers[1:], 1):
                customer.log_in(connection, f"customer{number}", password)

    def steps(self) -> list[Step]:
        return [self._change_price, *(partial(self._visit, each) for each in self._customers * 2)]

    def prices(self) -> dict[str, int]:
        return dict(self._confirmed)

    @contextmanager
    def prices_held(self) -> Iterator[None]:
        with self._changing:
            yield

    def excuse(self, prices: dict[str, int]) -> None:
        """Requests that overlap the time until the next call may show prices as old as these."""
        self._excused = prices

    def _change_price(self, connection: HTTPConnection) -> None:
        slug = random.choice(self._slugs)
        with self._changing:
            price = self._offered[slug] = self._offered[slug] + 1
            self._manager.request(connection, f"/products/{slug}/price", 204, {"price": price})
            self._confirmed[slug] = price
        self.note("price change")
        self._product(self._manager, connection, slug)
        self.wait(0.02)

    def _visit(self, browser: Browser, connection: HTTPConnection) -> None:
        slug, draw = random.choice(self._slugs), random.random()
        if draw < 0.5:
            self._product(browser, connection, slug)
        elif draw < 0.65:
            self._page(
                browser, connection, "listing", f"/categories/{self._categories[slug]}", slug
            )
        elif draw < 0.7:
            self._page(browser, connection, "home", "/", min(self._slugs))
        elif draw < 0.85:
            self._account(browser, connection)
        elif draw < 0.95:
            self._view_count(browser, connection, slug)
        else:
            browser.request(connection, f"/products/{uuid4()}", 404)
            self.note("made-up product")

    def _product(self, browser: Browser, connection: HTTPConnection, slug: str) -> None:
        with self.lock:
            self._asked[slug] += 1
        self._page(browser, connection, "product", f"/products/{slug}", slug)
        with self.lock:
            self.views[slug] += 1

    def _page(
        self, browser: Browser, connection: HTTPConnection, kind: str, path: str, wanted: str
    ) -> None:
        began, excused, confirmed = time.monotonic(), self._excused, self.prices()
        text, response = browser.request(connection, path)
        self.note(f"{kind} {'hit' if 'Age' in response.headers else 'render'}")
        shown = {slug: int(price) for slug, price in re.findall(r'id="(.+?)">(\d+)\.00<', text)}
        if "max-age=0" not in response.headers["Cache-Control"]:
            self.fail(f"a browser would keep {path} after its price had changed")
        if wanted not in shown:
            self.fail(f"{path} has no price for {wanted}: {text!r}")
        for slug, price in shown.items():
            least, most = (excused or self._excused or confirmed)[slug], self._offered[slug]
            if not min(least, confirmed[slug]) <= price <= most:
                self.fail(f"{path} shows {slug} at {price}, not from {least} to {most}")
            elif price < confirmed[slug]:
                self.note("old price just after the outage")
                with self.lock:
                    self.last_old_price = max(self.last_old_price, began)

    def _account(self, browser: Browser, connection: HTTPConnection) -> None:
        # Everybody moves to the same new URL twice a second, and so races for a cold page.
        path = f"/account?at={int(time.monotonic() * 2)}"
        text, response = browser.request(connection, path, 200 if browser.user else 302)
        if browser.user is None:
            self.note("sent to log in")
        elif f"Hello, {browser.user}<" in text:
            self.note(f"account {'hit' if 'Age' in response.headers else 'render'}")
        else:
            self.fail(f"{browser.user} got another's page: {text!r}")

    def _view_count(self, browser: Browser, connection: HTTPConnection, slug: str) -> None:
        least = max(self.views[slug], self._last_count.get(slug, 0))
        count = json.loads(browser.request(connection, f"/products/{slug}/views")[0])["views"]
        if count is None:
            self.note("view count unknown")
        elif least <= count <= self._asked[slug]:
            self.note("view count")
            with self.lock:
                self._last_count[slug] = max(count, self._last_count.get(slug, 0))
        else:
            self.fail(f"{slug} has {count} views, not from {least} to {self._asked[slug]}")
