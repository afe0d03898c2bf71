"""A response as it is stored, and the rules for which responses may be."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Headers = Sequence[tuple[bytes, bytes]]

_FORMAT = b"page1"
_PRIVATE = re.compile(rb"\b(private|no-store|no-cache)\b", re.IGNORECASE)


@dataclass(slots=True)
class Page:
    """With no status, it stands for a response that only its own caller may have."""

    status: int = 0
    body: bytes = b""
    headers: Headers = ()
    raised: bool = False
    """Whether it was an HTTPException, whose detail is the body."""
    replaced: Sequence[str] | None = None
    """The dependencies' headers that give way to the route's. None if all of them do."""
    vary: Sequence[str] = ()
    variant: str = ""
    """The digest of the request headers in `vary`."""
    result: Any = None
    """What the route returned, for the functions among the options. It is not stored."""


class PageCodec:
    def encode(self, page: Page, /) -> bytes:
        headers = [(name.decode("latin-1"), text.decode("latin-1")) for name, text in page.headers]
        head = [page.status, headers, page.raised, page.replaced, page.vary, page.variant]
        return b"\n".join((_FORMAT, json.dumps(head, separators=(",", ":")).encode(), page.body))

    def decode(self, data: bytes, /) -> Page:
        mark, head, body = data.split(b"\n", 2)
        if mark != _FORMAT:
            raise ValueError("the value is not a stored response")
        status, headers, *rest = json.loads(head.decode())
        raw = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in headers]
        return Page(status, body, raw, *rest)


def varies_on(headers: Headers) -> set[str]:
    lines = (text.decode("latin-1") for name, text in headers if name.lower() == b"vary")
    return {name.strip().lower() for line in lines for name in line.split(",")} - {""}


def is_private(headers: Headers) -> bool:
    return "*" in varies_on(headers) or any(
        name.lower() == b"set-cookie"
        or (name.lower() == b"cache-control" and _PRIVATE.search(text))
        for name, text in headers
    )


def names(option: str, given: Iterable[str]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"{option} must be a list of names, not {given!r}")
    found = list(given)
    for name in found:
        if not isinstance(name, str) or not re.fullmatch(r"\s*[\w.-]+\s*", name):
            raise ValueError(f"{option} must be a list of names, and {name!r} is not one")
    return [name.strip() for name in found]
