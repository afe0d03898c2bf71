"""Takes a command that has no key to every primary of a cluster.

The slot map omits a primary that has no slots yet, and may still name one that has been replaced.
So the map only starts a round, and the servers' own answers say when it is complete.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ._cluster import Cluster
from ._faults import Crowded, Lost, Outage, Unwritable, explain
from ._io import Args, Deadline, Io, Node


class Round:
    """One visit to each primary. A command answers `[id, [[id, host, port], ...]]`."""

    def __init__(self, io: Io, cluster: Cluster, commands: Sequence[Args]) -> None:
        self._io = io
        self._cluster = cluster
        self._commands = commands
        self.reached: set[str] = set()
        self.answers: list[Any] = []
        self._failures: dict[str, Exception] = {}
        self._wanted: dict[bytes, Node] = {}
        """The primaries that the answers name, by id."""
        self._answered: set[bytes] = set()

    async def run(self) -> None:
        """Raises an `Outage` if it misses any primary, or else a primary's refusal."""
        owners = self._cluster.owners() or await self._current_owners()
        await self._visit(owners)
        if self._failures:
            # A failed primary is in no answer, and matters for as long as it owns slots.
            owners = await self._current_owners()
        while untried := [node for node in owners + self._unanswered() if not self._tried(node)]:
            await self._visit(untried)
        for node in [node for node in owners if node.name not in self.reached] + self._unanswered():
            cause = self._failures.get(node.name) or Outage("another node has its address")
            raise Outage(f"the primary at {node.name} was not reached: {cause}") from cause

    def _unanswered(self) -> list[Node]:
        return [node for name, node in self._wanted.items() if name not in self._answered]

    def _tried(self, node: Node) -> bool:
        return node.name in self.reached or node.name in self._failures

    async def _current_owners(self) -> list[Node]:
        try:
            await self._cluster.discover(Deadline(self._io.timeout))
        except Exception as error:
            if (explained := explain(error, self._io.timeout)) is error:
                raise
            raise explained from error
        return self._cluster.owners()

    async def _visit(self, nodes: Iterable[Node]) -> None:
        distinct = {node.name: node for node in nodes}
        jobs = [(node, self._io.spawn(self._send(node))) for node in distinct.values()]
        for node, job in jobs:
            await self._io.wait([job], None)
            answer = Outage("the connection was closed") if job.cancelled() else job.result()
            if isinstance(answer, Exception):
                self._failures[node.name] = explain(answer, self._io.timeout)
                continue
            self.reached.add(node.name)
            self.answers.append(answer)
            self._answered.add(answer[0])
            for name, host, port in answer[1]:
                self._wanted[name] = self._cluster.named_by(node, (host or b"").decode(), port)
        for failure in self._failures.values():
            if not isinstance(failure, Outage | Unwritable | Crowded):
                raise failure

    async def _send(self, node: Node) -> Any:
        """The last command's reply, or the first error."""
        for args in self._commands:
            deadline = Deadline(self._io.timeout)
            (reply,) = await node.exchange([args], deadline, False)
            if isinstance(reply, Lost) and deadline.left() > 0:
                (reply,) = await node.exchange([args], deadline, True)
            if isinstance(reply, Exception):
                break
        return reply
