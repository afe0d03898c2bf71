"""Sends the reads that start in one turn of an event loop as one command, if their options agree.

A cluster has no use for it, since no command spans slots. There, as for fills, the connection
writes a turn's commands at once.
"""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .._call import Call
from .._link import Crowded, Outage
from .._loops import keeper
from .commands import Commands
from .sender import Sender
from .tickets import Tickets

_MOST_READS = 64
"""Nobody is answered until the whole reply is in, so large values must not make it too long."""
_STEP = 0.01
"""Calls share a command's DEADLINE only if theirs fall in the same step of this many seconds."""


@dataclass(slots=True)
class _Batch:
    alike: object
    last: Call
    """The one with the latest deadline."""
    until: float
    """The end of its deadlines' step."""
    first_ticket: int
    keys: list[str] = field(default_factory=list)
    futures: list[asyncio.Future[Any]] = field(default_factory=list)

    def answer(self, answers: list[Any]) -> None:
        for future, answer in zip(self.futures, answers, strict=True):
            if not future.done():
                future.set_result(answer)


class Gatherer:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        sender: Sender,
        commands: Commands,
        inbox: bytes,
        tickets: Tickets,
    ) -> None:
        self._loop = loop
        self._sender = sender
        self._commands = commands
        self._inbox = inbox
        self._tickets = tickets
        self._open: dict[object, _Batch] = {}
        self._latest: _Batch | None = None
        """The open batch that the last read joined, which the next one usually fits too."""
        self._reads = 0
        """Those of this turn."""
        self._crowded = False
        """Whether the last turn that had a read had several."""

    def join(self, call: Call, key: str) -> asyncio.Future[Any] | None:
        """Issues the key's ticket, and promises the reply's fields. None if the read goes alone.

        The future may give an outage's error, or None if the read must go alone after all.
        """
        self._reads += 1
        if self._reads == 1:
            self._loop.call_soon(self._end_turn)
            # Gathering takes a turn of the loop, which a read that is probably alone is spared.
            if not self._crowded:
                return None
        batch = self._latest
        if batch is None or not (
            batch.last.policy is call.policy
            and batch.last.read is call.read
            and batch.last.deadline <= call.deadline < batch.until
        ):
            batch = self._latest = self._batch_for(call)
        if call.deadline > batch.last.deadline:
            batch.last = call
        keys, future = batch.keys, self._loop.create_future()
        self._tickets.assign(call, key, batch.first_ticket + len(keys))
        keys.append(key)
        batch.futures.append(future)
        if len(keys) == _MOST_READS:
            self._shut(batch)
        return future

    def _batch_for(self, call: Call) -> _Batch:
        step = call.deadline // _STEP
        alike = call.read, call.policy.timeout, step
        if (batch := self._open.get(alike)) is None:
            batch = _Batch(alike, call, (step + 1) * _STEP, self._tickets.reserve())
            self._open[alike] = batch
            keeper().spawn(self._send(batch)).add_done_callback(partial(self._ended, batch))
        return batch

    def _end_turn(self) -> None:
        self._crowded, self._reads = self._reads > 1, 0

    async def _send(self, batch: _Batch) -> None:
        self._shut(batch)
        options = self._commands.read_options(batch.last, self._inbox, batch.first_ticket)
        send, keys, timeout = self._sender.send_shared, batch.keys, batch.last.policy.timeout
        try:
            if len(keys) == 1:
                replies = [await send(self._commands.read(keys[0], options), timeout)]
            else:
                replies = await send(self._commands.batch_read(keys, options), timeout)
        except (Outage, Crowded) as error:
            batch.answer([error] * len(batch.keys))
        except Exception:
            # A refusal such as WRONGTYPE doesn't say whose it is.
            batch.answer([None] * len(batch.keys))
        else:
            batch.answer([None if isinstance(each, Exception) else each for each in replies])

    def _ended(self, batch: _Batch, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception():
            self._shut(batch)
            batch.answer([None] * len(batch.keys))

    def _shut(self, batch: _Batch) -> None:
        self._latest = None
        if self._open.get(batch.alike) is batch:
            del self._open[batch.alike]
