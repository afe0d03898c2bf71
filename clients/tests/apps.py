"""Applications under test, each a client and a shield inside a worker process.

A worker (`worker.py`, or `../node/test/worker.mjs`) makes the calls that it is told to, as JSON
lines. Its loaders report that they have begun and then wait to be told how to end, so a scenario
sets the order of events exactly and is written once for every language and client.

To try other versions of the clients, put redis-py's folder in PYTHONPATH, and name the Node modules
in CACHESHIELD_IOREDIS and CACHESHIELD_NODE_REDIS.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from servers import PASSWORD, PATIENCE, PATIENT, ROOT, USER, Standalone, eventually

_SOURCE = str(ROOT / "clients/python/src")
PYTHON_PATH = os.pathsep.join(filter(None, [_SOURCE, os.environ.get("PYTHONPATH")]))
_PYTHON = [sys.executable, ROOT / "clients/tests/worker.py"]
_NODE = ["node", ROOT / "clients/node/test/worker.mjs"]
DRIVERS = {"threads": _PYTHON, "asyncio": _PYTHON, "ioredis": _NODE, "node-redis": _NODE}
WORKERS = {
    **DRIVERS,
    "go": [ROOT / "target/go/worker"],
    "java": ["java", f"@{ROOT}/target/java/worker.args"],
}
CHOSEN = os.environ.get("CACHESHIELD_DRIVERS", " ".join(DRIVERS)).split()
"""The drivers that the scenarios run on."""

EVENT_LOOPS = ("asyncio", "ioredis", "node-redis")
"""The drivers on which a call costs no thread, and can be cancelled while it waits."""

MISS = "a miss"
"""What `App.peek` answers where Python's `get` gives its default and Node's `undefined`."""

_SCRIPT = ("returns", "raises", "takes", "gives_up", "load", "tenant")
_ids = itertools.count(1)


def member(name: str) -> dict[str, str]:
    """Stands for a function that returns that member of a value, and raises if it has none."""
    return {"member": name}


class Event(NamedTuple):
    name: str
    key: str | None
    has_error: bool


class Worker:
    def __init__(self, driver: str) -> None:
        self.driver = driver
        self.answers: dict[int, Future[dict[str, Any]]] = {}
        self.apps: dict[int, App] = {}
        self.logs: list[str] = []
        self.held: list[dict[str, Any]] | None = None
        """The calls that are being gathered for one turn."""
        pipe = subprocess.PIPE
        command = [*WORKERS[driver], driver]
        env = {**os.environ, "PYTHONPATH": PYTHON_PATH}
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env)
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, **message: Any) -> None:
        if self.held is not None:
            self.held.append(message)
            return
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _listen(self) -> None:
        for line in self.process.stdout:
            message = json.loads(line)
            if "answer" in message:
                self.answers.pop(message["answer"]).set_result(message)
            elif "event" in message:
                app = self.apps[message["app"]]
                app.history.append(Event(message["event"], message["key"], message["failed"]))
                app.events[message["event"]] += 1
            elif "log" in message:
                self.logs.append(message["log"])
            else:
                app = self.apps[message["app"]]
                app.loads.append(Load(app, message["load"], message["keys"], message["tenant"]))


class Call:
    def __init__(self, worker: Worker, **message: Any) -> None:
        self.id, self._worker = next(_ids), worker
        self._answer = worker.answers[self.id] = Future()
        worker.send(id=self.id, **message)

    @property
    def done(self) -> bool:
        return self._answer.done()

    @property
    def answer(self) -> dict[str, Any]:
        return self._answer.result(PATIENCE)

    @property
    def value(self) -> Any:
        assert "error" not in self.answer, self.answer
        return self.answer["value"]

    @property
    def error(self) -> str:
        """The name of the error's class. Both languages' errors for bad input are `BadInput`."""
        assert "error" in self.answer, self.answer
        return self.answer["error"]

    def names(self, word: str) -> bool:
        """Whether the call failed with the word in its message, in snake case or camel case."""
        message = self.answer.get("message", "")
        return word.replace("_", "") in message.replace("_", "").lower()

    def cancel(self) -> None:
        self._worker.send(op="cancel", call=self.id)


@dataclass
class Load:
    """A loader that has begun."""

    app: "App"
    id: int
    keys: list[str] | None
    tenant: str | None
    is_told: bool = False
    """Whether it has been told how to end."""

    def finish(self, value: Any) -> None:
        self.is_told = True
        self.app.worker.send(op="finish", load=self.id, value=value)

    def fail(self) -> None:
        self.is_told = True
        self.app.worker.send(op="finish", load=self.id, fail=True)

    def get(self, key: str, **options: Any) -> Call:
        """Makes a call from inside the loader."""
        return self.app.get(key, load=self.id, **options)

    def peek(self, key: str, **options: Any) -> Call:
        return self.app.peek(key, load=self.id, **options)


class App:
    """Options are named as in Python; the Node worker only changes their case.

    A call that is given `returns` has a loader that ends by itself, after `takes` seconds. With
    `raises`, it throws a "LoaderError" or a "NotFound". A call's `tenant` is kept where a request's
    state would be, as in a `threading.local`, and its loader reports the one that it sees.

    Where an option is code, a word stands for it:

    - `codec`: "shouting", "v1" or "v2", which each read only their own, or "one-way".
    - `missing`: "type", "types" or "test", which all match "NotFound".
    - `ttl`, `store_if` and `tags`: see `member`.
    - `around_background`: "carry", which gives the loader the tenant "<the caller's> carried", and
      reports the event `unwrapped` when it ends.

    The client logs in with the ACL of docs/operations.md.

    `redis_timeout` is long, so that a stalled machine doesn't pass for an outage. `None` leaves it
    at the package's default.
    """

    def __init__(
        self,
        worker: Worker,
        redis: Standalone,
        client: dict[str, Any] | None = None,
        redis_timeout: str | None = PATIENT["redis_timeout"],
        **settings: Any,
    ) -> None:
        self.id, self.worker = next(_ids), worker
        self.loads: list[Load] = []
        self.events: Counter[str] = Counter()
        self.history: list[Event] = []
        self._calls: list[Call] = []
        self._seen, self._open, self._first_log = 0, True, len(worker.logs)
        worker.apps[self.id] = self
        login = {"username": USER, "password": PASSWORD}
        client = {"kind": redis.kind, "port": redis.port, **login, **(client or {})}
        if redis_timeout is not None:
            settings["redis_timeout"] = redis_timeout
        if settings.setdefault("ttl", "60s") is None:
            del settings["ttl"]
        assert self.call("open", client=client, settings=settings).value is None

    @property
    def logs(self) -> list[str]:
        """What the package has logged in this process since the application started."""
        return self.worker.logs[self._first_log :]

    def call(self, op: str, key: Any = None, **fields: Any) -> Call:
        self._calls.append(call := Call(self.worker, op=op, app=self.id, key=key, **fields))
        return call

    def warm(self) -> Self:
        """Opens its connections and its inbox, so that a short timeout isn't spent on that."""
        assert self.get("warm", returns=0).value == 0
        for record in (self.loads, self.events, self.history):
            record.clear()
        return self

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The calls made inside start at its end, all in one turn of the worker's event loop."""
        self.worker.held = calls = []
        try:
            yield
        finally:
            self.worker.held = None
        self.worker.send(op="together", calls=calls)

    def _loading(self, op: str, key: Any, options: dict[str, Any], **fields: Any) -> Call:
        script = {name: options.pop(name) for name in _SCRIPT if name in options}
        return self.call(op, key, options=options, **script, **fields)

    def get(self, key: str, **options: Any) -> Call:
        return self._loading("get_or_load", key, options)

    def get_many(self, keys: list[str], **options: Any) -> Call:
        """With `returns`, each key's value is that text followed by the key."""
        return self._loading("get_many", keys, options)

    def crowd(self, keys: list[str], **options: Any) -> Call:
        """Begins a call for each key, all at once. The value lists their values or errors."""
        return self._loading("crowd", keys, options)

    def refresh(self, key: str, **options: Any) -> Call:
        return self._loading("refresh", key, options)

    def rebuild_filter(self, name: str, **options: Any) -> Call:
        return self._loading("rebuild_filter", name, {"capacity": 10_000, **options})

    def keep_filter(self, name: str, **options: Any) -> Call:
        return self._loading("keep_filter", name, {"capacity": 10_000, **options})

    def invalidate(self, key: str, **options: Any) -> Call:
        return self.call("invalidate", key, options=options)

    def invalidate_many(self, keys: Any, **options: Any) -> Call:
        return self.call("invalidate_many", keys, options=options)

    def invalidate_tags(self, tags: Any, **options: Any) -> Call:
        return self.call("invalidate_tags", tags, options=options)

    def peek(self, key: str, **options: Any) -> Call:
        """The packages' `get`."""
        return self._loading("get", key, options)

    def set(self, key: str, value: Any, **options: Any) -> Call:
        return self.call("set", key, value=value, options=options)

    def cached(
        self, template: str, fields: dict[str, Any], method: str | None = None, **options: Any
    ) -> Call:
        """Wraps a function of `owner`, `name` and `pk`, and calls it or one of its methods."""
        return self._loading("cached", template, options, arguments=fields, method=method)

    def next_load(self) -> Load:
        eventually("a loader begins", lambda: len(self.loads) > self._seen)
        self._seen += 1
        return self.loads[self._seen - 1]

    def copy(self, key: str, **options: Any) -> Any:
        """Reads the key until the local tier serves it, and returns the value."""
        before = self.events["local_hit"]

        def served() -> Call | None:
            call = self.get(key, **options)
            return call if call.answer and self.events["local_hit"] > before else None

        return eventually(f"{key} is copied", served).value

    def await_event(self, name: str, count: int = 1) -> None:
        eventually(f"{count} {name} events", lambda: self.events[name] >= count)

    def exit(self) -> int:
        """Ends the worker's input with the shield still open, and waits for its exit status."""
        if WORKERS[self.worker.driver] is _NODE:
            self.close(client_only=True)
        self.worker.process.stdin.close()
        return self.worker.process.wait(PATIENCE)

    @property
    def _is_running(self) -> bool:
        return self._open and self.worker.process.poll() is None

    def wind_up(self) -> int:
        """Fails the loaders that calls may be waiting for, and counts the calls under way."""
        count = sum(not call.done for call in self._calls) if self._is_running else 0
        for load in self.loads:
            if count and not load.is_told:
                load.fail()
        return count

    def close(self, *, client_only: bool = False) -> None:
        if self._is_running:
            self._open = False
            assert self.call("close", client_only=client_only).value is None


Start = Callable[..., App]
