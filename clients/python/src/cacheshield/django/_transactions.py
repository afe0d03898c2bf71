"""Whether a load inside a transaction saw only what everybody sees."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from django.db import connections
from django.db.models.signals import post_save

T = TypeVar("T")

_UNTOUCHED = (
    "SELECT txid_current_if_assigned() IS NULL"
    " AND current_setting('transaction_isolation') IN ('read committed', 'read uncommitted')"
)
_saves: WeakValueDictionary[Any, Callable[[], None]] = WeakValueDictionary()
"""A commit hook for each connection with an uncommitted save. Django drops it with that save."""


def run_committed(loader: Callable[[], T], encode: Callable[[T], object]) -> tuple[T, bool]:
    """The loader's result, and whether it is free of uncommitted rows and of old snapshots."""
    inside = [
        each
        for each in connections.all(initialized_only=True)
        if each.in_atomic_block or (each.connection is not None and not each.get_autocommit())
    ]
    queried = set()

    def note(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        queried.add(context["connection"])
        return execute(sql, params, many, context)

    with ExitStack() as stack:
        for connection in inside:
            stack.enter_context(connection.execute_wrapper(note))
        result = loader()
        if inside:
            encode(result)  # A queryset makes its query only when it is pickled.
    return result, all(_is_clean(each, each in queried) for each in inside)


def _is_clean(connection: Any, queried: bool) -> bool:
    if connection.needs_rollback:
        return False
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(_UNTOUCHED)
            return bool(cursor.fetchone()[0])
    # Other databases don't say whether the transaction has written.
    return not queried and connection not in _saves


def _note_save(using: str, **_: Any) -> None:
    connection = connections[using]
    if (
        connection.in_atomic_block
        and connection.vendor != "postgresql"
        and connection not in _saves
    ):
        _saves[connection] = hook = lambda: None
        connection.on_commit(hook)


post_save.connect(_note_save)
