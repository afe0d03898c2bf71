"""The server's Bloom filters."""

from collections.abc import Sequence

from .._errors import UnavailableError
from .._store import WireItem
from .commands import Commands
from .sender import Sender

_ITEMS_AT_ONCE = 500


class ServerFilters:
    def __init__(self, sender: Sender, commands: Commands) -> None:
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
                if not self._sender.admits(check):
                    break
                rejected += [not passes for passes in await self._sender.send(check)]
            except UnavailableError:
                break
        return rejected + [False] * (len(items) - len(rejected))

    async def is_trusted(self, name: str) -> bool:
        info = await self._sender.send(self._commands.describe(name)) or {}
        fields = info if isinstance(info, dict) else dict(zip(info[::2], info[1::2], strict=True))
        return fields.get(b"state") == b"trusted"

    async def begin(self, name: str, error_rate: float, capacity: int, timeout: float) -> bytes:
        begin = self._commands.begin_build(name, error_rate, capacity, timeout)
        return bytes(await self._sender.send(begin))

    async def commit(self, name: str, token: bytes) -> bool:
        return bool(await self._sender.send(self._commands.commit_build(name, token)))
