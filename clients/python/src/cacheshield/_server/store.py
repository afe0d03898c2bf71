"""The seam's calls, as commands."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from .._call import Call, Clock, Grant
from .._config import Config
from .._durations import LONGEST_LEASE
from .._errors import ShieldTimeoutError, UnavailableError
from .._events import log
from .._link import Late, Link
from .._local import LocalTier
from .._runtime import Runtime
from .._store import Fill, Invalidation
from .commands import Commands
from .filters import ServerFilters
from .inbox import Inbox, Inboxes
from .reads import Reads
from .sender import Sender

_WORTH_EXTENDING = 1.0
"""A lease that ends less than this long before its load's deadline is left as it is."""


class ServerStore:
    def __init__(
        self, link: Link, local: LocalTier, runtime: Runtime, clock: Clock, config: Config
    ) -> None:
        self._link = link
        self._local = local
        self._runtime = runtime
        self._commands = commands = Commands(config.prefix, config.local_ttl if local.on else None)
        self._sender = sender = Sender(link, clock, config)
        self._inboxes = Inboxes(
            partial(Inbox, link, sender, commands, local, runtime, clock, config), runtime
        )
        reads = Reads(link, sender, commands, self._inboxes, runtime)
        self.filters = ServerFilters(sender, commands, self._inboxes)
        self.guards, self.peek = reads.guards, reads.peek
        self.read, self.read_many = reads.one, reads.many
        self.wait, self.withdraw = reads.wait, reads.withdraw

    async def extend(self, call: Call) -> None:
        lease = min(call.remaining(), LONGEST_LEASE.total_seconds())
        await self._sender.send_all(
            [
                self._commands.extend(key, grant.token, lease)
                for key, grant in call.grants.items()
                if call.deadline - grant.until > _WORTH_EXTENDING
            ]
        )

    async def fill(self, call: Call, fills: Mapping[str, Fill]) -> dict[str, bool | Exception]:
        commands = [self._commands.fill(key, fills[key], call.grants[key].token) for key in fills]
        outcomes = _outcomes(fills, await self._sender.send_all(commands))
        errors = {key: error for key, error in outcomes.items() if isinstance(error, Exception)}
        self._end({key: call.grants.pop(key) for key in fills if key not in errors}, ())
        if keys := list(errors):
            log.warning("could not fill %r (%d in all): %s", keys[0], len(keys), errors[keys[0]])
            release = self.release(call.hand_over(keys, 0), keys, passing=call.policy.pass_ttl)
            if any(isinstance(error.__cause__, Late) for error in errors.values()):
                # The caller shouldn't wait for a hung server a second time.
                self._runtime.spawn(release)
            else:
                await release
        return outcomes

    async def release(
        self, call: Call, keys: Collection[str], backoff: float = 0, passing: float = 0
    ) -> None:
        grants = {key: call.grants.pop(key) for key in keys}
        commands = [self._commands.release(k, g.token, backoff, passing) for k, g in grants.items()]
        unheard = set(grants)
        try:
            outcomes = _outcomes(grants, await self._sender.send_all(commands))
            unheard = {key for key in grants if isinstance(outcomes[key], Exception)}
        finally:
            self._end(grants, unheard)

    async def put(self, key: str, fill: Fill, timeout: float) -> None:
        try:
            await self._sender.send(self._commands.fill(key, fill, None), timeout)
        except ShieldTimeoutError as error:
            raise UnavailableError(str(error)) from error

    async def put_strings(
        self, fills: Mapping[str, Fill], only_new: bool
    ) -> dict[str, bool | Exception]:
        commands = [self._commands.put_string(key, fill, only_new) for key, fill in fills.items()]
        return _outcomes(fills, await self._sender.send_all(commands))

    async def expire(self, key: str, ttl: float) -> bool:
        return bool(await self._sender.send(self._commands.expire(key, ttl)))

    async def increment(self, key: str, by: int) -> int | None:
        total: int | None = await self._sender.send(self._commands.increment(key, by))
        return total

    async def invalidate(self, keys: Mapping[str, Invalidation]) -> dict[str, bool | Exception]:
        commands = [self._commands.invalidate(key, request) for key, request in keys.items()]
        return _outcomes(keys, await self._sender.send_all(commands))

    async def invalidate_tags(
        self, tags: Sequence[str], request: Invalidation, reached: set[str]
    ) -> dict[int, int]:
        commands = self._commands.invalidate_tags(tags, request, self._inboxes.current().id)
        answers = await self._sender.send_everywhere(tags[0], commands, reached)
        if self._link.is_cluster:
            # Meanwhile an entry on one primary may have been rebuilt from an old one on another.
            reached.clear()
            answers = await self._sender.send_everywhere(tags[0], commands, reached)
        return dict(answer[2] for answer in answers if len(answer) > 2 and answer[2])

    def primary(self, key: str) -> str:
        return self._link.primary(self._commands.prefix + key)

    async def close(self) -> None:
        await self._inboxes.close()
        self._local.clear()
        await self._link.close()

    def abandon(self) -> None:
        self._inboxes.abandon()

    def _end(self, grants: Mapping[str, Grant], unheard: Collection[str]) -> None:
        """Forgets the grants' tickets, and withdraws those whose leases may still be running."""
        inbox = self._inboxes.current()
        tickets = {}
        for key, grant in grants.items():
            if grant.ticket is not None and key in unheard:
                tickets[key] = grant.ticket
            elif grant.ticket is not None:
                inbox.tickets.forget(grant.ticket)
        if tickets:
            inbox.withdraw(tickets)


def _outcomes(keys: Collection[str], answers: Sequence[Any]) -> dict[str, bool | Exception]:
    return {
        k: a if isinstance(a, Exception) else a != 0 for k, a in zip(keys, answers, strict=True)
    }
