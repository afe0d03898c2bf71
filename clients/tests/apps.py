"""Applications under test, each a client and a shield inside a worker process.

A worker (`worker.py`, or `../node/test/worker.mjs`) makes the calls that it is told to, as JSON
lines. Its loaders report that they have begun and then wait to be told how to end, so a scenario
sets the order of events exactly and is written once for every language and client.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from servers import PATIENCE, ROOT, Standalone, eventually

_SOURCE = str(ROOT / "clients/python/src")
_PYTHON = [sys.executable, ROOT / "clients/tests/worker.py"]
_NODE = ["node", ROOT / "clients/node/test/worker.mjs"]
DRIVERS = {"threads": _PYTHON, "asyncio": _PYTHON, "ioredis": _NODE, "node-redis": _NODE}

_ids = itertools.count(1)


class Worker:
    def __init__(self, driver: str) -> None:
        self.driver = driver
        self.answers: dict[int, Future[dict[str, Any]]] = {}
        self.apps: dict[int, App] = {}
        pipe = subprocess.PIPE
        command, env = [*DRIVERS[driver], driver], {**os.environ, "PYTHONPATH": _SOURCE}
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env)
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, **message: Any) -> None:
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
                self.apps[message["app"]].events[message["event"]] += 1
            else:
                app = self.apps[message["app"]]
                app.loads.append(Load(app, message["load"], message["keys"]))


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

    def cancel(self) -> None:
        self._worker.send(op="cancel", call=self.id)


@dataclass
class Load:
    """A loader that has begun."""

    app: "App"
    id: int
    keys: list[str] | None

    def finish(self, value: Any) -> None:
        self.app.worker.send(op="finish", load=self.id, value=value)

    def fail(self) -> None:
        self.app.worker.send(op="finish", load=self.id, fail=True)

    def get(self, key: str, **options: Any) -> Call:
        """Makes a call from inside the loader."""
        return self.app.get(key, load=self.id, **options)


class App:
    """Options are named as in Python; the Node worker only changes their case.

    A call that is given `returns` has a loader that ends by itself, after `takes` seconds.

    `redis_timeout` is long, so that a stalled machine doesn't pass for an outage. `None` leaves it
    at the package's default.
    """

    def __init__(
        self,
        worker: Worker,
        redis: Standalone,
        client: dict[str, Any] | None = None,
        redis_timeout: str | None = "20s",
        **settings: Any,
    ) -> None:
        self.id, self.worker = next(_ids), worker
        self.loads: list[Load] = []
        self.events: Counter[str] = Counter()
        self._seen, self._open = 0, True
        worker.apps[self.id] = self
        client = {"kind": redis.kind, "port": redis.port, **(client or {})}
        if redis_timeout is not None:
            settings["redis_timeout"] = redis_timeout
        assert self.call("open", client=client, settings={"ttl": "60s", **settings}).value is None

    def call(self, op: str, key: Any = None, **fields: Any) -> Call:
        return Call(self.worker, op=op, app=self.id, key=key, **fields)

    def _loading(self, op: str, key: Any, options: dict[str, Any]) -> Call:
        script = {
            name: options.pop(name)
            for name in ("returns", "takes", "gives_up", "load")
            if name in options
        }
        return self.call(op, key, options=options, **script)

    def get(self, key: str, **options: Any) -> Call:
        return self._loading("get_or_load", key, options)

    def get_many(self, keys: list[str], **options: Any) -> Call:
        """With `returns`, each key's value is that text followed by the key."""
        return self._loading("get_many", keys, options)

    def refresh(self, key: str, **options: Any) -> Call:
        return self._loading("refresh", key, options)

    def rebuild_filter(self, name: str, **options: Any) -> Call:
        return self._loading("rebuild_filter", name, {"capacity": 10_000, **options})

    def invalidate(self, key: str, **options: Any) -> Call:
        return self.call("invalidate", key, options=options)

    def next_load(self) -> Load:
        eventually("a loader begins", lambda: len(self.loads) > self._seen)
        self._seen += 1
        return self.loads[self._seen - 1]

    def await_event(self, name: str, count: int = 1) -> None:
        eventually(f"{count} {name} events", lambda: self.events[name] >= count)

    def close(self, *, client_only: bool = False) -> None:
        if self._open and self.worker.process.poll() is None:
            self._open = False
            assert self.call("close", client_only=client_only).value is None


Start = Callable[..., App]
