"""The reads. None blocks: one that has to wait gets its answer through the inbox."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from .._call import BUSY, DOWN, FULL, HIT, NOINBOX, PENDING, Call, Grant, Reply
from .._errors import UnavailableError
from .._link import Args, Command, Link
from .._runtime import Runtime
from .commands import Commands
from .inbox import Inbox, Inboxes
from .sender import Sender
from .tickets import KEYS_AT_ONCE

_NOTICE = 0.05
"""The time that an inbox's reader gets to notice that the server has closed it."""


class Reads:
    def __init__(
        self, link: Link, sender: Sender, commands: Commands, inboxes: Inboxes, runtime: Runtime
    ) -> None:
        self._link = link
        self._sender = sender
        self._commands = commands
        self._inbox = inboxes.current
        self._runtime = runtime

    def guards(self, call: Call, key: str) -> bool:
        guard = call.policy.guard
        return guard is not None and not call.batch and self._slot(key) == self._slot(guard.filter)

    async def one(self, call: Call, key: str, opens: bool = True) -> Reply:
        if not self._sender.admits(key):
            return Reply(DOWN)
        inbox = self._inbox()
        if call.read.beta is not None:
            # An early refresh is granted only to an open inbox, and a hit never asks for one.
            await inbox.open(key, call.remaining())
        try:
            gathered = None
            if inbox.serves(key):
                if inbox.gatherer is not None and call.policy.guard is None:
                    gathered = inbox.gatherer.join(call, key)
                if gathered is None:
                    inbox.tickets.assign(call, key, inbox.tickets.reserve())
            else:
                call.tickets.pop(key, None)
            doubtful = inbox.dropped and inbox.may_linger(key)
            answer = None if gathered is None else await gathered
            if answer is None:
                answer = await self._sender.send(
                    self._command(call, inbox, key), call.policy.timeout
                )
            elif isinstance(answer, Exception):
                raise self._sender.explain_element(key, answer, call.policy.timeout)
            reply = self._accept(call, inbox, key, answer)
            if doubtful:
                reply = _distrust(call, inbox, key, reply)
        except BaseException as error:
            self.withdraw(call)
            call.tickets.clear()
            if isinstance(error, UnavailableError):
                return Reply(DOWN)
            raise
        if reply.state == NOINBOX and opens:
            return (await self._with_inbox(call, {key: reply}))[key]
        return reply

    async def many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]:
        replies = await self._with_inbox(call, await self._ask_many(call, keys))
        # The grants that were delivered meanwhile belong in the same load.
        return replies | await self._collect(call, 0)

    async def wait(self, call: Call, timeout: float) -> dict[str, Reply]:
        # A batch can't use a lease that is delivered while its loader waits here, perhaps for it.
        for load in call.enclosing():
            self.withdraw(load.call)
        return await self._collect(call, timeout)

    def withdraw(self, call: Call) -> None:
        if call.tickets:
            inbox = self._inbox()
            inbox.withdraw(inbox.tickets.recall(call))

    async def peek(self, keys: Sequence[str], fresh: bool, timeout: float) -> dict[str, Reply]:
        asked = {k: self._commands.peek(k, fresh) for k in keys if self._sender.admits(k)}
        answers = await self._sender.send_all(list(asked.values()), timeout)
        _raise_refusal(answers)
        found = zip(asked, answers, strict=True)
        return {key: Reply(*a) for key, a in found if not isinstance(a, Exception)}

    async def _with_inbox(self, call: Call, replies: dict[str, Reply]) -> dict[str, Reply]:
        """Reads again the keys that answered `noinbox`: with an open inbox, or else without one."""
        inbox, attempt = self._inbox(), 0
        while keys := [key for key, reply in replies.items() if reply.state == NOINBOX]:
            if attempt == 1:
                await self._runtime.sleep(_NOTICE)
            for key in self._one_a_primary(keys):
                if attempt < 2:
                    await inbox.open(key, call.remaining())
                else:
                    inbox.do_without(key)
            if not call.remaining():
                raise call.expired(keys[0])
            attempt += 1
            if call.batch:
                replies |= await self._ask_many(call, keys)
            else:
                replies[keys[0]] = await self.one(call, keys[0], opens=False)
        return replies

    async def _ask_many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]:
        inbox, slots = self._inbox(), defaultdict(list)
        for key in keys:
            slots[self._slot(key)].append(key)
        groups = [group for group in slots.values() if self._sender.admits(group[0])]
        if call.read.beta is not None:
            for key in self._one_a_primary([group[0] for group in groups]):
                await inbox.open(key, call.remaining())
        batches = [
            group[at : at + KEYS_AT_ONCE]
            for group in groups
            for at in range(0, len(group), KEYS_AT_ONCE)
        ]
        commands = [
            self._commands.batch_read(batch, self._options(call, inbox, batch)) for batch in batches
        ]
        doubtful = [key for key in keys if inbox.may_linger(key)] if inbox.dropped else []
        outcomes = await self._sender.send_all(commands, call.policy.timeout)
        answers: dict[str, Any] = {}
        lost: dict[str, int] = {}
        for batch, outcome in zip(batches, outcomes, strict=True):
            if isinstance(outcome, Exception):
                lost |= {key: call.tickets.pop(key) for key in batch if key in call.tickets}
            else:
                answers |= dict(zip(batch, outcome, strict=True))
        inbox.withdraw(lost)
        replies = dict.fromkeys(keys, Reply(DOWN)) | self._accept_all(call, answers)
        _raise_refusal(outcomes)
        return replies | {key: _distrust(call, inbox, key, replies[key]) for key in doubtful}

    def _command(self, call: Call, inbox: Inbox, key: str) -> Command:
        options = self._commands.read_options(call, inbox.id, call.tickets.get(key))
        guard = call.policy.guard
        if guard is not None and self.guards(call, key):
            return self._commands.guarded_read(key, guard.filter, call.guarded_item(key), options)
        return self._commands.read(key, options)

    def _options(self, call: Call, inbox: Inbox, keys: Sequence[str]) -> Args:
        ticket = inbox.tickets.issue(call, keys) if inbox.serves(keys[0]) else None
        return self._commands.read_options(call, inbox.id, ticket)

    async def _collect(self, call: Call, timeout: float) -> dict[str, Reply]:
        return self._accept_all(call, await self._inbox().tickets.collect(call, timeout))

    def _accept_all(self, call: Call, answers: dict[str, Any]) -> dict[str, Reply]:
        """Each answer is a reply's fields, or an error for that key alone."""
        inbox, replies, errors = self._inbox(), {}, {}
        for key, answer in answers.items():
            if isinstance(answer, Exception):
                if str(answer) not in errors:
                    errors[str(answer)] = self._sender.explain_element(key, answer)
                answer = (DOWN,)
            replies[key] = self._accept(call, inbox, key, answer)
        # Only now are all the tokens on record, to be released.
        _raise_refusal(errors.values())
        return replies

    def _accept(self, call: Call, inbox: Inbox, key: str, fields: Sequence[Any]) -> Reply:
        """Records what a reply does to the call's tickets and grants. A plain hit is bare bytes."""
        if type(fields) is bytes:
            inbox.tickets.forget(call.tickets.pop(key, -1))
            return Reply(HIT, fields)
        if len(fields) > 4:
            if fields[5] is None:
                inbox.missed_by(call, key)
            elif not self._link.is_exact(self._commands.prefix + key):
                fields = fields[:4]
        reply = Reply(*fields)
        if reply.state == PENDING:
            return reply
        ticket = call.tickets.pop(key, None)
        if reply.token is not None:
            until = call.clock() + (call.read.lease or 0)
            call.grants[key] = Grant(
                reply.token, ticket, until if ticket is None else max(until, call.deadline)
            )
        elif ticket is not None:
            inbox.tickets.forget(ticket)
            if reply.state == BUSY:
                return Reply(FULL)
        return reply

    def _one_a_primary(self, keys: Sequence[str]) -> Iterable[str]:
        return {self._link.primary(self._commands.prefix + key): key for key in keys}.values()

    def _slot(self, key: str) -> int:
        return self._link.slot(self._commands.prefix + key)


def _distrust(call: Call, inbox: Inbox, key: str, reply: Reply) -> Reply:
    """No mail would come from an inbox that the server has yet to find closed."""
    if reply.state != PENDING:
        return reply
    inbox.withdraw({key: call.tickets.pop(key)})
    return Reply(NOINBOX)


def _raise_refusal(outcomes: Iterable[object]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, UnavailableError):
            raise outcome
