"""A value, page or fragment gets the tags of the cached things that it was made from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MOST_INHERITED = 1000

_gathered: ContextVar[set[str] | None] = ContextVar("cacheshield_tags", default=None)
gathered = _gathered.get
"""The tags that the running load has inherited so far, or None outside a load."""


def inherit(tags: Iterable[str]) -> None:
    if (outer := gathered()) is not None:
        outer.update(tags)


@contextmanager
def gathering() -> Iterator[set[str]]:
    tags: set[str] = set()
    token = _gathered.set(tags)
    try:
        yield tags
    finally:
        _gathered.reset(token)
        inherit(tags)
