import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CACHE_MANAGER, Cache, CacheKey, CacheModule, CacheTTL } from "@nestjs/cache-manager";
import {
  ClassSerializerInterceptor,
  ForbiddenException,
  Header,
  Post,
  Scope,
  Sse,
  StreamableFile,
  UseInterceptors,
} from "@nestjs/common";
import { APP_INTERCEPTOR, Reflector } from "@nestjs/core";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import { Shield } from "cacheshield";
import { CacheOptions, ShieldCacheModule, ShieldInterceptor } from "cacheshield/nest";
import { of } from "rxjs";
import { serve } from "./nest-app.mjs";
import { cacheSettings, closedClient } from "./support.mjs";

async function start(t, routes, { adapter, globals, providers, ...given } = {}) {
  const useFactory = () => cacheSettings({ ttl: 60_000, ignoreHeaders: ["X-Who"], ...given });
  const imports = [ShieldCacheModule.registerAsync({ useFactory, isGlobal: true })];
  const interceptor = ShieldInterceptor;
  const app = await serve({ imports, interceptor, routes, adapter, globals, providers });
  t.after(() => app.close());
  const base = await app.getUrl();
  async function get(path, headers, method) {
    const response = await fetch(`${base}/${path}`, { headers, method });
    const { status } = response;
    return { status, body: await response.text(), cache: response.headers.get("x-cache") };
  }
  return { app, get, cache: app.get(CACHE_MANAGER) };
}

/** A handler that answers with the request's `x-who`, slowly enough for others to queue. */
const echo = (effect) => async (request, response) => {
  await sleep(20);
  effect?.(request, response);
  return request.headers["x-who"];
};

const PRIVATE = {
  cookie: [echo((_, response) => response.header("set-cookie", "id=1"))],
  control: [echo(), Header("Cache-Control", "Private, max-age=5")],
  vary: [echo((_, response) => response.header("vary", "Origin, X-Who"))],
  status: [echo((_, response) => response.status(202))],
  user: [echo((request) => Object.assign(request, { user: {} }))],
  refused: [echo(), CacheOptions({ storeIf: () => false })],
  stream: [({ headers }) => new StreamableFile(Buffer.from(headers["x-who"]))],
};
const USERS = ["ann", "bob", "cy"];

async function assertEachGetsTheirOwn(get, path, headers) {
  const replies = await Promise.all(USERS.map((who) => get(path, { ...headers, "x-who": who })));
  assert.deepEqual(
    replies.map(({ body }) => body),
    USERS,
    path,
  );
}

for (const [platform, adapter] of [
  ["Express", () => undefined],
  ["Fastify", () => new FastifyAdapter()],
]) {
  test(`${platform}: a route runs once, under its URL or its @CacheKey and @CacheTTL`, async (t) => {
    let runs = 0;
    const routes = {
      hot: [() => sleep(20, { runs: ++runs })],
      named: [() => "a", CacheKey("name"), CacheTTL(async () => 600_000)],
      tagged: [() => ({ id: ++runs }), CacheOptions({ tags: ({ id }) => [`row:${id}`] })],
    };
    const { app, get, cache } = await start(t, routes, { adapter: adapter() });
    const browser = { "user-agent": "x", "sec-fetch-user": "?1", "x-request-id": "1" };
    const replies = await Promise.all(Array.from({ length: 10 }, () => get("hot?a=1", browser)));
    assert.deepEqual(
      replies.map(({ body }) => body),
      Array(10).fill('{"runs":1}'),
    );
    assert.deepEqual(replies.map((each) => each.cache).sort(), [...Array(9).fill("HIT"), "MISS"]);
    assert.deepEqual(await app.get(Cache).get("/hot?a=1"), { runs: 1 });
    await get("named");
    assert.ok((await cache.ttl("name")) > Date.now() + 500_000);
    await get("tagged");
    assert.equal((await get("tagged")).body, '{"id":2}');
    await app.get(Shield).invalidateTags(["row:2"]);
    assert.equal((await get("tagged")).body, '{"id":3}');
  });

  test(`${platform}: one user's response never reaches another`, async (t) => {
    const routes = { ...PRIVATE, me: [echo(), CacheKey("me")] };
    const { get } = await start(t, routes, { adapter: adapter() });
    await Promise.all(Object.keys(PRIVATE).map((path) => assertEachGetsTheirOwn(get, path)));
    await get("me", { "x-who": "anonymous" });
    for (const name of ["Authorization", "Cookie", "X-API-Key", "X-User-Id", "X-Tenant"]) {
      await assertEachGetsTheirOwn(get, "me", { [name]: "x" });
    }
    assert.equal((await get("me")).body, "anonymous");
  });
}

test("nor does it while Redis is down, or on the bridge", async (t) => {
  for (const settings of [{ client: closedClient() }, { bridge: true }]) {
    const { get, app } = await start(t, PRIVATE, settings);
    await Promise.all(Object.keys(PRIVATE).map((path) => assertEachGetsTheirOwn(get, path)));
    await app.close();
  }
});

test("an unknown header may say who is asking", async (t) => {
  const lines = [];
  const logger = { warn: (line) => lines.push(line) };
  const { get } = await start(t, { me: [({ headers }) => headers["x-customer"]] }, { logger });
  for (const who of USERS) assert.equal((await get("me", { "x-customer": who })).body, who);
  assert.equal(lines.length, 1);
  assert.match(lines[0], /x-customer.*ignoreHeaders/);
});

test("Fastify: a cookie that is added on sending keeps the response private", async (t) => {
  // As @fastify/cookie does.
  const adapter = new FastifyAdapter();
  adapter.getInstance().addHook("onSend", async (_, reply) => {
    reply.header("set-cookie", "csrf=1");
  });
  const routes = { csrf: [echo()], shared: [echo(), CacheOptions({ shared: true })] };
  const { get } = await start(t, routes, { adapter });
  for (const path in routes) await assertEachGetsTheirOwn(get, path);
});

test("a service's entity is not stored if a hit would show its hidden field", async (t) => {
  class User {
    password = "secret";
  }
  class Team {
    name = "red";
  }
  const classToPlain = (data) => (data instanceof User ? {} : { ...data });
  const lines = [];
  const logger = { warn: (line) => lines.push(line) };
  const { cache } = await start(t, {}, { transformerPackage: { classToPlain }, logger });
  const find = () => ({ rows: [Object.assign(new Team(), { lead: new User() })] });
  for (const _ of [1, 2]) assert.deepEqual(await cache.wrap("users", find), find());
  await cache.set("user", "old");
  await cache.set("user", new User());
  assert.deepEqual(await cache.mget(["users", "user"]), [undefined, undefined]);
  assert.equal(lines.length, 1);
  assert.match(lines[0], /User.*instanceToPlain/);
  await cache.wrap("team", () => [new Team(), new Date(0)]);
  assert.deepEqual(await cache.get("team"), [{ name: "red" }, new Date(0).toJSON()]);
});

test("a hit never shows what ClassSerializerInterceptor leaves out", async (t) => {
  class User {
    name = "ann";
    password = "secret";
  }
  const classToPlain = ({ user }) => ({ user: user instanceof User ? { name: user.name } : user });
  const transformerPackage = { classToPlain };
  const serializer = new ClassSerializerInterceptor(new Reflector(), { transformerPackage });
  const find = () => ({ user: new User() });
  const routes = { outer: [find], inner: [find, UseInterceptors(serializer)] };
  class ByRole extends ClassSerializerInterceptor {}
  for (const [outermost, caches] of [
    [serializer, { outer: "HIT", inner: "HIT" }],
    [new ByRole(new Reflector(), { transformerPackage }), { outer: "MISS", inner: "HIT" }],
  ]) {
    const { get } = await start(t, routes, { globals: [outermost] });
    for (const [path, cache] of Object.entries(caches)) {
      await get(path);
      assert.deepEqual(await get(path), { status: 200, body: '{"user":{"name":"ann"}}', cache });
    }
  }
});

test("nor what a request-scoped global serializer leaves out", async (t) => {
  class User {
    password = "secret";
  }
  const transformerPackage = { classToPlain: (body) => (body instanceof User ? {} : body) };
  class Scoped extends ClassSerializerInterceptor {
    constructor() {
      super(new Reflector(), { transformerPackage });
    }
  }
  const routes = { user: [() => new User()], plain: [() => ({})] };
  for (const made of [{ useClass: Scoped }, { useFactory: () => new Scoped() }]) {
    const providers = [{ provide: APP_INTERCEPTOR, scope: Scope.REQUEST, ...made }];
    const { get } = await start(t, routes, { providers });
    for (const [path, cache] of Object.entries({ user: "MISS", plain: "HIT" })) {
      await get(path);
      assert.deepEqual(await get(path), { status: 200, body: "{}", cache });
    }
  }
});

test("a handler's tags add to its controller's", async (t) => {
  const onController = ({ constructor: controller }) => CacheOptions({ tags: ["all"] })(controller);
  const { get, cache } = await start(t, {
    page: [() => "page", CacheOptions({ tags: ["own"] }), onController],
  });
  await get("page");
  for (const tag of ["all", "own"]) {
    assert.equal((await get("page")).cache, "HIT");
    await cache.shield.invalidateTags([tag]);
    assert.equal((await get("page")).cache, "MISS");
  }
});

test("Vary counts on a shared route, and vary puts a header in the key", async (t) => {
  const route = (options) => [
    echo(),
    Header("Vary", "X-Who"),
    CacheOptions({ shared: true, ...options }),
  ];
  const { get } = await start(t, { passed: route(), keyed: route({ vary: [" X-WHO"] }) });
  for (const [path, cache] of [
    ["passed", "MISS"],
    ["keyed", "HIT"],
  ]) {
    await assertEachGetsTheirOwn(get, path);
    assert.deepEqual(await get(path, { "x-who": "bob" }), { status: 200, body: "bob", cache });
  }
});

test("a tag is a template over the route's parameters", async (t) => {
  let runs = 0;
  const { get, app } = await start(t, {
    "p/:id": [() => ++runs, CacheOptions({ tags: ["p:{id}"] })],
  });
  const both = async () => [(await get("p/1")).body, (await get("p/2")).body];
  assert.deepEqual(await both(), ["1", "2"]);
  await app.get(Shield).invalidateTags(["p:1"]);
  assert.deepEqual(await both(), ["3", "2"]);
  const uuid = "abcdef00-0000-4000-8000-000000000000";
  for (const [typed, meant] of [
    ["01", "1"],
    ["01", "01"],
    [uuid.toUpperCase(), uuid],
  ]) {
    await get(`p/${typed}`);
    assert.equal((await get(`p/${typed}`)).cache, "HIT");
    await app.get(Shield).invalidateTags([`p:${meant}`]);
    assert.equal((await get(`p/${typed}`)).cache, "MISS");
  }
});

test("a key may be a number", async (t) => {
  const { get, cache } = await start(t, { row: [() => "a", CacheKey(() => 7)] });
  assert.equal((await get("row")).body, "a");
  assert.equal(await cache.get("7"), "a");
});

test("a shared route caches requests with credentials, under its key", async (t) => {
  const byUser = CacheKey((context) => context.switchToHttp().getRequest().headers["x-who"]);
  const { get } = await start(t, { me: [echo(), byUser, CacheOptions({ shared: true })] });
  await assertEachGetsTheirOwn(get, "me", { cookie: "a=1" });
  const reply = await get("me", { cookie: "a=1", "x-who": "bob" });
  assert.deepEqual(reply, { status: 200, body: "bob", cache: "HIT" });
});

test("a 4xx is its caller's alone, and a failure keeps others from the origin", async (t) => {
  const refuse = ({ headers }) => {
    if (headers["x-who"] !== "ann") throw new ForbiddenException();
  };
  const routes = { picky: [echo(refuse)], broken: [() => Promise.reject(new Error("boom"))] };
  const { get } = await start(t, routes, { backoff: "1m" });
  const statuses = async (path, count) =>
    (await Promise.all(Array.from({ length: count }, () => get(path)))).map(({ status }) => status);
  assert.deepEqual(await statuses("picky", 3), [403, 403, 403]);
  assert.equal((await get("picky", { "x-who": "ann" })).body, "ann");
  assert.deepEqual((await statuses("broken", 3)).sort(), [500, 503, 503]);
});

test("writes and event streams are never cached", async (t) => {
  let runs = 0;
  const routes = {
    write: [() => `${++runs}`, Post("write"), CacheKey("write")],
    events: [() => of({ data: `run ${++runs}` }), Sse("events")],
  };
  const { get } = await start(t, routes);
  for (const body of ["1", "2"]) assert.equal((await get("write", {}, "POST")).body, body);
  for (const body of [/run 3/, /run 4/]) assert.match((await get("events")).body, body);
});

test("a wrong setting stops the start", async (t) => {
  await assert.rejects(start(t, {}, { client: closedClient(), ttl: "1m" }), /ttl must be/);
  const ignoring = start(t, {}, { client: closedClient(), ignoreHeaders: "x-edge" });
  await assert.rejects(ignoring, /ignoreHeaders must be/);
  const transforming = start(t, {}, { client: closedClient(), transformerPackage: {} });
  await assert.rejects(transforming, /transformerPackage must be/);
  assert.throws(() => CacheOptions({ stale: 5 }), /stale needs a unit/);
  assert.throws(() => CacheOptions({ ttl: 5 }), /@CacheTTL/);
  const mixed = { imports: [CacheModule.register()], interceptor: ShieldInterceptor, routes: {} };
  await assert.rejects(serve(mixed), /needs ShieldCacheModule/);
});
