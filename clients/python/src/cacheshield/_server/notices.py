"""Passes what one inbox connection hears about copies on to the local tier."""

from typing import Any

from .._call import Call, tick
from .._link import Link
from .._local import LocalTier, Session


class Notices:
    def __init__(self, local: LocalTier, link: Link, prefix: str) -> None:
        self._local = local
        self._link = link
        self._prefix = prefix
        self._session: Session | None = None
        self._opened = 0

    def take(self, answer: Any, asked: float) -> Any:
        """Returns the rest of the answer to a read of the inbox: the tickets' deliveries."""
        if not self._local.on:
            return answer
        deliveries, number, count, names = answer
        if self._session is None or self._session.id != number:
            self.close()
            self._session, self._opened = self._local.open(Session(number, count)), tick()
        keys = [self._link.text(name).removeprefix(self._prefix) for name in names]
        self._local.hear(self._session, count, keys, asked)
        return deliveries

    def missed_by(self, call: Call) -> None:
        """The call's server has no such inbox, so this one may be on a former primary."""
        if (session := self._session) is not None and call.began > self._opened:
            self._local.empty(session)

    def close(self) -> None:
        if (session := self._session) is not None:
            self._local.close(session)
