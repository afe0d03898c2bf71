"""Django's timeouts and our options, as a shield takes them."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

from .. import Options
from .._durations import seconds
from .._tags import Layers
from ._values import UNSHARED, inherited, unwrap

SPREAD = 0.1
"""The last share of its timeout, in which a loaded value expires."""
JITTER = f"{int(SPREAD / (1 - SPREAD) * 100_000) / 1000}%"
"""The same, as a share of the rest."""
_NULL_TTL = 30

_REPLACED = {
    "ttl": "Django's timeout says how long a value lasts",
    "timeout": "use TIMEOUT for a value's life, or deadline for how long a call may take",
    "codec": "use OPTIONS['serializer']",
    "prefix": "use KEY_PREFIX",
    "null_jitter": "nothing may outlive its timeout",
}


def refuse_replaced(names: Iterable[str]) -> None:
    for name in _REPLACED.keys() & names:
        raise TypeError(f"{name!r} is not an option under Django: {_REPLACED[name]}")


def check_render_options(options: Mapping[str, Any]) -> None:
    refuse_replaced(options)
    for name in options:
        if name in ("background", "missing", "guard", "store_if"):
            raise TypeError(f"{name!r} is an option of get_or_set, not of a page or fragment")
        if name != "deadline" and name not in Options.__optional_keys__:
            raise TypeError(f"unknown option {name!r}")


def whole_seconds(name: str, timeout: Any) -> int:
    try:
        return int(timeout)
    except ValueError:
        raise ValueError(f"{name} must be a number of seconds, not {timeout!r}") from None


def tag_list(tags: Iterable[str], prefix: str = "") -> list[str]:
    if isinstance(tags, str | bytes) or not isinstance(tags, Iterable):
        raise TypeError(f"tags must be a list of strings, not {tags!r}")
    listed = list(tags)
    for tag in listed:
        if not isinstance(tag, str):
            raise TypeError(f"a tag must be a str, not {type(tag).__name__}")
    return [prefix + tag for tag in dict.fromkeys(listed)]


def translate(
    given: Mapping[str, Any],
    timeout: float | Callable[[Any], float] | None,
    tag_prefix: str,
    default_tags: Any = None,
) -> dict[str, Any]:
    """The options of a load whose value may last `timeout`, which can depend on the value."""
    refuse_replaced(given)
    options = dict(given)
    if "deadline" in options:
        options["timeout"] = seconds("deadline", options.pop("deadline"), 0.001)
    if (wanted := options.pop("store_if", None)) is not None:
        options["store_if"] = lambda value: value is not UNSHARED and wanted(unwrap(value))
    if (tags := options.get("tags")) is not None:
        options["tags"] = _tagging(tags, tag_prefix)
    if default_tags is not None and default_tags is not tags:
        shared = _tagging(default_tags, tag_prefix)
        options["tags"] = shared if tags is None else Layers((shared, options["tags"]))
    jitter = options.pop("jitter", None)
    if timeout is None:
        return options | {"ttl": "forever"}
    if callable(timeout):
        # A length of time can't be taken from a timeout that isn't known yet.
        share = SPREAD if jitter is None else _share(jitter, None)
        options["ttl"] = lambda value: (
            0 if value is UNSHARED else timeout(unwrap(value)) * (1 - share)
        )
    else:
        share = SPREAD if jitter is None else _share(jitter, timeout)
        options["ttl"] = timeout * (1 - share)
        if "missing" in options or "guard" in options:
            null_ttl = seconds("null_ttl", options.get("null_ttl") or _NULL_TTL)
            options |= {"null_ttl": min(null_ttl, timeout) * (1 - SPREAD), "null_jitter": JITTER}
    if jitter is not None:
        options["jitter"] = f"{int(share / (1 - share) * 100_000) / 1000}%"
    return options


def _share(jitter: Any, timeout: float | None) -> float:
    if isinstance(jitter, str) and jitter.strip().endswith("%"):
        try:
            share = float(jitter.strip()[:-1]) / 100
        except ValueError:
            share = -1
    elif (length := seconds("jitter", jitter)) and timeout is None:
        raise ValueError(f'jitter must be a share such as "20%" here, not {jitter!r}')
    else:
        share = length / (timeout or 1)
    if not 0 <= share < 1:
        raise ValueError(f"jitter must be from 0 to less than the timeout, not {jitter!r}")
    return share


def _tagging(tags: Any, prefix: str) -> Callable[..., Any]:
    return (_asking if callable(tags) else _listing)(tags, prefix)


def _listing(tags: Iterable[str], prefix: str) -> Callable[..., Any]:
    own = tag_list(tags, prefix)
    return lambda value: own + inherited(value)


def _asking(tags: Callable[..., Any], prefix: str) -> Callable[..., Any]:
    @wraps(tags)  # Its signature says whether it takes the key.
    def ask(value: object, *key: str) -> list[str] | None:
        result = tags(unwrap(value), *key)
        return None if result is None else tag_list(result, prefix) + inherited(value)

    return ask
