"""Runs the shop on servers of its own, prints what happened, and fails if anything was wrong."""

import argparse
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import uuid4

import psycopg
from servers import HOST, Server, eventually

from .crowd import listed
from .history import Product, State
from .postgres import environment_of, postgres
from .shops import running
from .traffic import STALE_MS, Traffic

WORKERS = 3
# Every statement stalls after taking its snapshot, so that loads often return a row that has since
# changed.
_SCHEMA = """
CREATE TABLE product_row (
    id uuid PRIMARY KEY, version integer NOT NULL, name_en text NOT NULL, name_de text NOT NULL
);
CREATE VIEW product AS SELECT * FROM product_row WHERE (SELECT pg_sleep(random() / 50)) IS NOT NULL;
"""
_BUSY = """
SELECT state, query FROM pg_stat_activity
WHERE backend_type = 'client backend' AND state <> 'idle' AND pid <> pg_backend_pid()
"""
# With any of these, right answers might have come from the database alone.
_TROUBLE = ("direct_load", "load_failed", "redis_error", "unreadable")


def stock(database: psycopg.Connection[Any]) -> list[Product]:
    """40 products, and 10 that the guard has yet to hear of."""
    database.execute(_SCHEMA)
    products = [Product(str(uuid4()), [State(0)]) for _ in range(40)]
    for product in products:
        row = (product.id, *product.row(0).values())
        database.execute("INSERT INTO product VALUES (%s, %s, %s, %s)", row)
    return products + [Product(str(uuid4())) for _ in range(10)]


def trial(seconds: float) -> list[str]:
    """What went wrong."""
    with postgres() as database, closing(Server()) as cache:
        products = stock(database)
        environment = environment_of(database) | {
            "REDIS_URL": f"redis://{HOST}:{cache.port}",
            "STALE_AFTER_CHANGE": f"{STALE_MS}ms",
        }
        folder = Path(__file__).parents[1] / "express_shop"
        with running(["node", "server.mjs"], folder, WORKERS, environment) as shop:
            traffic = Traffic(shop.port, products)
            traffic.run(seconds)
            faults = traffic.faults
            try:
                eventually("idle connections", lambda: not database.execute(_BUSY).fetchall())
            except AssertionError:
                faults.append(f"connections never went idle: {database.execute(_BUSY).fetchall()}")
            reports = shop.stop()
        stats = cache.client.info("cacheshield")

    events = sum((Counter(report["events"]) for report in reports), Counter[str]())
    out = sum(report["connections_out"] for report in reports)
    served = sum("hit" in report["events"] for report in reports)
    checks = {
        f"{len(reports)} of {WORKERS} workers ended cleanly": len(reports) == WORKERS,
        f"only {served} of the workers served hits": served > 1,
        f"{out} connections were never returned to their pool": out == 0,
        "nothing was loaded in the background": events["background_load"] > 0,
        "the guard rejected no id": stats["cacheshield_guard_rejections"] > 0,
        **{f"{events[event]} events of {event}": not events[event] for event in _TROUBLE},
    }
    faults += [fault for fault, passed in checks.items() if not passed]

    print(f"{seconds:g} s, {WORKERS} workers, {len(faults)} faults, {out} connections out")
    print(f"  traffic: {listed(traffic.seen)}\n  events: {listed(events)}")
    print(f"  oldest stale answer: {traffic.oldest_ms:.0f} ms of the {STALE_MS} allowed")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=60, help="seconds of load")
    sys.exit("\n".join(trial(parser.parse_args().duration)) or None)


main()
