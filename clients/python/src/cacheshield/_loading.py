"""Running loaders: under a lease, in the background, or directly while Redis is down."""

from collections.abc import Awaitable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from threading import Semaphore
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from ._call import BUSY, FAILED, HIT, MISS, NULL, RESHUFFLE, Call, Reply, tick
from ._errors import OriginFailedError, UnavailableError
from ._events import Reporter, log
from ._flights import Flight, Flights
from ._local import LocalTier
from ._options import DEFAULT_TIMEOUT, Args, Config
from ._runtime import Flag, Interrupted, Runtime
from ._server import Server, grouped
from ._slots import Slots
from ._snapshot import snapshot
from ._waiting import Waiting

T = TypeVar("T")

# A refresh's grant doesn't say how long its lease is, so it is soon extended to a known length.
_ASSUMED_LEASE_MS = 10_000
_FIRST_EXTENSION = 0.1


class Loaded(NamedTuple):
    value: Any
    data: bytes | None


class Loading:
    def __init__(
        self,
        server: Server,
        waiting: Waiting,
        local: LocalTier | None,
        runtime: Runtime,
        config: Config,
        report: Reporter,
    ) -> None:
        self._server = server
        self._waiting = waiting
        self._local = local
        self._runtime = runtime
        self._report = report
        self._background = Semaphore(config.background_loads)
        # For each depth of nesting, or loads that fill the slots would wait for their inner loads.
        self._direct: dict[int, Slots] = {}
        self._direct_loads = config.direct_loads
        self._flights: Flights[Mapping[str, Loaded] | Exception] = Flights(runtime)

    async def load(self, call: Call, keys: Sequence[str]) -> dict[str, Any]:
        """Loads and fills keys whose grants the call holds."""
        absent = await self._rejected(call, keys)
        if absent:
            await self.fill(call, dict.fromkeys(absent, Loaded(None, None)), -1)
        values: dict[str, Any] = dict.fromkeys(absent)
        if keys := [key for key in keys if key not in absent]:
            began = tick()
            for key in keys:
                self._report("load", key)
            loaded = await self.holding(call, keys, self._run(call, keys))
            await self.fill(call, loaded, began)
            values.update((key, item.value) for key, item in loaded.items())
        return values

    def load_later(self, call: Call, keys: Sequence[str]) -> None:
        """Refreshes in the background. Without room, the grants stay for the call to release."""
        if self._background.acquire(blocking=False):
            # A short timeout is for the caller's sake, and must not stop every refresh.
            heir = call.hand_over(keys, max(call.policy.timeout, DEFAULT_TIMEOUT))
            heir.loader = snapshot(call.loader)
            self._runtime.spawn(self._refresh(heir, keys))

    async def load_directly(self, call: Call, keys: Sequence[str]) -> dict[str, Any]:
        """Loads with no lease and no fill. Callers that arrive during one load share the next."""
        # A nested load must not follow a pilot that is queued for its outer load's slot.
        name, own = (id(call.codec), call.depth(), *keys), None
        slots = self._direct.setdefault(call.depth(), Slots(self._runtime, self._direct_loads))

        async def pilot(flight: Flight[Mapping[str, Loaded] | Exception]) -> Mapping[str, Loaded]:
            nonlocal own
            if not await slots.take(call.remaining()):
                raise call.expired(keys[0], BUSY)
            flight.state, began = MISS, tick()
            try:
                if not call.remaining():
                    raise Interrupted
                for key in keys:
                    self._report("direct_load", key)
                own = await self._runtime.until(call.deadline, self._run(call, keys))
            except Interrupted as interrupted:
                raise call.expired(keys[0]) from interrupted.__cause__
            except Exception as error:
                self._flights.land(name, error, tick())
                raise
            finally:
                slots.release()
            self._flights.land(name, own, began)
            return own

        outcome = await self._flights.share(name, call, keys[0], BUSY, pilot)
        if isinstance(outcome, Exception):
            raise OriginFailedError(f"the last load of {keys[0]!r} failed") from outcome
        if outcome is own:
            return {key: item.value for key, item in outcome.items()}
        return {key: call.decode(item.data) for key, item in outcome.items()}

    async def fill(self, call: Call, loaded: Mapping[str, Loaded], began: int) -> None:
        commands: list[tuple[str, Args]] = []
        for key, (_, data) in loaded.items():
            fence = (b"TOKEN", self._token(call, key))
            if data is None:
                commands.append((key, ("CACHE.SETNULL", key, *call.policy.fill_null, *fence)))
            else:
                commands.append((key, ("CACHE.SETJ", key, data, *call.policy.fill, *fence)))
        # Claimed first, or their pilots could hear of the fill sooner and answer fewer of them.
        flights = [self._waiting.claim(call, key) for key in loaded]
        sent = tick()
        answers: list[Any] = [0] * len(commands)
        try:
            answers = await self._server.send_all(commands)
        finally:
            for (key, (_, data)), flight, ms in zip(loaded.items(), flights, answers, strict=True):
                if self._local is not None:
                    self._local.forget(key)
                if flight is not None:
                    # A stored fill proves that nothing had invalidated the key when it was sent.
                    as_of = sent if isinstance(ms, int) and ms != 0 else began
                    flight.land(Reply(NULL if data is None else HIT, data), as_of)
        failure = None
        for key, answer in zip(loaded, answers, strict=True):
            if isinstance(answer, Exception):
                self._report("fill_refused", key, answer)
                failure = answer
                continue
            await self._settled(call, key, True)
            if answer == 0:
                self._report("fill_refused", key)
        if unheard := [key for key in loaded if key in call.grants]:
            log.warning("could not fill %r (%d keys in all): %s", unheard[0], len(unheard), failure)
            # Redis may be down, and the caller shouldn't wait for it a second time.
            self._runtime.spawn(self.release(call.hand_over(unheard, 0), unheard))

    async def release(self, call: Call, keys: Collection[str], backoff: int = 0) -> None:
        """Gives leases up. If Redis can't be told, they run out."""
        failure: Args = (b"BACKOFF", b"%dms" % backoff) if backoff else ()
        commands = [(key, ("CACHE.RELEASE", key, self._token(call, key), *failure)) for key in keys]
        sent, answers = tick(), [None] * len(commands)
        try:
            answers = await self._server.send_all(commands)
        finally:
            for (key, _), answer in zip(commands, answers, strict=True):
                if (
                    backoff > RESHUFFLE
                    and answer == 1
                    and (flight := self._waiting.claim(call, key))
                ):
                    flight.land(Reply(FAILED, ms=backoff), sent)
                await self._settled(call, key, isinstance(answer, int))

    async def holding(self, call: Call, keys: Sequence[str], work: Awaitable[T]) -> T:
        """Extends the keys' leases while `work` runs, and backs them off if it fails.

        Extension stops at the deadline: a hung loader must not own its key.
        """
        misses = (call.grants[key].reply for key in keys if call.grants[key].reply.state == MISS)
        ms = call.policy.lease or next((reply.ms for reply in misses), None)
        tokens = {key: self._token(call, key) for key in keys}
        done = self._runtime.flag()
        self._runtime.spawn(self._extend(call, tokens, ms, done))
        try:
            return await self._runtime.until(call.deadline, work)
        except Interrupted as interrupted:
            await self.release(call, keys, call.abandonment())
            raise call.expired(keys[0]) from interrupted.__cause__
        except BaseException as error:
            failed = isinstance(error, Exception)
            await self.release(call, keys, call.policy.backoff if failed else call.abandonment())
            raise
        finally:
            done.set()

    async def _extend(
        self, call: Call, tokens: dict[str, bytes], ms: int | None, done: Flag
    ) -> None:
        pause = ms / 3000 if ms else _FIRST_EXTENSION
        ms = ms or _ASSUMED_LEASE_MS
        while tokens and not await done.wait(pause) and monotonic() < call.deadline:
            commands = [(key, ("CACHE.EXTEND", key, t, b"%dms" % ms)) for key, t in tokens.items()]
            answers = zip(tokens.items(), await self._server.send_all(commands), strict=True)
            tokens = {key: token for (key, token), answer in answers if answer != 0}
            pause = ms / 3000

    async def _refresh(self, call: Call, keys: Sequence[str]) -> None:
        try:
            await self.load(call, keys)
        except Exception:
            log.warning("the background load of %r failed", keys[0], exc_info=True)
        finally:
            self._background.release()
            await self.release(call, list(call.grants))

    async def _run(self, call: Call, keys: Sequence[str]) -> dict[str, Loaded]:
        loader = partial(call.loader, list(keys)) if call.batch else call.loader
        try:
            with call.loading(self._server.client, keys):
                result = await self._runtime.call(loader)
            values = _by_key(keys, result) if call.batch else {keys[0]: result}
            encode = call.codec.encode
            return {key: Loaded(v, None if v is None else encode(v)) for key, v in values.items()}
        except Exception as error:
            for key in keys:
                self._report("load_failed", key, error)
            raise

    async def _rejected(self, call: Call, keys: Sequence[str]) -> set[str]:
        """Asks the filter where the read couldn't. One that can't be reached rejects nothing."""
        guard, absent = call.guard, set[str]()
        if guard is None or self._server.guards(call, keys[0]):
            return absent
        for batch in grouped(keys, lambda _: None):
            if self._server.admits(guard.filter):
                check = ("CACHE.BF.CHECK", guard.filter, *map(guard.item_of, batch))
                with suppress(UnavailableError):
                    verdicts = await self._server.send(guard.filter, check)
                    absent.update(key for key, go in zip(batch, verdicts, strict=True) if not go)
        for key in absent:
            self._report("null", key)
        return absent

    def _token(self, call: Call, key: str) -> bytes:
        return call.grants[key].reply.token or b""

    async def _settled(self, call: Call, key: str, heard: bool) -> None:
        if (line := call.grants.pop(key).line) is None:
            return
        if heard:
            self._waiting.lines.give_back(line)
        else:
            await self._waiting.lines.discard(line)


def _by_key(keys: Sequence[str], result: object) -> dict[str, Any]:
    """A key that is left out doesn't exist, so a result of the wrong shape must not pass."""
    if not isinstance(result, Mapping):
        raise TypeError(f"a batch loader returns a mapping, not {type(result).__name__}")
    for stray in result.keys() - set(keys):
        raise ValueError(f"the batch loader returned {stray!r}, which it was not asked for")
    return {key: result.get(key) for key in keys}
