"""A decorated loader, and the calls on its keys."""

from collections.abc import Callable, Coroutine, Mapping
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from . import _checks as checks
from ._engine import Engine
from ._keys import item_template, key_template, tag_template
from ._options import Guard
from ._policy import Policy
from ._tags import Layers, Tags, refuse_function_of_arguments

P = ParamSpec("P")
Q = ParamSpec("Q")
T_co = TypeVar("T_co", covariant=True)
B_co = TypeVar("B_co", covariant=True)

Bind = Callable[[tuple[Any, ...], dict[str, Any]], tuple[str, Callable[[], Any], Policy]]
"""Gives the key, the loader and the policy for a call's arguments."""
_PolicyOf = Callable[[tuple[Any, ...], dict[str, Any]], Policy]
_TagsOf = Callable[[tuple[Any, ...], dict[str, Any]], Tags | Layers]


class Cached(Protocol[P, T_co, B_co]):
    """What `cached` makes of a function. Each of its calls takes that function's arguments."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    def key(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The key, without the shield's prefix."""

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> B_co:
        """See `Shield.invalidate`."""

    def refresh(self, *args: P.args, **kwargs: P.kwargs) -> B_co:
        """See `Shield.refresh`."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Q], T_co, B_co]", instance: object, owner: type, /
    ) -> "Cached[Q, T_co, B_co]": ...


class _Cached(partial[Any]):
    """A `partial`, because `inspect` sees through one to whether the function is async.

    A function with attributes would not do: on a method, they would not be given `self`.
    """

    __qualname__: str
    calls: dict[str, Callable[..., Any]]

    def key(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.calls["key"](*self.args, *args, **kwargs)

    def invalidate(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.calls["invalidate"](*self.args, *args, **kwargs)

    def refresh(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.calls["refresh"](*self.args, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "_Cached":
        if instance is None or self.args:
            return self
        bound = _Cached(self.func, instance)
        vars(bound).update(vars(self), __wrapped__=MethodType(vars(self)["__wrapped__"], instance))
        return bound

    def __reduce__(self) -> Any:
        """By name, as a function or a method is pickled."""
        return (getattr, (self.args[0], vars(self)["__name__"])) if self.args else self.__qualname__


def decorate(
    engine: Callable[[], Engine],
    expose: Callable[[Callable[..., Coroutine[Any, Any, Any]]], Callable[..., Any]],
    reading: Callable[[Bind], Callable[..., Any]],
    key: str | Callable[..., str],
    options: Mapping[str, Any],
    function: Callable[..., Any],
) -> Any:
    """`expose` turns one of the engine's calls into what the shield's users call.

    `reading` makes the decorated function itself, whose local hits need no coroutine.
    """
    policy = engine().policy(options)
    policy.require_ttl()
    checks.function("what cached decorates", function)
    name = key if callable(key) else key_template(checks.text("the key template", key), function)
    tagged = _with_tags(policy, function)
    guarded = _with_guard(policy.guard, tagged, function)

    def load(named: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A key function may depend on more than the arguments, so only a template is checked.
        if name is not key and name(*args, **kwargs) != named:
            raise ValueError(f"the arguments of {named!r} were changed before its load began")
        return function(*args, **kwargs)

    def bind(
        args: tuple[Any, ...], kwargs: dict[str, Any], policy_of: _PolicyOf = guarded
    ) -> tuple[str, Callable[[], Any], Policy]:
        named = name(*args, **kwargs)
        return named, lambda: load(named, args, kwargs), policy_of(args, kwargs)

    def refresh(*args: Any, **kwargs: Any) -> Coroutine[Any, Any, bool]:
        return engine().refresh(*bind(args, kwargs, tagged))

    async def invalidate(*args: Any, **kwargs: Any) -> bool:
        return bool(await engine().invalidate([name(*args, **kwargs)], None, None))

    cached = _Cached(reading(bind))
    update_wrapper(cached, function)
    cached.calls = {"key": name, "invalidate": expose(invalidate), "refresh": expose(refresh)}
    return cached


def _with_tags(policy: Policy, function: Callable[..., Any]) -> _PolicyOf:
    """The policy for each call's arguments, since each tag in a list is a template too."""
    own, shields = _filler(policy.tags, function), _filler(policy.shield_tags, function)
    if shields:
        return lambda args, kwargs: policy._replace(
            tags=own(args, kwargs) if own else policy.tags,
            shield_tags=cast("Tags", shields(args, kwargs)),
        )
    if own:
        return lambda args, kwargs: policy._replace(tags=own(args, kwargs))
    return lambda args, kwargs: policy


def _filler(tags: Tags | Layers, function: Callable[..., Any]) -> _TagsOf | None:
    """None if the tags are the same for all arguments."""
    if isinstance(tags, Layers):
        parts = [(part, _filler(part, function)) for part in tags.parts]
        if not any(fill for _, fill in parts):
            return None
        return lambda args, kwargs: Layers(
            tuple([cast("Tags", fill(args, kwargs)) if fill else part for part, fill in parts]),
            tags.unwrap,
        )
    if callable(tags):
        refuse_function_of_arguments(tags, function)
        return None
    templates = [tag_template(tag, function) for tag in tags]
    if not any("{" in tag or "}" in tag for tag in tags):
        return None
    return lambda args, kwargs: tuple([tag(*args, **kwargs) for tag in templates])


def _with_guard(
    guard: Guard | None, policy_of: _PolicyOf, function: Callable[..., Any]
) -> _PolicyOf:
    """The same for a guard's item."""
    if guard is None or not isinstance(guard.item, str):
        return policy_of
    item = item_template(guard.item, function)
    return lambda args, kwargs: policy_of(args, kwargs)._replace(
        guard=Guard(guard.filter, item(*args, **kwargs))
    )
