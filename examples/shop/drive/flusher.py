"""Runs the flusher, and kills it at random."""

import random
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
import redis
from driver.crowd import Crowd
from servers import Server, eventually

CASES = ("flusher killed before its commit", "flusher killed after its commit")
# Each of the flusher's batches stalls just before it commits, so that many kills land inside one.
# It then waits for as long as the driver holds a lock.
STALL = """
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_sleep(0.15); PERFORM pg_advisory_xact_lock_shared(0); RETURN NULL; END';
CREATE TRIGGER stall AFTER INSERT ON shop_viewcount FOR EACH STATEMENT
WHEN (current_setting('application_name') = 'flusher') EXECUTE FUNCTION stall();
"""
_SESSIONS = "FROM pg_stat_activity WHERE application_name = 'flusher'"


class Flusher:
    def __init__(
        self,
        start: Callable[[], subprocess.Popen[bytes]],
        database: psycopg.Connection[Any],
        cache: Server,
    ) -> None:
        self._start, self._database, self._cache = start, database, cache
        self._rolls_back = False

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._start() as process:
            try:
                yield
                if process.poll() is not None:
                    raise RuntimeError(f"the flusher ended by itself, with {process.returncode}")
            finally:
                process.kill()

    def live_and_die(self, crowd: Crowd) -> None:
        with ExitStack() as stack:
            with self.running():
                while not self._is_connected() and not crowd.wait(0.05):
                    pass
                crowd.wait(random.uniform(0, 1))
                # Chance alone could leave a case unmet in a short run.
                if not all(crowd.seen[case] for case in CASES):
                    stack.enter_context(self._commits_held())
                    while not self._is_held() and not crowd.wait(0.01):
                        pass
            crowd.note("flusher killed")
            # PostgreSQL finishes a dead client's statement, unless it is told to end the session.
            self._rolls_back = not (self._rolls_back and crowd.seen[CASES[0]])
            if self._rolls_back:
                self._database.execute(f"SELECT pg_terminate_backend(pid) {_SESSIONS}")
        eventually("the flusher's sessions end", lambda: not self._is_connected())
        with suppress(redis.RedisError):
            for view in self._last_taken():
                query = "SELECT FROM shop_viewreceipt WHERE id = %s"
                crowd.note(CASES[self._database.execute(query, [view]).rowcount])

    def _is_connected(self) -> bool:
        return self._database.execute(f"SELECT {_SESSIONS}").rowcount > 0

    @contextmanager
    def _commits_held(self) -> Iterator[None]:
        self._database.execute("SELECT pg_advisory_lock(0)")
        try:
            yield
        finally:
            self._database.execute("SELECT pg_advisory_unlock(0)")

    def _is_held(self) -> bool:
        query = f"SELECT {_SESSIONS} AND wait_event = 'advisory'"
        return self._database.execute(query).rowcount > 0

    def _last_taken(self) -> list[str]:
        """The newest view that a flusher took and didn't acknowledge, if there is one."""
        client = self._cache.client
        id = client.xpending("views", "flushers")["max"]
        return [fields["view"] for _, fields in client.xrange("views", id, id)] if id else []
