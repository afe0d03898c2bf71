"""Every read and write of a product, and all that the shop knows of its cache."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from uuid import UUID

import redis
from django.conf import settings
from django.db import connections
from django.utils import translation

from cacheshield import Guard, Shield

from .models import Product

IDS = "product-ids"
GUARD = Guard(IDS, "{id}")
events: Counter[str] = Counter()


def around_background() -> AbstractContextManager[None]:
    """A background load is outside any request, so nothing sets its language or tidies up."""
    language = translation.get_language()

    @contextmanager
    def like_a_request() -> Iterator[None]:
        events["background_load"] += 1
        try:
            with translation.override(language):
                yield
        finally:
            connections.close_all()

    return like_a_request()


shield = Shield(
    redis.Redis.from_url(settings.REDIS_URL),
    prefix="shop:",
    ttl="20s",
    stale="1m",
    missing=Product.DoesNotExist,
    around_background=around_background,
    on_event=lambda event: events.update([event.name]),
)


# The loaders follow the active language. Their `language` only names the key.
@shield.cached("page:{id}:{language}", guard=GUARD)
def page(id: UUID, language: str) -> dict[str, Any]:
    return _describe(id) | {"available": translation.gettext("Yes")}


@shield.cached("teaser:{id}:{language}", guard=GUARD, background=True)
def teaser(id: UUID, language: str) -> dict[str, Any]:
    return _describe(id)


def _describe(id: UUID) -> dict[str, Any]:
    product = Product.objects.get(id=id)
    return {"id": str(product.id), "version": product.version, "name": product.name}


def save(id: UUID, fields: dict[str, Any]) -> None:
    shield.add_to_filter(IDS, [id])
    Product.objects.update_or_create(id=id, defaults=fields)
    shield.add_to_filter(IDS, [id])
    shield.invalidate_many(_keys(id), stale=settings.STALE_AFTER_CHANGE)


def delete(id: UUID) -> None:
    Product.objects.filter(id=id).delete()
    shield.invalidate_many(_keys(id))


def _keys(id: UUID) -> list[str]:
    return [read.key(id, code) for read in (page, teaser) for code, _ in settings.LANGUAGES]


def build_guard() -> None:
    shield.rebuild_filter(IDS, lambda: Product.objects.values_list("id", flat=True), capacity=1000)
