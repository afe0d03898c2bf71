"""Stops a blocking client from retrying our commands past their timeout.

A thread can't be interrupted, and a default redis-py client tries a hung server eleven times, for a
minute in all. It has no per-command setting for that, but it consults its backoff between any two
tries, on connecting too. So the backoff gets a wrapper, which changes nothing for other commands.
"""

import copy
import threading
from time import monotonic
from typing import Any

import redis
from redis.backoff import AbstractBackoff


class GaveUp(Exception):
    """Of no class that redis-py retries."""


class _Sending(threading.local):
    until: float | None = None


sending = _Sending()
"""`until` is set while this thread sends one of our commands."""


class _Bounded(AbstractBackoff):
    def __init__(self, backoff: Any) -> None:
        self._backoff = backoff

    def reset(self) -> None:
        self._backoff.reset()

    def compute(self, failures: int) -> float:
        delay: float = self._backoff.compute(failures)
        if sending.until is not None and monotonic() + delay >= sending.until:
            raise GaveUp(f"no reply in time; attempts: {failures}")
        return delay


def bound_retries(client: Any) -> None:
    retry = client.retry if isinstance(client, redis.RedisCluster) else client.get_retry()
    backoff = getattr(retry, "_backoff", None)
    if backoff is not None and not isinstance(backoff, _Bounded) and retry.get_retries():
        # Clients share the default policy, and open connections have added these to their copies.
        retry = copy.copy(retry)
        retry.update_supported_errors(client.get_connection_kwargs().get("retry_on_error") or [])
        retry._backoff = _Bounded(backoff)
        client.set_retry(retry)
