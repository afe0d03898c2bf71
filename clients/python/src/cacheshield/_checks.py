"""Checks of users' input. Each returns what it was given, and its error names the input."""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

T = TypeVar("T")


def count(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")
    return value


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")
    return value


def ask(name: str, function: Callable[..., T], *arguments: object) -> T:
    """The answer of a function that the user gave as an option."""
    try:
        answer = function(*arguments)
    except Exception as error:
        raise ValueError(f"the {name} raised {error!r}") from error
    if inspect.iscoroutine(answer):
        answer.close()
        raise TypeError(f"the {name} must not be async")
    return answer


def distinct_keys(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise TypeError("keys must be a collection of keys, not one string")
    return list(dict.fromkeys(text("a key", key) for key in keys))


def distinct_tags(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str | bytes):
        raise TypeError(f"{name} must be a list of tags, not one string")
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of tags, not {type(value).__name__}")
    tags = tuple(dict.fromkeys([text("a tag", tag) for tag in value]))
    try:
        "".join(tags).encode()
    except UnicodeEncodeError:
        raise ValueError("a tag must be free of lone surrogates") from None
    return tags


def known(options: Iterable[str], names: Collection[str]) -> None:
    for name in options:
        if name not in names:
            raise TypeError(f"unknown option {name!r}")
