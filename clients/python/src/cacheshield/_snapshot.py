"""Hides from a loader that runs later what its caller assigns after the call.

A function reads the variables around it when it runs. So `lambda: find(id)` in a loop, run in the
background, would load a later id and store the result under this one's key. Variables that any
other function assigns stay shared: the loader may call that function, and expect to see the change.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any


def snapshot(loader: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of `loader`, if it was written inside something that is running in this thread."""
    if not isinstance(loader, FunctionType):
        return loader
    code, names, private = loader.__code__, loader.__globals__, set[str]()
    for outer in _running(code.co_filename):
        inner, shared = _inside(outer)
        if code in inner:
            private |= set(outer.co_cellvars) - shared
            # Globals are one dictionary, so they are copied together or not at all.
            if outer.co_name == "<module>" and shared.isdisjoint(_globals_of(code)):
                names = names.copy()
    cells = zip(code.co_freevars, loader.__closure__ or (), strict=True)
    closure = tuple(_copied(cell) if name in private else cell for name, cell in cells)
    copy = FunctionType(code, names, loader.__name__, loader.__defaults__, closure)
    copy.__kwdefaults__ = loader.__kwdefaults__
    return copy


def _running(filename: str) -> Iterator[CodeType]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_filename == filename:
            yield frame.f_code
        frame = frame.f_back


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _globals_of(code: CodeType) -> Iterator[str]:
    return (name for each in (code, *_nested(code)) for name in each.co_names)


@lru_cache(256)
def _inside(outer: CodeType) -> tuple[set[CodeType], set[str]]:
    """The functions within `outer`, and what they assign through `nonlocal` or `global`."""
    inner = set(_nested(outer))
    return inner, {
        step.argval
        for code in inner
        for step in dis.get_instructions(code)
        if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        or (step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars)
    }


def _copied(cell: CellType) -> CellType:
    with suppress(ValueError):  # The variable has no value yet.
        return CellType(cell.cell_contents)
    return cell
