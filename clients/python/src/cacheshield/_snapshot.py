"""Keeps a loader that runs later to the variables that it had at the call.

A function reads the variables around it when it runs. So `lambda: find(id)` in a loop, run in the
background, would load a later id and store the result under this one's key.
"""

import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

_ASSIGNMENTS = {"STORE_DEREF", "DELETE_DEREF", "STORE_GLOBAL", "DELETE_GLOBAL"}


def snapshot(loader: Callable[..., Any]) -> Callable[..., Any]:
    """A copy that shares with its surroundings only the variables that it assigns."""
    if not isinstance(loader, FunctionType):
        return loader
    code = loader.__code__
    assigned = set(_assigned(code))
    cells = zip(code.co_freevars, loader.__closure__ or (), strict=True)
    closure = tuple(cell if name in assigned else _copied(cell) for name, cell in cells)
    # Globals are one dictionary, so they are shared or copied together.
    assigns_globals = assigned.difference(code.co_freevars, code.co_cellvars)
    names = loader.__globals__ if assigns_globals else loader.__globals__.copy()
    copy = FunctionType(code, names, loader.__name__, loader.__defaults__, closure)
    copy.__kwdefaults__ = loader.__kwdefaults__
    return copy


def _assigned(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in _ASSIGNMENTS:
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _assigned(step.argval)


def _copied(cell: CellType) -> CellType:
    with suppress(ValueError):  # The variable has no value yet.
        return CellType(cell.cell_contents)
    return cell
