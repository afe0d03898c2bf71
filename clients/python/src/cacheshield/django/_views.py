"""The decorator and the middleware that cache pages."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from itertools import product
from typing import Any, TypeVar, cast
from uuid import UUID

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.http import HttpRequest
from django.utils.decorators import sync_and_async_middleware

from ._backend import blocking, shield_cache
from ._options import check_render_options, tag_list
from ._outer import Outer
from ._pages import Rule, serve, tag_page
from ._stack import refuse_undeclared

View = TypeVar("View", bound=Callable[..., Any])
Tags = Iterable[str] | Callable[..., Iterable[str]]

_METHODS = ("GET", "HEAD")


def cache_page(
    timeout: float | None,
    *,
    cache: str | None = None,
    key_prefix: str | None = None,
    tags: Tags = (),
    **options: Any,
) -> Callable[[View], View]:
    """Django's decorator, with one render for each variant of a page.

    `tags` is a list of templates of the view's keyword arguments, or a function of its arguments.
    """
    check_render_options(options)
    if callable(timeout):
        raise TypeError("cache_page needs a timeout, as in @cache_page(60)")
    length = None if timeout is None else int(timeout)
    rule = Rule(cache or DEFAULT_CACHE_ALIAS, f"{key_prefix or ''}.{length}", length, options)
    templates = tags if callable(tags) else tag_list(tags)

    def decorate(view: View) -> View:
        return cast(View, wraps(view)(_cached(rule, view, templates)))

    return decorate


@sync_and_async_middleware
def CacheMiddleware(get_response: Callable[..., Any]) -> Callable[..., Any]:
    """Caches every page, by Django's CACHE_MIDDLEWARE_* settings."""
    alias, prefix = settings.CACHE_MIDDLEWARE_ALIAS, settings.CACHE_MIDDLEWARE_KEY_PREFIX
    shield_cache(alias)
    refuse_undeclared()
    return _cached(Rule(alias, f"{prefix}.site", None, {}), get_response, ())


def _cached(rule: Rule, view: Callable[..., Any], tags: Tags) -> Callable[..., Any]:
    def respond(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
        if request.method not in _METHODS:
            return view(request, *args, **kwargs)

        def render() -> Any:
            tag_page(request, _tags_of(tags, request, args, kwargs))
            return blocking(partial(view, request, *args, **kwargs))()

        return serve(rule, request, render, Outer(request, cached))

    async def arespond(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
        if request.method not in _METHODS:
            return await view(request, *args, **kwargs)
        return await sync_to_async(respond)(request, *args, **kwargs)

    cached = arespond if iscoroutinefunction(view) else respond
    return cached


def _tags_of(
    tags: Tags, request: HttpRequest, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterable[str]:
    if callable(tags):
        return tags(request, *args, **kwargs)
    try:
        return [
            tag.format(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
            for tag in tags
            for values in product(*map(_spellings, [*args, *kwargs.values()]))
        ]
    except (KeyError, IndexError) as error:
        raise TypeError(f"the tags {tags} name an argument that the view lacks: {error}") from None


def _spellings(argument: object) -> list[object]:
    """An untyped "01" finds the row whose key is 1, so its page needs that row's tag too."""
    if isinstance(argument, str):
        for kind in (UUID, int):
            with suppress(ValueError):
                return list(dict.fromkeys([argument, str(kind(argument))]))
    return [argument]
