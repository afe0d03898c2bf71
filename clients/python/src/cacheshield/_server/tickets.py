"""Brings the answers that an inbox delivers to the calls that hold their tickets."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from .._call import WAIT, Call
from .._runtime import Runtime

KEYS_AT_ONCE = 500
"""The most in one read. Each read has that many numbers, so issuing them takes no lock."""
_ASK_AGAIN = (WAIT, None, None, 0)


class Tickets:
    """A ticket is on record from before its read is sent until its wait or its lease is over."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self.reserve = itertools.count(0, KEYS_AT_ONCE).__next__
        """Gives the first of a read's numbers."""
        self._holders: dict[int, tuple[Call, str]] = {}

    def issue(self, call: Call, keys: Sequence[str]) -> int:
        """Numbers the keys in order, and returns the first number."""
        ticket = first = self.reserve()
        for key in keys:
            self.assign(call, key, ticket)
            ticket += 1
        return first

    def assign(self, call: Call, key: str, ticket: int) -> None:
        self._holders[ticket], call.tickets[key] = (call, key), ticket

    def forget(self, ticket: int) -> None:
        self._holders.pop(ticket, None)

    def deliver(self, deliveries: Iterable[tuple[Any, list[int]]]) -> list[int]:
        """Returns the tickets that were granted a lease that nobody awaits."""
        unwanted = []
        with self._lock:
            for answer, tickets in deliveries:
                granted = not isinstance(answer, Exception) and answer[2] is not None
                for ticket in tickets:
                    if not self._post(ticket, answer, granted) and granted:
                        unwanted.append(ticket)
        return unwanted

    def lose_all(self) -> None:
        """Has every call ask again, since a redirect can take a ticket to any primary."""
        with self._lock:
            for ticket, (call, _) in self._holders.copy().items():
                if ticket not in call.mail:
                    self._post(ticket, _ASK_AGAIN)

    def recall(self, call: Call) -> dict[str, int]:
        """Takes back the tickets that the call is not using. If it goes on, it asks again."""
        with self._lock:
            unused = {
                key: ticket
                for key, ticket in call.tickets.copy().items()
                if self._holders.get(ticket) == (call, key)
            }
            for ticket in unused.values():
                self._post(ticket, _ASK_AGAIN)
        return unused

    async def collect(self, call: Call, timeout: float) -> dict[str, Any]:
        """The answers that have come for the call, or else the first within `timeout`."""
        until = call.clock() + timeout
        while True:
            with self._lock:
                mail, call.mail = call.mail, {}
                call.bell = bell = self._runtime.flag()
            answers = {
                key: a for ticket, (key, a) in mail.items() if call.tickets.get(key) == ticket
            }
            if answers or not timeout or not await bell.wait(until - call.clock()):
                return answers

    def _post(self, ticket: int, answer: Any, granted: bool = False) -> bool:
        if holder := self._holders.get(ticket) if granted else self._holders.pop(ticket, None):
            call, key = holder
            call.mail[ticket] = key, answer
            if call.bell is not None:
                call.bell.set()
        return holder is not None
