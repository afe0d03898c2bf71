"""Django's pages and fragments: what is shared, with whom, and how often it is rendered."""

# ruff: noqa: ANN001, ANN003, ANN202

import asyncio
import itertools
import threading
from types import SimpleNamespace
from uuid import UUID

import django_site
import pytest
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import SESSION_KEY
from django.core.cache.utils import make_template_fragment_key
from django.core.exceptions import ImproperlyConfigured
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.template import TemplateSyntaxError, engines
from django.template.response import TemplateResponse
from django.test import AsyncClient, Client, override_settings
from django.urls import clear_url_caches, path
from django.utils import translation
from django.utils.cache import patch_vary_headers
from django.utils.decorators import method_decorator
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject
from django.views.decorators.cache import cache_control, never_cache
from django.views.decorators.cache import cache_page as djangos_cache_page
from django.views.decorators.http import conditional_page
from django.views.decorators.vary import vary_on_cookie, vary_on_headers
from django.views.generic import View
from django_site import cache, together
from servers import PATIENCE, eventually

from cacheshield.django import cache_page, tag_page

__all__ = ["cache"]
pytestmark = pytest.mark.only("standalone")
MIDDLEWARE = [*settings.MIDDLEWARE, "cacheshield.django.CacheMiddleware"]
USER = SimpleNamespace(is_authenticated=True, pk="ann")
ACTIVE = set()


def route(view, pattern="<int:pk>"):
    def login(request, name):
        request.session["name"] = request.session[SESSION_KEY] = name
        return HttpResponse()

    django_site.urlpatterns[:] = [path("login/<name>", login), path(pattern, view)]
    clear_url_caches()


@pytest.fixture(params=["decorator", "middleware", "both"])
def publish(request, cache):
    """Serves a view of the request alone at /1."""
    decorate = (lambda view: view) if request.param == "middleware" else cache_page(60)
    with override_settings(**({} if request.param == "decorator" else {"MIDDLEWARE": MIDDLEWARE})):
        yield lambda view: route(decorate(lambda request, pk: view(request)))


def text(client=None, url="/1", **headers):
    return (client or Client()).get(url, headers=headers).getvalue().decode()


def template(source):
    return engines["django"].from_string("{% load cacheshield %}" + source)


def test_a_herd_renders_each_variant_once(publish, redis):
    renders = []

    def view(request):
        renders.append(shape := request.headers["shape"])
        if len(renders) == 1:
            eventually("the others wait", lambda: redis.stat("waiters") >= 5)
        return HttpResponse(shape, headers={"Vary": "Shape"})

    publish(view)
    shapes = ["round", "square", "flat"] * 2
    assert together(lambda shape: text(shape=shape), shapes) == shapes
    assert sorted(renders) == ["flat", "round", "square"]


def test_urls_languages_and_methods_are_kept_apart(publish):
    serial = itertools.count()
    publish(lambda request: HttpResponse(f"{translation.get_language()} {next(serial)}"))
    for _ in range(2):
        got = [text(accept_language="de"), text(accept_language="fr"), text(url="/1?a")]
        assert got == ["de 0", "fr 1", "en 2"]
    assert Client().post("/1").content == b"en 3"
    assert {"Age", "Expires", "Cache-Control"} <= set(Client().get("/1?a").headers)


def test_a_page_that_reads_the_session_stays_with_its_user(publish):
    publish(lambda request: HttpResponse(request.session.get("name", "nobody")))
    clients = {"ann": Client(), "bob": Client(), "nobody": Client()}
    for name in ("ann", "bob"):
        clients[name].get(f"/login/{name}")
    for _ in range(2):
        assert [text(client) for client in clients.values()] == list(clients)


def test_a_page_for_a_token_stays_with_its_bearer(publish):
    publish(lambda request: HttpResponse(request.headers.get("Authorization", "nobody")))
    assert [text(authorization="a"), text(authorization="b"), text()] == ["a", "b", "nobody"]


def test_a_user_whom_the_page_never_asks_for_doesnt_split_it(publish):
    def view(request):
        request.user = SimpleLazyObject(lambda: request.session.get("name") and USER)
        return HttpResponse(request.headers["name"])

    publish(view)
    (client := Client()).get("/login/ann")
    assert [text(client, name="a"), text(name="b")] == ["a", "a"]


def users(get_response):
    def middleware(request):
        request.user = SimpleLazyObject(lambda: request.session[SESSION_KEY] in ACTIVE and USER)
        return get_response(request)

    return middleware


def test_a_users_page_is_stored_and_ends_with_their_login(publish):
    serial, name = itertools.count(), f"{__name__}.users"
    publish(lambda request: HttpResponse(next(serial) if request.user else "nobody"))
    ACTIVE.add("ann")
    with override_settings(MIDDLEWARE=[name, *settings.MIDDLEWARE], CACHESHIELD_VARY={name: []}):
        (client := Client()).get("/login/ann")
        assert text(client) == text(client) == "0"
        ACTIVE.clear()
        assert text(client) == "nobody"


def test_a_user_who_is_read_after_a_cached_view_still_varies_the_response(cache):
    inner = cache_page(60)(lambda request: HttpResponse("Hello "))

    def view(request, pk):
        request.user = SimpleLazyObject(lambda: request.session.get("name") and USER)
        (response := inner(request)).write(request.user.pk)
        return response

    route(view)
    (client := Client()).get("/login/ann")
    assert "Cookie" in client.get("/1")["Vary"]


def tenants(get_response):
    def middleware(request):
        request.tenant = request.headers["x-tenant"]
        patch_vary_headers(response := get_response(request), ["X-Tenant"])
        return response

    return middleware


def test_declared_headers_keep_pages_apart(publish):
    serial, name = itertools.count(), f"{__name__}.tenants"
    publish(lambda request: HttpResponse(f"{request.tenant}{next(serial)}"))
    stack = [name, *settings.MIDDLEWARE]
    with override_settings(MIDDLEWARE=stack, CACHESHIELD_VARY={name: ["X-Tenant"]}):
        assert [text(x_tenant=tenant) for tenant in "abab"] == ["a0", "b1", "a0", "b1"]


def test_middleware_above_ours_must_declare_its_headers(cache):
    name = f"{__name__}.tenants"
    for wrong in ({}, {name: "X-Tenant"}, [name]):
        refusal = pytest.raises(ImproperlyConfigured, match=r"CACHESHIELD_VARY.*tenants")
        with override_settings(MIDDLEWARE=[name, *MIDDLEWARE], CACHESHIELD_VARY=wrong), refusal:
            text(x_tenant="a")


def test_a_view_that_is_decorated_twice(cache):
    serial = itertools.count()
    route(cache_page(60)(cache_page(60)(lambda request, pk: HttpResponse(next(serial)))))
    assert text() == text() == "0"


def greeting(style, above, header):
    """A cached view below a decorator. It shows the header, and how many renders came before."""
    serial = itertools.count()

    def plain(request, pk):
        return HttpResponse(f"{request.headers[header]}{next(serial)}")

    def templated(request, pk):
        return TemplateResponse(request, template(plain(request, pk).text))

    async def awaited(request, pk):
        return plain(request, pk)

    @method_decorator([above, cache_page(60)], "get")
    class Greeting(View):
        def get(self, request, pk):
            return plain(self.request, pk)

    functions = {"plain": plain, "template": templated, "async": awaited}
    return Greeting.as_view() if style == "class" else above(cache_page(60)(functions[style]))


@pytest.mark.parametrize("style", ["plain", "template", "async", "class"])
@pytest.mark.parametrize(
    ("above", "header", "stored"),
    [
        (vary_on_cookie, "cookie", True),
        (vary_on_headers("X-Key"), "x-key", True),
        (vary_on_headers("*"), "x-key", False),
        (cache_control(private=True), "x-key", False),
        (never_cache, "x-key", False),
    ],
)
def test_a_decorator_above_cache_page_counts(cache, style, above, header, stored):
    route(greeting(style, above, header))
    got = [Client().get("/1", headers={header: who}).text for who in "ababab"]
    assert got == (
        ["a0", "b1", "a2", "b1", "a2", "b1"] if stored else ["a0", "b1", "a2", "b3", "a4", "b5"]
    )


@pytest.mark.parametrize("above", [vary_on_headers("X-Key"), cache_control(private=True)])
def test_a_new_process_takes_no_page_of_another_users(cache, above):
    for who in "abc":
        route(greeting("async", above, "x-key"))
        assert asyncio.run(AsyncClient().get("/1", headers={"x-key": who})).text == f"{who}0"


def test_a_decorator_above_that_says_nothing_of_users_leaves_the_page_shared(cache):
    route(greeting("plain", cache_control(no_cache=True), "cookie"))
    assert [text(cookie=who) for who in "ab"] == ["a0", "a0"]


class Themes(MiddlewareMixin):
    def process_template_response(self, request, response):
        response["Is-Partial"] = response.template_name[0] == "_"
        response.context_data["theme"] = "dark"
        return response


def test_template_middleware_can_look_at_a_hit(cache):
    route(greeting("plain", cache_control(no_cache=True), "cookie"))
    with override_settings(MIDDLEWARE=[*settings.MIDDLEWARE, f"{__name__}.Themes"]):
        assert [text(cookie=who) for who in "ab"] == ["a0", "a0"]


def test_djangos_own_cache_can_store_a_hit(cache):
    route(view := cache_page(60)(lambda request, pk: HttpResponse(request.headers["name"])))
    assert text(name="a") == "a"
    route(djangos_cache_page(60, cache="old")(view))
    assert text(name="b") == text(name="c") == "a"


def test_djangos_own_cache_stores_no_hit_of_another_users(cache):
    route(djangos_cache_page(60, cache="old")(greeting("plain", vary_on_headers("X-Key"), "x-key")))
    assert [text(x_key=who) for who in "abab"] == ["a0", "b1", "a0", "b1"]


@pytest.mark.parametrize("style", ["plain", "async", "class"])
def test_a_decorator_made_from_middleware_can_replace_a_hit(cache, style):
    route(greeting(style, conditional_page, "cookie"))
    first = Client().get("/1")
    assert Client().get("/1", headers={"if-none-match": first["ETag"]}).status_code == 304
    assert text() == first.text


def test_a_logged_in_users_page_is_stored_below_private(cache):
    serial, name = itertools.count(), f"{__name__}.users"
    view = cache_page(60)(lambda request, pk: HttpResponse(request.user.pk + str(next(serial))))
    route(cache_control(private=True)(view))
    ACTIVE.add("ann")
    with override_settings(MIDDLEWARE=[name, *settings.MIDDLEWARE]):
        (client := Client()).get("/login/ann")
        assert [text(client) for _ in range(3)] == ["ann0"] * 3


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("01", 1), ("+1", 1), ("01", "01"), ("AB" * 16, UUID("ab" * 16)), ("tea", "tea")],
)
def test_a_tag_reaches_a_page_however_its_url_spells_the_id(cache, typed, meant):
    serial = itertools.count()
    cached = cache_page(60, tags=["{shop}:product:{pk}"])
    route(cached(lambda request, shop, pk: HttpResponse(next(serial))), "<shop>/<pk>")
    assert text(url=f"/007/{typed}") == text(url=f"/007/{typed}") == "0"
    cache.invalidate_tags([f"007:product:{meant}"])
    assert text(url=f"/007/{typed}") == "1"


def log_in(request, find):
    request.user = SimpleLazyObject(find)
    assert request.user.is_authenticated


PRIVATE = {
    "cookie": lambda request, response: response.set_cookie("a", "b"),
    "raw cookie": lambda request, response: response.__setitem__("Set-Cookie", "a=b"),
    "private": lambda request, response: response.__setitem__("Cache-Control", "Private"),
    "no-store": lambda request, response: response.__setitem__("Cache-Control", "a, no-store"),
    "vary": lambda request, response: response.__setitem__("Vary", "*"),
    "status": lambda request, response: setattr(response, "status_code", 201),
    "csrf": lambda request, response: get_token(request),
    "session": lambda request, response: request.session.update({"a": 1}),
    "message": lambda request, response: messages.info(request, "hello"),
    "user": lambda request, _: setattr(request, "user", USER),
    "lazy user": lambda request, _: log_in(request, lambda: USER),
    "fallback user": lambda request, _: log_in(request, lambda: request.session.get("a", USER)),
}


@pytest.mark.parametrize("mark", PRIVATE)
def test_a_private_response_is_never_shared_or_queued(publish, mark):
    side_by_side = threading.Barrier(3, timeout=PATIENCE)

    def view(request):
        if (name := request.headers["name"]) != "first":
            side_by_side.wait()
        PRIVATE[mark](request, response := HttpResponse(name))
        return response

    publish(view)
    assert text(name="first") == "first"
    assert together(lambda name: text(name=name), "abc") == list("abc")


def test_waiters_behind_a_private_response_render_their_own(publish, redis):
    first = threading.Lock()

    def view(request):
        if first.acquire(blocking=False):
            eventually("the others wait", lambda: redis.stat("waiters") >= 3)
        response = HttpResponse(request.headers["name"])
        response.set_cookie("name", request.headers["name"])
        return response

    publish(view)
    got = together(lambda name: Client().get("/1", headers={"name": name}), "abcd")
    assert [r.text + r.cookies["name"].value for r in got] == ["aa", "bb", "cc", "dd"]


def test_streams_and_callers_errors_pass(publish):
    def view(request):
        if (name := request.headers["name"]) == "lost":
            raise Http404
        if name == "broken":
            raise OSError
        return StreamingHttpResponse([name])

    publish(view)
    client = Client(raise_request_exception=False)
    assert client.get("/1", headers={"name": "broken", "authorization": "a"}).status_code == 500
    assert client.get("/1", headers={"name": "lost"}).status_code == 404
    assert [text(name="a"), text(name="b")] == ["a", "b"]


@pytest.mark.parametrize("middleware", [settings.MIDDLEWARE, MIDDLEWARE])
def test_a_page_ends_with_its_own_tags_and_its_fragments(cache, middleware):
    serial = itertools.count()

    @cache_page(60, tags=["product:{pk}"])
    def view(request, pk):
        tag_page(request, ["learnt"])
        source = "{% cache 60 f tags='part' %}.{% endcache %}"
        source = "{{ n }}{% cache 60 outer %}" + source + "{% endcache %}"
        cache.get_or_set("k", 1, tags=["value"])
        return TemplateResponse(request, template(source), {"n": next(serial)})

    route(view)
    assert text() == "0."
    with override_settings(MIDDLEWARE=middleware):
        for n, tag in enumerate(["product:1", "learnt", "part", "value", "other"]):
            assert text() == text() == f"{n}."
            cache.invalidate_tags([tag])
        assert text() == "4."
        assert Client().get("/1")["Cache-Control"] == "max-age=0"


@pytest.mark.parametrize("middleware", [settings.MIDDLEWARE, MIDDLEWARE])
def test_an_async_view(cache, middleware):
    serial = itertools.count()

    @cache_page(60)
    async def view(request, pk):
        return HttpResponse(await cache.aget_or_set("k", "v") + str(next(serial)))

    async def scenario():
        got = await asyncio.gather(*(AsyncClient().get("/1") for _ in range(4)))
        return [response.text for response in [*got, await AsyncClient().post("/1")]]

    route(view)
    with override_settings(MIDDLEWARE=middleware):
        assert asyncio.run(scenario()) == ["v0"] * 4 + ["v1"]


def test_the_bridge_stores_pages_as_strings(cache, redis):
    serial = itertools.count()
    route(cache_page(60, cache="bridge")(lambda request, pk: HttpResponse(next(serial))))
    assert text() == text() == "0"
    assert [redis("TYPE", key) for key in redis.servers[0].client.keys("*")] == ["string"]


def test_a_fragment_has_djangos_key_and_keeps_its_escaping(cache):
    page = template("{% cache 60 f who stale='1m' %}<b>{{ n }}{% endcache %}")
    got = [page.render({"who": who, "n": n}) for who, n in (("a", "<"), ("a", 2), ("b", 3))]
    assert got == ["<b>&lt;", "<b>&lt;", "<b>3"]
    assert cache.delete(make_template_fragment_key("f", ["a"]))


@pytest.mark.parametrize("source", ["{% csrf_token %}", "{{ token }}", "{{ form }}"])
def test_a_fragment_with_a_csrf_token_is_not_stored(cache, source):
    page = template("{% cache 60 f %}" + source + "{% endcache %}{% cache 60 g %}.{% endcache %}")

    def view(request, pk):
        form = template("{% csrf_token %}").render({}, request)
        return HttpResponse(page.render({"token": get_token(request), "form": form}, request))

    route(view)
    assert text() != text()
    assert cache.get(make_template_fragment_key("g")) == "."


def test_wrong_options_are_named(cache):
    for name in ("stael", "ttl", "background"):
        with pytest.raises(TypeError, match=name):
            cache_page(60, **{name: 1})
        with pytest.raises(TemplateSyntaxError, match=name):
            template(f"{{% cache 60 f {name}=1 %}}{{% endcache %}}")
    with pytest.raises(TemplateSyntaxError, match="typo"):
        template("{% cache 60 f tags=typo %}{% endcache %}").render({})
