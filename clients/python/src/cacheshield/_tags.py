"""An entry's tags: the checks of the option, and asking a function for them."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from . import _checks as checks
from ._events import Warn

Tags = tuple[str, ...] | Callable[..., object]

_MOST = 1024
_UNFILLED = re.compile(r":\{[A-Za-z_][\w.]*\}\Z")


@dataclass(frozen=True)
class Layers:
    """The `tags` of an integration that has several, such as a cache's and a route's."""

    parts: tuple[Tags, ...]
    unwrap: Callable[[Any], object] | None = None
    """Gives the shield's function the user's value, where something else is stored."""


def tags_option(value: object) -> Tags:
    if value is None:
        return ()
    return value if callable(value) else _checked("tags", value)


def tags_of(
    own: Tags | Layers, key: str, value: object, warn: Warn, shields: Tags = ()
) -> tuple[str, ...] | None:
    """The shield's tags and the call's.

    None if a function has no answer for absence, which then can't be stored.
    """
    layers = own if isinstance(own, Layers) else Layers((own,))
    bare = layers.unwrap(value) if layers.unwrap else value
    found: dict[str, None] = {}
    for part, subject in ((shields, bare), *((part, value) for part in layers.parts)):
        if (tags := _asked(part, key, subject, warn)) is None:
            return None
        found |= dict.fromkeys(tags)
    return _limited(tuple(found))


def _asked(tags: Tags, key: str, value: object, warn: Warn) -> tuple[str, ...] | None:
    if callable(function := tags):
        arguments = (value, key) if len(_required(function)) == 2 else (value,)
        try:
            result = checks.ask(f"tags function of {key!r}", _drained, function, *arguments)
        except ValueError as error:
            if value is not None:
                raise
            warn(
                "absence",
                f"{error} on None, so no negative entry is stored. Have it return tags for None:"
                " it is given the key too if it takes two arguments",
            )
            return None
        if result is None and value is None:
            return ()
        tags = _checked(f"the result of tags for {key!r}", result)
    assert not callable(tags)
    warn_of_templates(tags, warn)
    return tags


def refuse_too_many(shields: Tags, own: Tags | Layers) -> None:
    """Two lists that are too long together are refused before the load."""
    if isinstance(shields, tuple) and isinstance(own, tuple) and len(shields) + len(own) > _MOST:
        _checked("tags", shields + own)


def warn_of_templates(tags: tuple[str, ...], warn: Warn) -> None:
    for tag in filter(_UNFILLED.search, tags):
        warn("template", f"the tag {tag!r} is taken as it is, since only cached fills templates in")


def refuse_function_of_arguments(tags: Callable[..., object], loader: Callable[..., Any]) -> None:
    for name in _required(tags)[:1]:
        if name in _parameters(loader):
            raise TypeError(
                f"a tags function is given the loaded value, not the argument {name!r}: use a"
                f' template such as tags=["item:{{{name}}}"], or rename its parameter'
            )


def _drained(function: Callable[..., object], *arguments: object) -> object:
    """A generator raises only when it is read."""
    result = function(*arguments)
    return list(result) if isinstance(result, Iterator) else result


def _checked(name: str, value: object) -> tuple[str, ...]:
    return _limited(checks.distinct_tags(name, value))


def _limited(tags: tuple[str, ...]) -> tuple[str, ...]:
    if len(tags) > _MOST:
        raise ValueError(f"an entry can have at most {_MOST} tags, not {len(tags)}")
    return tags


def _required(function: Callable[..., object]) -> list[str]:
    """Its positional parameters, but for those whose defaults capture a variable."""
    return [
        name
        for name, each in _parameters(function).items()
        if each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty
    ]


def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return {}
