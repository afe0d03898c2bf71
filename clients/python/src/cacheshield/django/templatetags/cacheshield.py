"""Django's `{% cache %}`, rendered once for each variant, with `tags=` and our options."""

from typing import Any

from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.cache.utils import make_template_fragment_key
from django.template import Context, Library, Node, NodeList, TemplateSyntaxError
from django.template.base import FilterExpression, Parser, Token, kwarg_re
from django.utils.safestring import mark_safe

from .._backend import Private, shield_cache
from .._options import check_render_options, tag_list
from .._privacy import may_have_token, uses_csrf_token

register = Library()


class FragmentNode(Node):
    def __init__(
        self,
        nodelist: NodeList,
        timeout: FilterExpression,
        name: str,
        vary_on: list[FilterExpression],
        options: dict[str, FilterExpression],
    ) -> None:
        self.nodelist = nodelist
        self.timeout = timeout
        self.fragment_name = name
        self.vary_on = vary_on
        self.options = options

    def render(self, context: Context) -> str:
        options: dict[str, Any] = {name: o.resolve(context) for name, o in self.options.items()}
        usual = "template_fragments"
        alias = options.pop("using", usual if usual in settings.CACHES else DEFAULT_CACHE_ALIAS)
        if alias not in settings.CACHES:
            raise TemplateSyntaxError(f"Invalid cache name specified for cache tag: {alias!r}")
        request = getattr(context, "request", None)
        if "tags" in options:
            if not (tags := options["tags"]) and isinstance(tags, str):
                raise TemplateSyntaxError(f'"cache" tag got no tags from {self.options["tags"]}')
            options["tags"] = tag_list([tags] if isinstance(tags, str) else tags)

        def render() -> str:
            text = self.nodelist.render(context)
            issued = uses_csrf_token(request) if request else "csrf_token" in context
            if issued and may_have_token(text):
                raise Private(text)
            return text

        cache, vary_on = shield_cache(alias), [each.resolve(context) for each in self.vary_on]
        if (timeout := self._timeout(context)) is not None and timeout <= 0:
            return self.nodelist.render(context)
        key = make_template_fragment_key(self.fragment_name, vary_on)
        # The context is gone once the template has been rendered.
        text: str = cache.get_or_set(key, render, timeout, background=False, **options)
        return mark_safe(text)

    def _timeout(self, context: Context) -> int | None:
        timeout: Any = self.timeout.resolve(context)
        try:
            return None if timeout is None else int(timeout)
        except (ValueError, TypeError):
            raise TemplateSyntaxError(
                f'"cache" tag got a non-integer timeout value: {timeout!r}'
            ) from None


@register.tag("cache")
def parse_fragment(parser: Parser, token: Token) -> FragmentNode:
    """{% cache timeout name [variable ...] [tags=...] [using=...] [option=...] %}"""
    nodelist = parser.parse(("endcache",))
    parser.delete_first_token()
    words, options = token.split_contents(), {}
    while len(words) > 3 and (match := kwarg_re.match(words[-1])) and match[1]:
        options[match[1]] = parser.compile_filter(match[2])
        words.pop()
    if len(words) < 3:
        raise TemplateSyntaxError("'cache' tag requires at least 2 arguments.")
    try:
        check_render_options({name: each for name, each in options.items() if name != "using"})
    except TypeError as error:
        raise TemplateSyntaxError(f"'cache' tag: {error}") from None
    vary_on = [parser.compile_filter(word) for word in words[3:]]
    return FragmentNode(nodelist, parser.compile_filter(words[1]), words[2], vary_on, options)
