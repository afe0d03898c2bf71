"""An entry's tags: the checks of the option, and asking a function for them."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from . import _checks as checks
from ._events import Warn

Tags = tuple[str, ...] | Callable[..., object]

_MOST = 1024
_UNFILLED = re.compile(r":\{[A-Za-z_][\w.]*\}\Z")


def tags_option(value: object) -> Tags:
    if value is None:
        return ()
    return value if callable(value) else _checked("tags", value)


def tags_of(tags: Tags, key: str, value: object, warn: Warn) -> tuple[str, ...] | None:
    """None if a function has no answer for absence, which then can't be stored."""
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
    if len(tags := checks.distinct_tags(name, value)) > _MOST:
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
