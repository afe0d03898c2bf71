"""Our Django backend beside Django's own and django-redis: a herd's loads, and a hit's time."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import django
from django.conf import settings
from django.core.cache import caches
from django.http import HttpResponse
from django.template import Context, Engine
from django.test import RequestFactory
from django.views.decorators.cache import cache_page as djangos_cache_page
from django_herd import THREADS, WORKERS, site
from servers import HOST, Server

from cacheshield.django import cache_page

OURS = "cacheshield.django.ShieldCache"
CONTENDERS: dict[str, dict[str, Any]] = {
    "Django's Redis backend": {"BACKEND": "django.core.cache.backends.redis.RedisCache"},
    "django-redis": {"BACKEND": "django_redis.cache.RedisCache"},
    "ShieldCache": {"BACKEND": OURS},
    "ShieldCache, local tier": {"BACKEND": OURS, "SHIELD": {"local_size": 100}},
}
VALUE = {"id": 42, "name": "n" * 100, "text": "t" * 150, "prices": [1.5, 2.5]}
TEXT = "x" * 2000
ROUNDS, CALLS = 25, 100


def hits(alias: str) -> dict[str, Callable[[], object]]:
    ours = CONTENDERS[alias]["BACKEND"] == OURS
    view = (cache_page if ours else djangos_cache_page)(600, cache=alias)(
        lambda request: HttpResponse(TEXT)
    )
    library = "cacheshield.django.templatetags.cacheshield" if ours else "django.templatetags.cache"
    fragment = Engine(libraries={"cache": library}).from_string(
        "{% load cache %}{% cache 600 f using=alias %}" + TEXT + "{% endcache %}"
    )
    caches[alias].set("plain", VALUE, 600)
    # `caches[alias]` is the look-up that `cache` makes on each call.
    return {
        "get": lambda: caches[alias].get("plain"),
        "get_or_set": lambda: caches[alias].get_or_set("loaded", lambda: VALUE, 600),
        "page": partial(view, RequestFactory().get("/")),
        "fragment": partial(fragment.render, Context({"alias": alias})),
    }


def time_hits() -> dict[str, list[str]]:
    calls = {alias: hits(alias) for alias in CONTENDERS}
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(ROUNDS):
        for alias, kinds in calls.items():
            for kind, call in kinds.items():
                call()
                began = time.perf_counter()
                for _ in range(CALLS):
                    call()
                times.setdefault((alias, kind), []).append((time.perf_counter() - began) / CALLS)
    return {
        alias: [f"{statistics.median(times[alias, kind]) * 1e6:.1f}" for kind in kinds]
        for alias, kinds in calls.items()
    }


def count_loads(server: Server, backend: str) -> str:
    server("FLUSHALL")
    with site(server.port, None if backend == OURS else backend) as herd:
        paths = ("/value", "/page", "/fragment")
        return ", ".join(str(herd(path, WORKERS * THREADS)[1]) for path in paths)


def main() -> None:
    with closing(Server()) as server:
        entries = {
            alias: entry | {"LOCATION": f"redis://{HOST}:{server.port}/{database}"}
            for database, (alias, entry) in enumerate(CONTENDERS.items())
        }
        settings.configure(CACHES=entries, ALLOWED_HOSTS=["testserver"])
        django.setup()
        rows = time_hits()
        print("| | `get`, µs | `get_or_set`, µs | page, µs | fragment, µs | herd's loads |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
        for alias, entry in CONTENDERS.items():
            loads = "-" if "SHIELD" in entry else count_loads(server, entry["BACKEND"])
            print("|", " | ".join([alias, *rows[alias], loads]), "|", flush=True)


if __name__ == "__main__":
    main()
