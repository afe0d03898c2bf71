"""Cached FastAPI and Starlette routes, called in this process."""

import asyncio
import threading
from collections import Counter
from contextlib import asynccontextmanager
from inspect import Parameter, Signature, signature
from types import SimpleNamespace
from typing import Annotated

import httpx
import pytest
from anyio import from_thread
from fastapi import (
    APIRouter,
    BackgroundTasks,
    Cookie,
    Depends,
    FastAPI,
    Header,
    HTTPException,
    Path,
    Query,
    Request,
    Response,
    Security,
)
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse
from pydantic import BaseModel, Field
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.sentinel import Sentinel
from servers import HOST, PASSWORD, PATIENT, SERVICE, USER
from starlette.applications import Starlette
from starlette.requests import HTTPConnection
from starlette.routing import Route
from typing_extensions import TypeAliasType

from cacheshield import Guard, ModuleMissingError, starlette
from cacheshield.fastapi import RequestCache, ShieldCache
from cacheshield.testing import AsyncFakeShield

# ruff: noqa: ANN001, ANN002, ANN003, ANN201, ANN202, ANN204
pytestmark = pytest.mark.anyio
standalone = pytest.mark.only("standalone")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def connect(redis):
    login = {"username": USER, "password": PASSWORD}
    if redis.kind == "sentinel":
        return Sentinel([(HOST, redis.port)]).master_for(SERVICE, **login)
    kind = RedisCluster if redis.kind == "cluster" else Redis
    return kind(host=HOST, port=redis.port, **login)


def browser(app):
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    return httpx.AsyncClient(transport=transport, base_url="http://shop")


class Site:
    def __init__(self, cache):
        self.cache, self.app, self.loads = cache, FastAPI(), 0
        self.http = browser(self.app)

    def route(self, path="/", methods=("GET",), **options):
        add = self.app.api_route(path, methods=list(methods))
        return lambda function: add(self.cache.route(**options)(function))

    def load(self):
        self.loads += 1
        return self.loads

    async def get(self, path="/", **headers):
        self.http.cookies.clear()
        named = {name.replace("_", "-"): text for name, text in headers.items()}
        return await self.http.get(path, headers=named)

    async def json(self, path="/", **headers):
        return (await self.get(path, **headers)).json()


@asynccontextmanager
async def opened(redis, **settings):
    async with connect(redis) as client:
        cache = ShieldCache(client, ttl="1h", **PATIENT, **settings)
        async with cache.lifespan():
            yield Site(cache)


@pytest.fixture
async def site(redis):
    async with opened(redis, ignore_headers=["X-Edge-Id"]) as site:
        yield site


async def until(probe):
    async with asyncio.timeout(30):
        while not probe():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def current_user(authorization: Annotated[str, Header()] = ""):
    if not authorization:
        raise HTTPException(401)
    return SimpleNamespace(id=authorization, team=authorization[0])


User = Annotated[SimpleNamespace, Depends(current_user)]


async def test_a_herd_loads_once_and_a_tag_drops_the_page(site):
    @site.route("/p/{id}", tags=["product:{id}"])
    def product(id: int):
        return site.load()

    assert await asyncio.gather(*(site.json("/p/7") for _ in range(10))) == [1] * 10
    assert await site.json("/p/8") == 2
    await site.cache.shield.invalidate_tags(["product:7"])
    assert [await site.json("/p/7"), await site.json("/p/8")] == [3, 2]


@pytest.mark.parametrize("tag", ["shield:1", "cache", "product:7"])
async def test_the_tags_of_shield_cache_and_route_add_up(tag):
    shield = AsyncFakeShield(tags=lambda number: [f"shield:{number}"])
    site = Site(ShieldCache(shield, ttl="1m", tags=["cache"]))

    @site.route("/p/{id}", tags=["product:{id}"])
    def product(id: int):
        return site.load()

    assert [await site.json("/p/7"), await site.json("/p/7")] == [1, 1]
    await shield.invalidate_tags([tag])
    assert await site.json("/p/7") == 2


@standalone
async def test_only_what_the_response_model_shows_is_stored(site, redis):
    class Shown(BaseModel):
        full_name: str = Field(serialization_alias="fullName")
        note: str | None = None

    @site.app.get("/", response_model=Shown, response_model_exclude_none=True)
    @site.cache.route(tags=lambda row: [f"user:{row.id}"])
    async def user():
        return SimpleNamespace(id=site.load(), full_name="A", password="hunter2")

    miss, hit = await site.get(), await site.get()
    assert miss.json() == {"fullName": "A"}
    assert (hit.content, hit.headers, site.loads) == (miss.content, miss.headers, 1)
    [key] = redis.servers[0].client.keys("route:*")
    assert "hunter2" not in str(redis("CACHE.GET", key))
    assert "parameters" not in site.app.openapi()["paths"]["/"]["get"]
    await site.cache.shield.invalidate_tags(["user:1"])
    await site.get()
    assert site.loads == 2


@standalone
async def test_a_route_keeps_the_response_class_of_each_inclusion(site):
    router = APIRouter()

    @router.get("/x")
    @site.cache.route()
    async def page():
        return f"<p>{site.load()}"

    site.app.include_router(router, prefix="/html", default_response_class=HTMLResponse)
    site.app.include_router(router, prefix="/text", default_response_class=PlainTextResponse)
    mounted = APIRouter()
    mounted.include_router(router, prefix="/in", default_response_class=HTMLResponse)
    site.app.mount("/mounted", mounted)
    for path, kind, text in [
        ("/html/x", "text/html", "<p>1"),
        ("/text/x", "text/plain", "<p>2"),
        ("/mounted/in/x", "text/html", "<p>3"),
    ] * 2:
        got = await site.get(path)
        assert (got.headers["content-type"].split(";")[0], got.text) == (kind, text)


@standalone
async def test_what_makes_two_requests_the_same(site):
    @site.route(methods=["GET", "HEAD", "POST"])
    async def page():
        return site.load()

    assert (await site.http.head("/?a=1&b=2")).status_code == 200
    assert await site.json("/?a=1&b=2") == 2
    assert await site.json("/?b=2&a=1", user_agent="x", x_request_id="1", x_edge_id="1") == 2
    assert [await site.json("/?a=1&a=2"), await site.json("/?a=2&a=1")] == [3, 4]
    for name in ("authorization", "cookie", "x_api_key", "x_tenant", "host", "accept_language"):
        first, other, again = [await site.json(**{name: who}) for who in "aba"]
        assert first == again != other, name
    assert (await site.http.post("/")).json() != (await site.http.post("/")).json()
    bodies = [(await site.http.request("GET", "/", content="x")).json() for _ in range(2)]
    assert bodies[0] != bodies[1]


@standalone
async def test_dependencies_run_on_a_hit_and_keep_their_headers_and_tasks(site):
    audited = []

    def audit(user: User, response: Response, tasks: BackgroundTasks):
        response.headers.update({"x-user": user.id, "x-kind": "default"})
        tasks.add_task(audited.append, user.id)

    @site.app.get("/", dependencies=[Depends(audit)])
    @site.cache.route(shared=True, per="{user.team}")
    async def report(user: User, response: Response):
        response.headers["x-kind"] = "report"
        return site.load()

    for who, number in (("a1", 1), ("a2", 1), ("b1", 2)):
        got = await site.get(authorization=who)
        assert (got.json(), got.headers["x-user"], got.headers["x-kind"]) == (number, who, "report")
    assert (await site.get()).status_code == 401
    assert audited == ["a1", "a2", "b1"]


@standalone
@pytest.mark.parametrize("source", ["option", "route", "dependency"])
async def test_vary(site, source):
    def vary(response: Response):
        response.headers["Vary"] = "Accept-Language"

    @site.app.get("/", dependencies=[Depends(vary)] if source == "dependency" else [])
    @site.cache.route(shared=True, vary=[" Accept-Language"] if source == "option" else [])
    async def page(response: Response):
        if source == "route":
            vary(response)
        return site.load()

    got = [await site.get(accept_language=each) for each in ("en", "fr", "en", "fr")]
    assert [each.json() for each in got] == [1, 2, 1, 2]
    assert {each.headers["vary"] for each in got} == {"Accept-Language"}


@standalone
async def test_a_route_that_another_one_uses_is_a_plain_function(site):
    @site.route("/p/{id}", ignore=["request"], shared=True)
    async def product(id: Annotated[int, Path()], request: Request, response: Response):
        return {"id": id}

    @site.app.get("/called")
    async def called(request: Request, response: Response):
        return [await product(id, request, response) for id in (1, 2)]

    @site.app.get("/needed/{id}")
    async def needed(row: Annotated[dict, Depends(product)]):
        return row

    assert await site.json("/called") == [{"id": 1}, {"id": 2}]
    assert await site.json("/needed/3") == {"id": 3}


@standalone
async def test_a_shared_route_that_reads_the_session_varies_on_the_cookie(site):
    def with_session(scope, *rest):
        session = Session(name=Request(scope).headers["cookie"])
        return site.app(scope | {"session": session}, *rest)

    site.http = browser(with_session)

    @site.route(shared=True, ignore=["request"])
    async def page(request: Request):
        return [request.session["name"], site.load()]

    assert [await site.json(cookie=who) for who in "abab"] == [["a", 1], ["b", 2]] * 2


@standalone
async def test_a_route_header_replaces_one_that_only_some_requests_are_given(site):
    def mark(request: Request, response: Response):
        if "cookie" in request.headers:
            response.headers["x-kind"] = "member"

    @site.app.get("/", dependencies=[Depends(mark)])
    @site.cache.route(shared=True)
    async def page(response: Response):
        response.headers["x-kind"] = "report"

    got = [await site.get(), await site.get(cookie="a")]
    assert [each.headers["x-kind"] for each in got] == ["report"] * 2


@standalone
async def test_a_refusal_ends_the_stale_response(site):
    @site.route(ttl="20ms", stale="1h", jitter=0)
    async def page():
        return 1 if site.load() == 1 else fail(HTTPException(403))

    await site.get()
    await asyncio.sleep(0.05)
    await site.get()
    got = await asyncio.gather(*(site.get() for _ in range(4)))
    assert [each.status_code for each in got] == [403] * 4


class Session(dict):
    """As Starlette's, whose module needs itsdangerous."""

    accessed = False

    def mark_accessed(self):
        self.accessed = True


class Refused(Exception):
    pass


def fail(error):
    raise error


UNSHARED = {
    "cookie": lambda c: c.response.set_cookie("id", "1"),
    "private": lambda c: c.response.headers.update({"Cache-Control": "max-age=5, Private"}),
    "no-store": lambda c: Response("x", headers={"Cache-Control": "no-store"}),
    "vary": lambda c: c.response.headers.update({"Vary": "*"}),
    "stream": lambda c: StreamingResponse(iter(["x"])),
    "task": lambda c: c.tasks.add_task(int),
    "session": lambda c: c.request.session.update(token="1"),
    "202": lambda c: setattr(c.response, "status_code", 202),
    "404": lambda c: c.response.set_cookie("id", "1") or fail(HTTPException(404)),
    "403": lambda c: fail(HTTPException(403)),
    "409": lambda c: fail(Refused()),
}


@standalone
@pytest.mark.parametrize("case", UNSHARED)
async def test_a_response_that_cant_be_shared_passes_and_is_not_queued(site, case):
    together = asyncio.Barrier(3)
    site.app.add_exception_handler(Refused, lambda *_: Response(status_code=409))
    site.http = browser(lambda scope, *rest: site.app(scope | {"session": {}}, *rest))

    @site.route(shared=True, ignore=["request"])
    async def page(request: Request, response: Response, tasks: BackgroundTasks):
        if site.load() > 1:
            await together.wait()
        return UNSHARED[case](SimpleNamespace(request=request, response=response, tasks=tasks))

    got = [await site.get(), *await asyncio.gather(*(site.get() for _ in range(3)))]
    assert [each.status_code for each in got] == [int(case) if case.isdigit() else 200] * 4
    assert site.loads == 4


@standalone
@pytest.mark.own_servers
async def test_in_an_outage_routes_work_and_share_nothing_private(site, redis):
    @site.route(shared=True)
    async def page(response: Response):
        response.set_cookie("id", str(number := site.load()))
        await asyncio.sleep(0.02)
        return number

    redis.servers[0].stop()
    got = await asyncio.gather(*(site.json() for _ in range(8)))
    assert sorted(got) == list(range(1, 9))


@standalone
async def test_a_404_is_kept_briefly_with_its_detail_and_tags(site, redis):
    @site.route("/p/{id}", tags=["product:{id}"], jitter=0)
    async def product(id: int):
        raise HTTPException(404, {"load": site.load()}, {"X-Why": "gone"})

    for _ in range(2):
        got = await site.get("/p/1")
        assert (got.status_code, got.headers["x-why"]) == (404, "gone")
        assert got.json() == {"detail": {"load": 1}}
    [key] = redis.servers[0].client.keys("route:*")
    assert 0 < redis.servers[0].client.pttl(key) <= 10_000
    await site.cache.shield.invalidate_tags(["product:1"])
    assert await site.json("/p/1") == {"detail": {"load": 2}}


@standalone
async def test_a_version_in_per_keeps_a_dependencys_old_row_from_later_requests(site):
    rows = [SimpleNamespace(version=2), SimpleNamespace(version=1)]

    async def find():
        if len(rows) == 1:
            return rows[0]
        await site.cache.shield.invalidate_tags(["row"])  # A write lands just after the read.
        return rows.pop()

    @site.route(per="{row.version}", tags=["row"])
    async def page(row: Annotated[SimpleNamespace, Depends(find)]):
        return [row.version, site.load()]

    assert [await site.json() for _ in range(3)] == [[1, 1], [2, 2], [2, 2]]


@standalone
async def test_a_guard_answers_404(site):
    @site.route("/p/{id}", guard=Guard("ids", "{id}"))
    async def product(id: int):
        return site.load()

    await site.cache.shield.rebuild_filter("ids", lambda: [1], capacity=1000)
    assert [(await site.get(f"/p/{id}")).status_code for id in (1, 2)] == [200, 404]
    assert site.loads == 1


@standalone
async def test_a_failure_backs_off(site):
    @site.route(backoff="1m")
    async def page():
        raise RuntimeError(site.load())

    assert [(await site.get()).status_code for _ in range(2)] == [500, 503]
    assert site.loads == 1


@standalone
async def test_a_session_outlasts_a_thread_that_passes_its_deadline(redis):
    events, go = [], threading.Event()

    async def session():
        try:
            yield
        finally:
            events.append("closed")

    async with opened(redis) as site:

        @site.route(ignore=["db"], timeout="1s")
        def page(db: Annotated[None, Depends(session)]):
            events.append("began")
            go.wait(30)
            events.append("used")

        await site.cache.shield.get_or_load("opens the connections", int)
        request = asyncio.create_task(site.get())
        await until(lambda: events)
        await asyncio.wait([request], timeout=1.2)
        go.set()
        await request
    assert events == ["began", "used", "closed"]


@standalone
async def test_the_dependency(site):
    calls = Counter()

    def find(id):
        calls[id] += 1
        return {"id": id} if id == 200 else fail(HTTPException(id))

    @site.app.get("/{id}")
    async def page(id: int, cache: Annotated[RequestCache, Depends(site.cache)]):
        return await cache.get_or_404(f"p:{id}", lambda: find(id), backoff="1m")

    for id in (200, 404, 403):
        got = await asyncio.gather(*(site.get(f"/{id}") for _ in range(3)))
        assert [each.status_code for each in got] == [id] * 3
    assert calls == {200: 1, 404: 1, 403: 3}


@standalone
async def test_a_stale_value_hides_a_failure_but_not_a_refusal(site, redis):
    @site.app.get("/{code}")
    async def page(code: int, cache: Annotated[RequestCache, Depends(site.cache)]):
        return await cache.get_or_load(f"p:{code}", lambda: fail(HTTPException(code)), stale="1h")

    for code in (403, 500):
        redis.store_stale(f"p:{code}", '"old"')
    assert [(await site.get("/403")).status_code, await site.json("/500")] == [403, "old"]


async def test_a_mounted_application_on_a_fake_shield():
    shield, outer = AsyncFakeShield(), FastAPI()
    site = Site(ShieldCache(shield, ttl="1m"))

    @site.route("/x", stale="1h")
    async def page() -> int:
        return site.load() if site.loads < 2 else fail(RuntimeError())

    outer.mount("/v1", site.app)
    site.http = browser(outer)
    for number in (1, 2, 2):
        assert [await site.json("/v1/x"), await site.json("/v1/x")] == [number] * 2
        shield.clock.advance("61s")


@standalone
async def test_starlette(site):
    cache = starlette.ShieldCache(site.cache.shield)

    @cache.route(ttl="1m", ignore=["request"], tags=["p:{request.path_params[id]}"])
    def page(request):
        return PlainTextResponse(str(site.load()))

    site.http = browser(Starlette(routes=[Route("/{id}", page)]))
    assert [await site.json("/1", cookie=who) for who in "aab"] == [1, 1, 2]
    await cache.shield.invalidate_tags(["p:1"])
    assert await site.json("/1", cookie="a") == 3


@standalone
async def test_the_bridge_writes_plain_strings_and_reads_entries(redis):
    async with opened(redis, bridge=True) as old, opened(redis) as new:
        for each in (old, new):

            @each.route("/{id}")
            async def page(id: int):
                return old.load()

        assert [await old.json("/1"), await new.json("/1")] == [1, 1]
        [key] = redis.servers[0].client.keys("route:*")
        assert redis("TYPE", key) == "string"
        assert [await new.json("/2"), await old.json("/2")] == [2, 2]


@standalone
@pytest.mark.own_servers(module=False)
async def test_a_missing_module_stops_start_up(redis):
    with pytest.raises(ModuleMissingError):
        async with opened(redis):
            pass


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"ignore": []}, "'user'"),
        ({"ignore": ["user", "db"]}, "'db'"),
        ({"per": "{usr.id}"}, "usr"),
        ({"tags": ["p:{pk}"]}, "pk"),
        ({"tags": lambda id: []}, "'id'"),
        ({"ttl": None}, "ttl"),
        ({"ttl": "soon"}, "ttl"),
        ({"expire": 5}, "expire"),
        ({"vary": "Cookie"}, "vary"),
        ({"shared": "no"}, "shared"),
        ({"background": True}, "background"),
        ({"missing": KeyError}, "missing"),
    ],
)
def test_a_wrong_option_is_named_at_start_up(options, named):
    async def page(id: int, user: User): ...

    with pytest.raises((TypeError, ValueError), match=named):
        ShieldCache(Redis(host=HOST)).route(**{"ttl": 5, "ignore": ["user"]} | options)(page)


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        ("User", Parameter.empty),
        (TypeAliasType("Alias", User), Parameter.empty),
        (Annotated[str, Cookie()], ""),
        (Annotated[str, Security(current_user)], Parameter.empty),
        (str, Header()),
        (Parameter.empty, Depends(current_user)),
        ("OnlyForTypeCheckers", Depends(current_user)),
        ("Annotated[OnlyForTypeCheckers, Depends(current_user)]", Parameter.empty),
        ("Request", Parameter.empty),
        (Annotated[Request, "a note"], Parameter.empty),
        (HTTPConnection, Parameter.empty),
    ],
)
def test_an_argument_from_beyond_the_url_is_found_however_it_is_declared(annotation, default):
    async def page(id: "int", who, q: Annotated[str, Query()] = ""): ...

    id, who, q = signature(page).parameters.values()
    page.__signature__ = Signature([id, who.replace(annotation=annotation, default=default), q])
    cache = ShieldCache(AsyncFakeShield(), ttl=5)
    with pytest.raises(TypeError, match="'who'"):
        cache.route()(page)
    cache.route(ignore=["who"])(page)


@pytest.mark.parametrize("code", [None, 201, 204, 205])
@pytest.mark.parametrize("options", [{}, {"response_model": list[float], "status_code": 202}])
async def test_a_response_is_the_one_that_fastapi_would_send(code, options):
    site = Site(ShieldCache(AsyncFakeShield(), ttl="1m"))

    def page(response: Response):
        response.status_code = code
        response.headers["x-kind"] = "report"
        return [1]

    site.app.get("/plain", **options)(page)
    site.app.get("/cached", **options)(site.cache.route()(page))
    got = [await site.get(path) for path in ("/plain", "/cached", "/cached")]
    plain, *cached = [(each.status_code, each.headers, each.content) for each in got]
    assert cached == [plain] * 2


def test_streams_and_inner_decorators_are_refused():
    async def stream():
        yield

    route = ShieldCache(Redis(host=HOST), ttl=5).route()
    with pytest.raises(TypeError, match="streams"):
        route(stream)
    with pytest.raises(TypeError, match="directly above"):
        route(asynccontextmanager(stream))


async def test_the_wrong_order_of_decorators_stops_start_up():
    cache, app, router = ShieldCache(AsyncFakeShield(), ttl=5), FastAPI(), APIRouter()

    @cache.route()
    @router.get("/")
    async def page(): ...

    app.mount("/other", Starlette())
    app.include_router(router)
    with pytest.raises(TypeError, match="page: above"):
        async with cache.lifespan(app):
            pass


def test_a_url_is_no_client():
    with pytest.raises(TypeError, match=r"ShieldCache takes a client of redis\.asyncio"):
        ShieldCache("redis://")


@standalone
async def test_a_plain_def_invalidates_from_its_thread(site):
    @site.route(tags=["t"])
    def page():
        return site.load()

    @site.app.put("/")
    def write():
        from_thread.run(site.cache.shield.invalidate_tags, ["t"])

    assert await site.json() == 1
    await site.http.put("/")
    assert await site.json() == 2
