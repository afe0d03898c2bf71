"""Takes commands to their primaries, and sends again those that were redirected or cut off."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, cast

from redis.exceptions import AskError, MovedError, ReadOnlyError, TryAgainError

from .._errors import ModuleMissingError
from ._cluster import Cluster
from ._everywhere import Round
from ._faults import Late, Lost, Outage, Unsent, caused, explain, is_outage
from ._io import Args, Deadline, Io, Node, Once, Shared, Wire, ask
from ._routes import Routes

Command = tuple[str, Args]
"""The key that it is routed by, and its arguments."""

_MOST_HOPS = 6
_FIRST_PAUSE = 0.005
_PROXY = (
    "the server answers PING but closes the connection on CACHE.* commands, as a proxy such as"
    " twemproxy does: connect straight to a server that has loaded libcacheshield.so"
)


class _Hop(NamedTuple):
    """Where commands go next, and how."""

    node: Node
    number: int = 0
    asking: bool = False
    fresh: bool = False


class Link:
    def __init__(self, io: Io, routes: Routes, encoder: Any) -> None:
        self.runtime = io.runtime
        self.is_cluster = isinstance(routes, Cluster)
        self._io = io
        self._routes = routes
        self._encoding = encoder.encoding, encoder.encoding_errors
        self._probe: Shared[bool] = Shared(io)

    def slot(self, key: str) -> int:
        """0 unless this is a cluster."""
        return self._routes.slot(key)

    def text(self, name: bytes) -> str:
        """The key that the server knows by this name."""
        return name.decode(*self._encoding)

    def is_exact(self, key: str) -> bool:
        """False if the client's encoding loses something, so `text` can't give the key back."""
        return key.isascii() or self.text(key.encode(*self._encoding)) == key

    def primary(self, key: str) -> str:
        """The name of the key's shard. Empty outside a cluster, and while it is unknown."""
        node = self._routes.known(key)
        return node.name if node else ""

    async def send(self, key: str, args: Args, timeout: float) -> Any:
        """The primary's reply, in RESP2 and never decoded. Its errors are those of `explain`."""
        node = self._routes.known(key)
        if node is None:
            replies = await self.send_all([(key, args)], timeout)
        else:
            deadline = Deadline(timeout)
            replies = await node.exchange((args,), deadline, False)
            if not isinstance(replies[0], Exception):
                return replies[0]
            await self._mend(_Hop(node), [(key, args)], replies, deadline)
        if isinstance(replies[0], Exception):
            raise replies.pop()
        return replies[0]

    async def send_all(self, commands: Sequence[Command], timeout: float) -> list[Any]:
        """A reply or an exception for each command, in one round trip a primary."""
        deadline = Deadline(timeout)
        if len(commands) == 1 and (owner := self._routes.known(commands[0][0])):
            return await self._run(_Hop(owner), list(commands), deadline)
        replies: list[Any] = await self._find([key for key, _ in commands], deadline)
        groups = defaultdict(list)
        for at, node in enumerate(replies):
            if not isinstance(node, Exception):
                groups[node].append(at)
        hops = {_Hop(node): group for node, group in groups.items()}
        await self._scatter(hops, commands, replies, deadline)
        return replies

    async def send_everywhere(self, commands: Sequence[Args], reached: set[str]) -> list[Any]:
        """One `Round` of a cluster. It adds the primaries that it reaches, even if it raises."""
        visit = Round(self._io, cast(Cluster, self._routes), commands)
        try:
            await visit.run()
            return visit.answers
        finally:
            reached |= visit.reached

    async def find(self, key: str, timeout: float) -> str:
        """`primary`, after asking the cluster if it is unknown."""
        (node,) = await self._find([key], Deadline(timeout))
        if isinstance(node, Exception):
            raise node
        return node.name

    async def connect(self, primary: str, timeout: float) -> Wire:
        """A new connection, which the caller closes."""
        deadline = Deadline(timeout)
        for node in self._routes.nodes():
            if node.name == primary:
                return await self._io.connect(await node.locate(deadline), deadline)
        raise Outage(f"{primary} is no longer a primary")

    async def close(self) -> None:
        """Closes the shared connections. A later command opens new ones."""
        for node in self._routes.nodes():
            await node.close()
        await self._io.close()

    async def _find(self, keys: Sequence[str], deadline: Deadline) -> list[Node | Exception]:
        nodes = [self._routes.known(key) for key in keys]
        failure: Exception = Outage("no node of the cluster serves the key's slot")
        if None in nodes:
            try:
                await self._routes.discover(deadline)
            except Exception as error:
                failure = explain(error, self._io.timeout)
            nodes = [self._routes.known(key) for key in keys]
        return [node or failure for node in nodes]

    async def _scatter(
        self,
        hops: dict[_Hop, list[int]],
        commands: Sequence[Command],
        replies: list[Any],
        deadline: Deadline,
    ) -> None:
        """Sends each hop the commands at its indexes, all at once, and fills in `replies`."""
        if not hops:
            return
        # Each has its own deadline, to which it adds the time that the event loop was blocked.
        own, *others = (
            self._run(hop, [commands[at] for at in group], copy(deadline))
            for hop, group in hops.items()
        )
        jobs = [self._io.spawn(work) for work in others]
        answers = [await own]
        for job in jobs:
            await self._io.wait([job], None)
            answers.append([] if job.cancelled() else job.result())
        for group, answered in zip(hops.values(), answers, strict=True):
            for nth, at in enumerate(group):
                replies[at] = answered[nth] if answered else Outage("the connection was closed")

    async def _run(self, hop: _Hop, commands: list[Command], deadline: Deadline) -> list[Any]:
        batch = [args for _, args in commands]
        if hop.asking:
            batch = [each for args in batch for each in (("ASKING",), args)]
        replies = await hop.node.exchange(batch, deadline, hop.fresh)
        if hop.asking:
            # If ASKING was refused, that is why its command failed.
            pairs = zip(replies[::2], replies[1::2], strict=True)
            replies = [
                a if isinstance(a, Exception) and isinstance(b, Exception) else b for a, b in pairs
            ]
        await self._mend(hop, commands, replies, deadline)
        return replies

    async def _mend(
        self, hop: _Hop, commands: list[Command], replies: list[Any], deadline: Deadline
    ) -> None:
        """Replaces each error in `replies` by a later reply, or by the error that a link raises."""
        failed = {at: reply for at, reply in enumerate(replies) if isinstance(reply, Exception)}
        if not failed:
            return
        await self._prepare(hop, list(failed.values()), deadline)
        hops, proxy = defaultdict(list), None
        for at, error in failed.items():
            key, args = commands[at]
            spent = isinstance(args, Once) and _may_have_run(error)
            if not spent and (following := self._next(hop, key, error, deadline)):
                hops[following].append(at)
                continue
            if isinstance(error, Lost) and not hop.fresh and deadline.left() <= 0:
                error = caused(Late(deadline.timeout), error)
            if isinstance(error, Lost) and proxy is None:
                proxy = await self._is_proxy(hop.node, key, deadline)
            if isinstance(error, Lost) and proxy:
                replies[at] = caused(ModuleMissingError(_PROXY), error.__cause__ or error)
            elif isinstance(error, AskError) and hop.number:
                replies[at] = caused(
                    Outage("the cluster's nodes disagree on the key's slot"), error
                )
            else:
                replies[at] = explain(error, self._io.timeout)
        await self._scatter(hops, commands, replies, deadline)

    async def _prepare(self, hop: _Hop, errors: list[Exception], deadline: Deadline) -> None:
        """Waits for what may let a second try succeed."""
        if any(isinstance(error, TryAgainError) for error in errors):
            await self.runtime.sleep(max(0, min(_FIRST_PAUSE * 2**hop.number, deadline.left() / 2)))
        elif outage := next(filter(is_outage, errors), None):
            search = self._routes.suspect()
            # A connection that was merely stale is replaced at once.
            if (
                search
                and not isinstance(outage, Late)
                and (hop.fresh or not isinstance(outage, Lost))
            ):
                await self._io.wait([search], deadline)

    def _next(self, hop: _Hop, key: str, error: Exception, deadline: Deadline) -> _Hop | None:
        number = hop.number + 1
        if isinstance(error, AskError):
            target = self._routes.redirect(hop.node, error)
            if target and number < _MOST_HOPS:
                return _Hop(target, number, asking=not isinstance(error, MovedError))
            return None
        owner = self._routes.known(key)
        if owner is None or number >= _MOST_HOPS or deadline.left() <= 0 or isinstance(error, Late):
            return None
        if isinstance(error, Lost | ReadOnlyError) and not hop.fresh:
            return hop._replace(number=number, fresh=True)
        if isinstance(error, TryAgainError) or (is_outage(error) and owner is not hop.node):
            return _Hop(owner, number)
        return None

    async def _is_proxy(self, node: Node, key: str, deadline: Deadline) -> bool:
        """Whether the other side closes on a harmless command of ours, between two good PINGs."""

        async def probe() -> bool:
            endpoint = await node.locate(Deadline(self._io.timeout))
            await ask(self._io, endpoint, ("PING",))
            try:
                await ask(self._io, endpoint, ("CACHE.INFO", key))
            except Lost:
                await ask(self._io, endpoint, ("PING",))
                return True
            return False

        try:
            return await self._probe.get(probe, deadline)
        except Exception:
            return False


def _may_have_run(error: Exception) -> bool:
    return isinstance(error, Outage) and not isinstance(error, Unsent)
