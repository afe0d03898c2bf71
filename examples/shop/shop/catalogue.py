"""Cached reads of products, and the guard that turns away slugs that don't exist."""

from django.core.cache import cache

from cacheshield import Guard

from .models import Product

HOUR = 3600
SLUGS = "product-slugs"


def product(slug: str) -> Product | None:
    return cache.get_or_set(
        f"product:{slug}",
        lambda: Product.objects.get(slug=slug),
        HOUR,
        tags=[f"product:{slug}"],
        guard=Guard(SLUGS, slug),
        missing=Product.DoesNotExist,
    )


def listing(category: str) -> list[Product]:
    return cache.get_or_set(
        f"listing:{category}",
        lambda: list(Product.objects.filter(category=category).order_by("slug")),
        HOUR,
        tags=[f"category:{category}"],
    )


def add(new: Product) -> None:
    """The first add lets readers through at once. The second reaches a build begun meanwhile."""
    cache.shield.add_to_filter(SLUGS, [new.slug])
    new.save()
    cache.shield.add_to_filter(SLUGS, [new.slug])


def keep_guard() -> None:
    """Every worker calls this. One of them builds the filter whenever a build is due."""
    cache.shield.keep_filter(
        SLUGS, lambda: Product.objects.values_list("slug", flat=True), capacity=10_000, every="1d"
    )
