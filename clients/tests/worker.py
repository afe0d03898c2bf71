"""Makes the calls that a scenario asks for, on threads or on asyncio. See apps.py."""

import asyncio
import inspect
import itertools
import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from operator import itemgetter
from queue import SimpleQueue
from time import sleep
from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from servers import HOST, SERVICE

import cacheshield

Message = dict[str, Any]

ASYNC = sys.argv[1] == "asyncio"
apps: dict[int, tuple[Any, Any]] = {}
inboxes: dict[int, tuple[Message, Any]] = {}
tasks: dict[int, asyncio.Task[None]] = {}
load_ids = itertools.count()
output = threading.Lock()


class ThreadTenant(threading.local):
    name: str | None = None

    def get(self) -> str | None:
        return self.name

    def set(self, name: str | None) -> None:
        self.name = name


tenant = ContextVar("tenant", default=None) if ASYNC else ThreadTenant()


class LoaderError(Exception):
    pass


class NotFound(Exception):
    pass


class Cancelled(BaseException):
    """What a signal handler or a green-thread library raises inside a thread."""


class Shouting:
    def encode(self, value: str) -> bytes:
        return value.upper().encode()

    def decode(self, data: bytes) -> str:
        return data.decode().lower()


class Versioned:
    def __init__(self, writes: str, reads: str) -> None:
        self.writes, self.reads = writes, reads

    def encode(self, value: str) -> bytes:
        return f"{self.writes}:{value}".encode()

    def decode(self, data: bytes) -> str:
        version, _, value = data.decode().partition(":")
        if version != self.reads:
            raise LookupError(f"unknown version {version}")
        return value


class Forwarding(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(log=self.format(record))


WORDS = {
    "codec": {
        "shouting": Shouting(),
        "v1": Versioned("v1", "v1"),
        "v2": Versioned("v2", "v2"),
        "one-way": Versioned("v1", "v2"),
    },
    "missing": {
        "type": NotFound,
        "types": (KeyError, NotFound),
        "test": lambda error: isinstance(error, NotFound),
    },
}


def say(**message: Any) -> None:
    """Not through sys.stdout: Python aborts if a daemon thread holds its lock at exit."""
    line = json.dumps(message).encode() + b"\n"
    with output:
        while line:
            line = line[os.write(1, line) :]


def connect(spec: Message) -> Any:
    library = redis.asyncio if ASYNC else redis
    options: Message = {"decode_responses": True}
    options |= {name: spec[name] for name in ("username", "password")}
    if "pool" in spec:
        options["max_connections"] = spec["pool"]
    if "socket_timeout" in spec:
        options["socket_timeout"] = spec["socket_timeout"]
        options["retry"] = library.retry.Retry(NoBackoff(), 0)
    if "protocol" in spec:
        options["protocol"] = spec["protocol"]
    if spec["kind"] == "sentinel":
        return library.Sentinel([(HOST, spec["port"])]).master_for(SERVICE, **options)
    kind = library.RedisCluster if spec["kind"] == "cluster" else library.Redis
    return kind(host=HOST, port=spec["port"], **options)


def typed(options: Message) -> Message:
    if limit := options.get("limit"):
        options["limit"] = cacheshield.Limit(**limit)
    if guard := options.get("guard"):
        options["guard"] = cacheshield.Guard(**{"item": lambda key: key.split(":")[1], **guard})
    for name, value in options.items():
        if isinstance(value, str):
            options[name] = WORDS.get(name, {}).get(value, value)
        elif isinstance(value, dict) and "member" in value:
            options[name] = itemgetter(value["member"])
    return options


def carry(app: int) -> AbstractContextManager[None]:
    callers = tenant.get()

    @contextmanager
    def around() -> Iterator[None]:
        tenant.set(f"{callers} carried")
        try:
            yield
        finally:
            say(event="unwrapped", app=app, key=None, failed=False)

    return around()


def shield_on(client: Any, call: Message) -> Any:
    app, settings = call["app"], typed(call["settings"])
    if settings.get("around_background") == "carry":
        settings["around_background"] = partial(carry, app)

    def on_event(event: cacheshield.Event) -> None:
        say(event=event.name, app=app, key=event.key, failed=event.error is not None)

    kind = cacheshield.AsyncShield if ASYNC else cacheshield.Shield
    return kind(client, **settings, on_event=on_event)


def loader_for(call: Message) -> Callable[..., Any]:
    def begin(keys: list[str] | None, inbox: Any) -> None:
        load = next(load_ids)
        inboxes[load] = call, inbox
        say(load=load, app=call["app"], keys=keys, tenant=tenant.get())
        if "raises" in call:
            inbox.put_nowait({"fail": call["raises"]})
        if "returns" in call:
            value = call["returns"]
            inbox.put_nowait({"value": {key: value + key for key in keys} if keys else value})

    def end(order: Message) -> Any:
        if order.get("op") == "cancel":
            raise Cancelled
        if order.get("fail"):
            raise NotFound if order["fail"] == "NotFound" else LoaderError
        return iter([]) if order["value"] == "an iterator" else order["value"]

    def load(keys: list[str] | None = None) -> Any:
        begin(keys, inbox := SimpleQueue())
        sleep(call.get("takes", 0))
        while "id" in (order := inbox.get()):
            start(order)
        return end(order)

    async def load_async(keys: list[str] | None = None) -> Any:
        begin(keys, inbox := asyncio.Queue())
        if call.get("gives_up"):
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
            return None
        await asyncio.sleep(call.get("takes", 0))
        while "id" in (order := await inbox.get()):
            start(order)
        return end(order)

    return load_async if ASYNC else load


def cached(shield: Any, call: Message) -> Any:
    load = loader_for(call)

    def function(owner: object = None, name: object = None, pk: object = None) -> Any:
        return load()

    async def coroutine(owner: object = None, name: object = None, pk: object = None) -> Any:
        return await load()

    wrapped = shield.cached(call["key"], **typed(call["options"]))(coroutine if ASYNC else function)
    return (getattr(wrapped, call["method"]) if call["method"] else wrapped)(**call["arguments"])


def walk_pages(shield: Any) -> list[Callable[[], Any]]:
    """A loop whose loader reads a query that the loop goes on to change."""
    query = {"page": 1}

    def fetch() -> int:
        return query["page"]

    async def fetch_async() -> int:
        return await asyncio.to_thread(fetch)

    return 3 * [
        lambda: shield.get_or_load(f"page:{query['page']}", fetch_async if ASYNC else fetch),
        lambda: query.update(page=query["page"] + 1),
    ]


def crowd(shield: Any, call: Message) -> Any:
    keys = call["key"]
    get = partial(shield.get_or_load, loader=loader_for(call), **typed(call["options"]))

    def outcomes(results: list[Any]) -> list[Any]:
        return [type(each).__name__ if isinstance(each, Exception) else each for each in results]

    async def gather() -> list[Any]:
        return outcomes(await asyncio.gather(*map(get, keys), return_exceptions=True))

    if ASYNC:
        return gather()
    with ThreadPoolExecutor(len(keys)) as threads:
        futures = [threads.submit(get, key) for key in keys]
    return outcomes([future.exception() or future.result() for future in futures])


def steps(call: Message) -> list[Callable[[], Any]]:
    """What to call, in order. The last one's result is the answer."""
    op, app = call["op"], call["app"]
    if "tenant" in call:
        tenant.set(call["tenant"])
    if op == "open":
        client = connect(call["client"])
        apps[app] = client, shield_on(client, call)
        return [lambda: None] if call["client"].get("lazy") else [client.ping, lambda: None]
    client, shield = apps[app]
    if op == "close":
        for owner, inbox in list(inboxes.values()):
            if owner["app"] == app:
                inbox.put_nowait({"fail": True})
        return [getattr(each, "aclose" if ASYNC else "close") for each in (shield, client)]
    if op == "try_settings":
        return [getattr(shield_on(client, call), "aclose" if ASYNC else "close")]
    if op == "cached":
        return [lambda: cached(shield, call)]
    if op == "crowd":
        return [lambda: crowd(shield, call)]
    if op == "walk_pages":
        return walk_pages(shield)
    options = typed(call.get("options", {})) | ({"default": "a miss"} if op == "get" else {})
    args = {
        "get": [],
        "set": [call.get("value")],
        "invalidate": [],
        "invalidate_many": [],
        "invalidate_tags": [],
        "add_to_filter": [call.get("items")],
    }.get(op, [loader_for(call)])
    return [lambda: getattr(shield, op)(call["key"], *args, **options)]


def report(call: Message, error: BaseException) -> None:
    name = "BadInput" if isinstance(error, TypeError | ValueError) else type(error).__name__
    name = "Cancelled" if isinstance(error, asyncio.CancelledError) else name
    say(answer=call["id"], error=name, message=str(error))


def run(call: Message) -> None:
    try:
        say(answer=call["id"], value=[step() for step in steps(call)][-1])
    except BaseException as error:
        report(call, error)


async def run_async(call: Message) -> None:
    try:
        for step in steps(call):
            value = await value if inspect.isawaitable(value := step()) else value
        say(answer=call["id"], value=value)
    except BaseException as error:
        report(call, error)


def start(call: Message) -> None:
    if ASYNC:
        tasks[call["id"]] = asyncio.create_task(run_async(call))
        if "then_block" in call:
            asyncio.get_running_loop().call_soon(sleep, call["then_block"])
    else:
        threading.Thread(target=copy_context().run, args=(run, call), daemon=True).start()


def obey(order: Message) -> None:
    if "load" in order:
        inboxes[order["load"]][1].put_nowait(order)
    elif order["op"] == "together":
        for call in order["calls"]:
            start(call)
    elif order["op"] != "cancel":
        start(order)
    elif ASYNC:
        tasks[order["call"]].cancel()
    else:
        for call, inbox in list(inboxes.values()):
            if call["id"] == order["call"]:
                inbox.put_nowait(order)


def listen(deliver: Callable[[Message], object]) -> None:
    for line in sys.stdin:
        deliver(json.loads(line))


async def listen_async() -> None:
    loop = asyncio.get_running_loop()
    await asyncio.to_thread(listen, lambda order: loop.call_soon_threadsafe(obey, order))


logging.getLogger("cacheshield").setLevel(logging.INFO)
logging.getLogger("cacheshield").addHandler(Forwarding())
if ASYNC:
    asyncio.run(listen_async())
else:
    listen(obey)
