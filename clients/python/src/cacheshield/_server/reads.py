"""The reads that never block."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._call import DOWN, FAILED, RESHUFFLE, Call, Grant, Reply
from .._errors import UnavailableError
from .._link import Link
from .commands import Command, Commands
from .sender import Sender, is_full

_KEYS_AT_ONCE = 500


class Reads:
    def __init__(self, link: Link, sender: Sender, commands: Commands) -> None:
        self._link = link
        self._sender = sender
        self._commands = commands

    def guards(self, call: Call, key: str) -> bool:
        guard = call.policy.guard
        return guard is not None and not call.batch and self._slot(key) == self._slot(guard.filter)

    def command(self, call: Call, key: str) -> Command:
        guard = call.policy.guard
        if guard is not None and self.guards(call, key):
            return self._commands.guarded_read(key, call.read, guard.filter, call.guarded_item(key))
        return self._commands.read(key, call.read)

    async def one(self, call: Call, key: str) -> Reply:
        command = self.command(call, key)
        if not self._sender.admits(command):
            return Reply(DOWN)
        try:
            return accept(call, key, await self._sender.send(command, call.policy.timeout))
        except UnavailableError:
            return Reply(DOWN)

    async def many(self, call: Call, keys: Sequence[str]) -> dict[str, Reply]:
        slots = defaultdict(list)
        for key in keys:
            slots[self._slot(key)].append(key)
        batches = [
            group[at : at + _KEYS_AT_ONCE]
            for group in slots.values()
            for at in range(0, len(group), _KEYS_AT_ONCE)
        ]
        return dict.fromkeys(keys, Reply(DOWN)) | await self._batches(call, batches)

    async def peek(self, keys: Sequence[str], fresh: bool, timeout: float) -> dict[str, Reply]:
        commands = {key: self._commands.peek(key, fresh) for key in keys}
        asked = {key: command for key, command in commands.items() if self._sender.admits(command)}
        replies = dict.fromkeys(keys, Reply(DOWN))
        answers = await self._sender.send_all(list(asked.values()), timeout)
        for key, answer in zip(asked, answers, strict=True):
            if not isinstance(answer, Exception):
                replies[key] = Reply._make(answer[:4])
            elif not isinstance(answer, UnavailableError):
                raise answer
        return replies

    async def _batches(self, call: Call, batches: list[list[str]]) -> dict[str, Reply]:
        commands = [(batch, self._commands.batch_read(batch, call.read)) for batch in batches]
        commands = [each for each in commands if self._sender.admits(each[1])]
        answers = await self._sender.send_all([c for _, c in commands], call.policy.timeout)
        replies, singly, refusal = {}, [], None
        for (batch, _), answer in zip(commands, answers, strict=True):
            if not isinstance(answer, Exception):
                for key, fields in zip(batch, answer, strict=True):
                    replies[key] = accept(call, key, fields)
            elif is_full(answer) and len(batch) > 1:
                # One miss fails a whole batch, though the server would serve its hits.
                singly += [[key] for key in batch]
            elif not isinstance(answer, UnavailableError):
                refusal = answer
        # Only now are the other batches' tokens on record, to be released.
        if refusal is not None:
            raise refusal
        return replies | await self._batches(call, singly) if singly else replies

    def _slot(self, key: str) -> int:
        return self._link.slot(self._commands.prefix + key)


def accept(call: Call, key: str, fields: Sequence[Any]) -> Reply:
    reply = Reply._make(fields[:4])
    if reply.token is not None:
        call.grants[key] = Grant(reply)
    return call.again() if reply.state == FAILED and reply.ms <= RESHUFFLE * 1000 else reply
