"""The options of a call and the settings of a shield, as users write them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

from ._codec import Codec
from ._durations import Duration
from ._events import Event, Observer

Item = str | bytes | int | UUID
"""An id in a guard's filter."""

Missing = type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool]
TagsFunction = Callable[[Any], Iterable[str] | None] | Callable[[Any, str], Iterable[str] | None]
Around = Callable[[], AbstractContextManager[object] | AbstractAsyncContextManager[object]]


class Limit(NamedTuple):
    """At most `loads` loads run at once under `name`, on each primary."""

    name: str
    loads: int


class Guard(NamedTuple):
    """Load only if `filter` may hold `item`, which can be a function of the key."""

    filter: str
    item: Item | Callable[[str], Item]


class _Common(TypedDict, total=False):
    codec: Codec | None
    timeout: Duration | None


class GetOptions(_Common, total=False):
    """The options of `get`."""

    fresh: bool


class SetOptions(_Common, total=False):
    """The options of `set`."""

    ttl: Duration | Callable[[Any], Duration] | None
    jitter: Duration | None
    stale: Duration | None
    stale_if_error: Duration | None
    delta: Duration | None
    null_ttl: Duration | None
    null_jitter: Duration | None
    tags: Collection[str] | TagsFunction | None


class LoadOptions(GetOptions, SetOptions, total=False):
    """The options of a load whose result is None only if its loader's is."""

    store_if: Callable[[Any], object] | None
    background: bool | Duration
    lease: Duration | None
    backoff: Duration | None
    pass_ttl: Duration | None
    beta: float | None
    limit: Limit | None
    autorelease: bool


class Options(LoadOptions, total=False):
    """The options of one call. Given to a shield, they are the defaults of its calls."""

    guard: Guard | None
    missing: Missing | None


class Settings(Options, total=False):
    """The options of a shield."""

    prefix: str
    bridge: bool
    around_background: Around | None
    wait_connections: int
    background_loads: int
    direct_loads: int
    pending_invalidations: int
    redis_timeout: Duration
    breaker_failures: int
    breaker_cooldown: Duration
    local_size: int
    local_ttl: Duration
    local_decoded: bool
    on_event: Callable[[Event], object] | None
    on_end: Callable[[Event], object] | None
    observer: Observer | None
