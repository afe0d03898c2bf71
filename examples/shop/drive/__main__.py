"""Starts and seeds the shop on servers of its own, drives it, and fails if anything was wrong."""

import argparse
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import psycopg
from driver.crowd import listed
from driver.postgres import environment_of, postgres
from driver.shops import GUNICORN, running
from servers import HOST, Server, eventually

from .flusher import CASES as FLUSHER_CASES
from .flusher import STALL, Flusher
from .incidents import Incidents
from .visitors import CASES, Visitors

FOLDER = Path(__file__).parents[1]
MANAGE = [sys.executable, str(FOLDER / "manage.py")]
WORKERS = 4
OUTAGE, RECOVERY = 5, 3
# The append-only file keeps the queued views through a crash. It keeps the old pages too.
REDIS_CONFIG = "appendonly yes\nappendfsync always\nmaxmemory-policy volatile-lru"

Database = psycopg.Connection[Any]


def counted(database: Database) -> dict[str, int]:
    return dict(database.execute("SELECT slug, total FROM shop_viewcount").fetchall())


def outage(visitors: Visitors, database: Database, cache: Server) -> None:
    with visitors.prices_held():
        before = visitors.prices()
    cache.stop()
    visitors.wait(1)  # The flusher may still commit a batch.
    stored = sum(counted(database).values())
    visitors.wait(OUTAGE - 1)
    direct = sum(counted(database).values()) - stored
    # A later change would hide an invalidation that was lost.
    with visitors.prices_held():
        changed = sum(price != before[slug] for slug, price in visitors.prices().items())
        visitors.excuse(before)
        cache.start()
        returned = time.monotonic()
        visitors.wait(RECOVERY)
        visitors.excuse({})
        visitors.wait(2)
    if not (direct and changed):
        visitors.fail(f"in the outage, {direct} views were stored and {changed} prices changed")
    print(f"Redis was down for {OUTAGE} s, and {changed} products changed their price meanwhile.")
    print(f"  In its last {OUTAGE - 1} s, {direct:,} views went straight to the database.")
    late = max(0, visitors.last_old_price - returned)
    print(f"  Prices were right {late:.2f} s after its return, of the {RECOVERY} s allowed.")


def drive(
    visitors: Visitors, flusher: Flusher, database: Database, cache: Server, seconds: float
) -> list[str]:
    """What went wrong."""
    database.execute(STALL)
    with visitors.repeating([*visitors.steps(), lambda _: flusher.live_and_die(visitors)]):
        visitors.wait(seconds)
        visitors.meet(CASES)
        if not cache.client.info("cacheshield")["cacheshield_guard_rejections"]:
            visitors.fail("the guard rejected no slug")
        if not visitors.faults:
            outage(visitors, database, cache)
        visitors.meet(FLUSHER_CASES)
    with flusher.running():
        eventually("the queue is empty", lambda: not cache.client.xlen("views"))
    totals = counted(database)
    print(f"Traffic: {listed(visitors.seen)}")
    print(f"Views: {visitors.views.total():,} served, {sum(totals.values()):,} in the database.")
    if not visitors.faults and totals != visitors.views:
        return [f"the database counts {totals}, but the shop served {dict(visitors.views)}"]
    return visitors.faults


def run(seconds: float, browse: bool, log: IO[str] | None) -> list[str]:
    password = secrets.token_urlsafe(9)
    with postgres() as database, closing(Server(REDIS_CONFIG)) as cache:
        environment = {**os.environ, **environment_of(database)} | {
            "REDIS_URL": f"redis://{HOST}:{cache.port}",
            "SECRET_KEY": secrets.token_urlsafe(),
            "SHOP_PASSWORD": password,
        }
        for command in (["migrate", "--verbosity=0"], ["seed"], ["warm"]):
            subprocess.run([*MANAGE, *command], env=environment, check=True)
        products = database.execute(
            "SELECT slug, category, price::int FROM shop_product"
        ).fetchall()
        if cold := [slug for slug, _, _ in products if not cache("EXISTS", f":1:product:{slug}")]:
            return [f"the warm-up left out {cold}"]
        named = environment | {"PGAPPNAME": "flusher"}
        command = [*MANAGE, "flush_views"]
        start = partial(subprocess.Popen, command, env=named, stderr=log, process_group=0)
        flusher = Flusher(start, database, cache)
        with running(GUNICORN, FOLDER, WORKERS, environment, log) as shop:
            print(f"The shop is at http://{HOST}:{shop.port}/, with {WORKERS} workers.", flush=True)
            if browse:
                print(f"Log in as customer1 with the password {password}")
                print(f"Its Redis: redis-cli -p {cache.port}")
                psql = "psql -h {PGHOST} -p {PGPORT} -U {PGUSER} {PGDATABASE}".format(**environment)
                print(f"Its database: {psql}", flush=True)
                with suppress(KeyboardInterrupt), flusher.running():
                    signal.pause()
                return []
            visitors = Visitors(shop.port, products, password)
            incidents = Incidents(shop.port, database, cache, [slug for slug, _, _ in products])
            return drive(visitors, flusher, database, cache, seconds) or incidents.stage()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=30, help="seconds before the outage")
    parser.add_argument("--browse", action="store_true", help="serve until Ctrl-C, with no drive")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The outage fills the shop's log, so it is shown only if the drive fails.
    with tempfile.TemporaryFile("a+") as log:
        try:
            if faults := run(given.duration, given.browse, None if given.browse else log):
                sys.exit("\n".join(faults))
        except BaseException:
            log.seek(0)
            sys.stderr.write(log.read())
            raise
    if not given.browse:
        print("No faults.")


main()
