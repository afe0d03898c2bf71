"""Sends commands over the link, and keeps track of which primaries are down."""

from collections.abc import Sequence
from typing import Any

from .._call import Clock
from .._config import Config
from .._errors import OneShardError, ShieldTimeoutError, UnavailableError
from .._events import log
from .._link import Args, Command, Crowded, Late, Link, Outage, Unwritable, explain
from .breaker import Breaker
from .commands import suspects


class Sender:
    def __init__(self, link: Link, clock: Clock, config: Config) -> None:
        self._link = link
        self._prefix = config.prefix
        self._report = config.report
        self._timeout = config.redis_timeout
        self._breaker = Breaker(config.breaker_failures, config.breaker_cooldown, clock)
        self._unrouted: str | None = None
        """The last key that failed while its primary was unknown."""

    def admits(self, key: str) -> bool:
        """False while the primary's breaker is open, apart from one probe now and then."""
        breaker = self._breaker
        return not breaker.troubled or breaker.admits(self._link.primary(self._prefix + key))

    async def send(self, command: Command, timeout: float | None = None) -> Any:
        """Raises `UnavailableError` in an outage, or `ShieldTimeoutError` after a short timeout."""
        key, args = command
        patience = timeout if timeout and timeout < self._timeout else self._timeout
        try:
            answer = await self._link.send(key, args, patience)
        except Exception as error:
            if (explained := self._explain(key, error, timeout, args)) is error:
                raise
            raise explained from error
        if self._breaker.troubled:
            self._succeeded(key)
        return answer

    async def send_shared(self, command: Command, timeout: float) -> Any:
        """For a command of several calls. It raises the link's errors, which each explains."""
        key, args = command
        answer = await self._link.send(key, args, min(timeout, self._timeout))
        if self._breaker.troubled:
            self._succeeded(key)
        return answer

    async def send_all(
        self, commands: Sequence[Command], timeout: float | None = None
    ) -> list[Any]:
        """A reply or an exception for each."""
        if not commands:
            return []
        answers = await self._link.send_all(commands, min(self._timeout, timeout or self._timeout))
        # One failure of a round trip is one failure, however many commands it carried.
        explained: dict[int, Exception] = {}
        for at, ((key, args), answer) in enumerate(zip(commands, answers, strict=True)):
            if isinstance(answer, Exception):
                if id(answer) not in explained:
                    explained[id(answer)] = self._explain(key, answer, timeout, args)
                answers[at] = explained[id(answer)]
            elif self._breaker.troubled:
                self._succeeded(key)
        return answers

    async def send_everywhere(
        self, name: str, commands: Sequence[Args], reached: set[str]
    ) -> list[Any]:
        """Sends commands with no key to every primary, and returns each one's last reply.

        Their events have `name` for a key.
        """
        if not self._link.is_cluster:
            answers = [await self.send((self._prefix + name, args)) for args in commands]
            if answers[-1][1]:
                raise OneShardError(
                    "the server is one of several primaries of a cluster, so the tags were"
                    " invalidated on it alone: give the shield a cluster client"
                )
            return answers[-1:]
        try:
            return await self._link.send_everywhere(commands, reached)
        except Exception as error:
            # No one breaker answers for it.
            self._report("redis_error", name, error)
            if isinstance(error, Outage):
                raise UnavailableError(f"Redis is unavailable: {error}") from error
            raise

    def explain_element(
        self, key: str, error: Exception, timeout: float | None = None
    ) -> Exception:
        """The error to raise for one that came inside a reply, or from `send_shared`."""
        return self._explain(self._prefix + key, explain(error, self._timeout), timeout)

    def _succeeded(self, key: str) -> None:
        # The breaker of the keys with no known primary is probed no more once the map names one.
        if (unrouted := self._unrouted) is not None and self._link.primary(unrouted):
            self._unrouted = None
            self._close("", unrouted)
        self._close(self._link.primary(key), key)

    def _close(self, primary: str, key: str) -> None:
        if self._breaker.succeeded(primary):
            log.warning("%s is back", _name(primary))
            self._report("breaker_closed", key.removeprefix(self._prefix))

    def _explain(
        self, key: str, error: Exception, timeout: float | None, args: Args = ()
    ) -> Exception:
        """The error to raise for one of the link's. An outage counts towards the breaker."""
        if isinstance(error, Unwritable):
            # Such a server still serves hits, so its breaker stays closed.
            self._succeeded(key)
        if not (primary := self._link.primary(key)):
            self._unrouted = key
        key = key.removeprefix(self._prefix)
        if isinstance(error, Crowded) and timeout is not None:
            return ShieldTimeoutError(f"no free connection for {key!r} before the timeout")
        # A caller in a hurry proves no outage, unless Redis stays silent for one after another.
        if (
            isinstance(error, Late)
            and error.timeout < self._timeout
            and self._breaker.silence(primary, error.timeout) < self._timeout
        ):
            return ShieldTimeoutError(f"Redis did not answer for {key!r} before the timeout")
        self._report("redis_error", key, error)
        if str(error).startswith("WRONGTYPE"):
            return type(error)(f"{error}: {suspects(self._prefix + key, args)}")
        if not isinstance(error, Outage | Unwritable | Crowded):
            return error
        if isinstance(error, Outage) and self._breaker.failed(primary):
            log.warning("%s is unavailable, so its keys load directly: %s", _name(primary), error)
            self._report("breaker_open", key, error)
        trouble = "refusing writes" if isinstance(error, Unwritable) else "unavailable"
        explained = UnavailableError(f"Redis is {trouble}: {error}")
        explained.__cause__ = error
        return explained


def _name(primary: str) -> str:
    return f"Redis at {primary}" if primary else "Redis"
