"""The server's Bloom filters."""

from collections.abc import Sequence

from .._errors import UnavailableError
from .._store import Build, WireItem
from .commands import Commands
from .inbox import Inboxes
from .sender import Sender

_ITEMS_AT_ONCE = 500


class ServerFilters:
    def __init__(self, sender: Sender, commands: Commands, inboxes: Inboxes) -> None:
        self._inboxes = inboxes
        self._sender = sender
        self._commands = commands

    async def add(self, name: str, items: Sequence[WireItem]) -> None:
        for answer in await self._sender.send(self._commands.add_items(name, items)):
            if isinstance(answer, Exception):
                raise answer

    async def rejects(self, name: str, items: Sequence[WireItem]) -> list[bool]:
        rejected: list[bool] = []
        for at in range(0, len(items), _ITEMS_AT_ONCE):
            check = self._commands.check_items(name, items[at : at + _ITEMS_AT_ONCE])
            try:
                if not self._sender.admits(name):
                    break
                rejected += [not passes for passes in await self._sender.send(check)]
            except UnavailableError:
                break
        return rejected + [False] * (len(items) - len(rejected))

    async def begin(self, build: Build) -> bytes | None:
        inbox = self._inboxes.current()
        owner = inbox.id if await inbox.open(build.name, build.timeout) else None
        try:
            token = await self._sender.send(self._commands.begin_build(build, owner))
        except Exception as error:
            if "no such inbox" not in str(error):
                raise
            token = await self._sender.send(self._commands.begin_build(build, None))
        return None if token is None else bytes(token)

    async def abort(self, name: str, token: bytes) -> None:
        await self._sender.send(self._commands.abort_build(name, token))

    async def commit(self, name: str, token: bytes) -> bool:
        return bool(await self._sender.send(self._commands.commit_build(name, token)))
