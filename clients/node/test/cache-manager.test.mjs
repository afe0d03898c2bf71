import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import KeyvRedis, { createKeyv } from "@keyv/redis";
import { NotFoundException } from "@nestjs/common";
import { createCache as createTheirs } from "cache-manager";
import { OriginFailedError, UnavailableError } from "cacheshield";
import { createCache } from "cacheshield/cache-manager";
import { Keyv } from "keyv";
import { cacheSettings, closedClient, eventually, gate, never } from "./support.mjs";

const url = process.env.CACHESHIELD_URL;
const VALUE = { text: ":colon", ":name": [":base64:x", Buffer.from([0, 255]), null], n: 1.5 };

function ours(t, given) {
  const settings = cacheSettings(given);
  const cache = createCache(settings);
  t.after(cache.disconnect);
  return { cache, ...settings };
}

function down(t) {
  const cache = createCache({ client: closedClient(), logger: { warn() {} } });
  t.after(cache.disconnect);
  return cache;
}

function theirs(t, store) {
  const cache = createTheirs({ stores: [store] });
  t.after(cache.disconnect);
  return cache;
}

test("get, set and del, singly and in lists", async (t) => {
  const { get, set, del, mget, mset, mdel } = ours(t).cache;
  for (const value of [VALUE, null, 0, "", false]) {
    assert.equal(await set("k", value), value);
    assert.deepEqual(await get("k"), value);
  }
  await set("k", undefined);
  assert.equal(await get("k"), undefined);
  await mset(["a", "b", "c"].map((key) => ({ key, value: key })));
  assert.deepEqual(await mget(["a", "x", "a"]), ["a", undefined, "a"]);
  assert.deepEqual([await del("a"), await mdel(["b", "x"])], [true, true]);
  assert.deepEqual(await mget(["a", "b", "c"]), [undefined, undefined, "c"]);
});

test("times are exact milliseconds, and 0 is for ever", async (t) => {
  const { cache, client, prefix } = ours(t, { ttl: 60_000 });
  await cache.set("default", 1);
  await cache.wrap(
    "computed",
    () => 60,
    (value) => value * 1000,
  );
  for (const key of ["default", "computed"]) {
    const info = await client.call("CACHE.INFO", prefix + key);
    const gone = info.gone_ms ?? info[info.indexOf("gone_ms") + 1];
    assert.ok(gone > 30_000 && gone <= 60_000, gone);
    assert.ok(Math.abs((await cache.ttl(key)) - Date.now() - gone) < 20_000);
  }
  await cache.set("forever", 1, 0);
  assert.deepEqual(await cache.wrap("forever", never, { raw: true }), { value: 1 });
  await cache.set("brief", 1, 20.5);
  await eventually(async () => (await cache.get("brief")) === undefined);
});

test("wrap loads once for two caches, and keeps null but not undefined", async (t) => {
  const { cache, prefix } = ours(t);
  const caches = [cache, ours(t, { prefix }).cache];
  let loads = 0;
  const calls = Array.from({ length: 20 }, (_, at) => caches[at % 2].wrap("k", () => ++loads));
  assert.deepEqual(await Promise.all(calls), Array(20).fill(1));
  await cache.wrap("null", () => null);
  assert.equal(await cache.wrap("null", never), null);
  assert.equal(await cache.wrap("undefined", () => undefined), undefined);
  const date = new Date();
  assert.equal(await cache.wrap("undefined", () => date), date);
});

test("del voids a load under way, and tags see the bare value", async (t) => {
  const { cache } = ours(t);
  const load = gate();
  const call = cache.wrap("k", load.load);
  await load.started;
  await cache.del("k");
  load.open("old");
  await call;
  assert.equal(await cache.wrap("k", () => 7, { tags: (id) => [`row:${id}`] }), 7);
  await cache.shield.invalidateTags(["row:7"]);
  assert.equal(await cache.get("k"), undefined);
});

test("a failure backs off, and a 4xx doesn't", async (t) => {
  const { cache } = ours(t, { backoff: "1m" });
  await assert.rejects(
    cache.wrap("k", () => Promise.reject(new NotFoundException())),
    { status: 404 },
  );
  await assert.rejects(
    cache.wrap("broken", () => Promise.reject(new Error("boom"))),
    /boom/,
  );
  await assert.rejects(cache.wrap("broken", never), OriginFailedError);
  assert.equal(await cache.wrap("k", () => 1), 1);
});

test("missing can make a 404 an absence", async (t) => {
  const missing = NotFoundException;
  const find = () => Promise.reject(new NotFoundException());
  for (const [{ cache }, options] of [
    [ours(t), { missing }],
    [ours(t, { missing }), {}],
  ]) {
    assert.equal(await cache.wrap("k", find, options), null);
    assert.equal(await cache.wrap("k", never, options), null);
  }
});

test("clear misses nothing while reads are skipping Redis", async (t) => {
  const settings = {
    bridge: true,
    breakerFailures: 1,
    breakerCooldown: "1m",
    redisTimeout: "1s",
  };
  const { cache, client, prefix } = ours(t, { ...settings, logger: { warn() {} } });
  await client.ping();
  await cache.set("k", 1);
  const other = client.duplicate();
  t.after(() => other.disconnect());
  const blocked = client.blpop(`${prefix}gate`, 0);
  assert.equal(await cache.get("k"), undefined);
  await other.lpush(`${prefix}gate`, 1);
  await blocked;
  await cache.clear();
  assert.equal(await client.get(`${prefix}k`), null);
});

test("refreshThreshold serves the old value and reloads", async (t) => {
  const { cache } = ours(t, { ttl: 60_000 });
  const refreshed = () => new Promise((resolve) => cache.on("refresh", resolve));
  await cache.wrap("k", () => 1);
  assert.equal(await cache.wrap("k", never, { refreshThreshold: 1000 }), 1);
  let event = refreshed();
  assert.equal(
    await cache.wrap(
      "k",
      () => 2,
      undefined,
      () => 61_000,
    ),
    1,
  );
  assert.deepEqual(await event, { key: "k", value: 2 });
  assert.equal(await cache.get("k"), 2);
  const error = new Error("boom");
  event = refreshed();
  assert.equal(await cache.wrap("k", () => Promise.reject(error), undefined, 61_000), 2);
  assert.deepEqual(await event, { key: "k", value: 2, error });
});

test("clear drops this cache's values and nothing else", async (t) => {
  const name = randomUUID();
  const { cache, client, prefix } = ours(t, { prefix: `${name}[a]:` });
  const neighbour = ours(t, { prefix: `${name}a:` }).cache;
  await Promise.all([cache.set("set", 1), cache.wrap("wrapped", () => 1), neighbour.set("k", 1)]);
  await client.mset(`${prefix}left`, '{"value":1}', `${prefix}session`, '{"user":1}');
  assert.equal(await cache.clear(), true);
  assert.deepEqual(await client.keys(`${name}\\[*`), [`${prefix}session`]);
  assert.equal(await neighbour.get("k"), 1);
});

test("writes announce themselves, and so do their failures", async (t) => {
  for (const [cache, fails] of [
    [ours(t).cache, false],
    [down(t), true],
  ]) {
    const list = [{ key: "k", value: 1 }];
    for (const [name, ...args] of [
      ["set", "k", 1],
      ["mset", list],
      ["del", "k"],
      ["mdel", ["k"]],
    ]) {
      const events = [];
      cache.on(name, (event) => events.push(event));
      const error = await cache[name](...args).then(
        () => undefined,
        (cause) => cause,
      );
      assert.equal(error instanceof UnavailableError, fails);
      assert.equal(events.at(-1).error, error);
    }
  }
});

test("nonBlocking writes return before their failure", async (t) => {
  const cache = createCache({ client: closedClient(), nonBlocking: true, logger: { warn() {} } });
  t.after(cache.disconnect);
  const event = new Promise((resolve) => cache.on("del", resolve));
  assert.equal(await cache.del("k"), true);
  assert.ok((await event).error instanceof UnavailableError);
});

test("while Redis is down, reads miss and a private result stays with its caller", async (t) => {
  const cache = down(t);
  assert.equal(await cache.get("k"), undefined);
  const users = ["ann", "bob", "cy"];
  const calls = users.map((user) => cache.wrap("k", () => user, { storeIf: () => false }));
  assert.deepEqual(await Promise.all(calls), users);
  const expired = users.map((user) => cache.wrap("k", () => user, -1));
  assert.deepEqual(await Promise.all(expired), users);
});

const LAYOUTS = [
  [() => createKeyv(url), () => ""],
  [(namespace) => createKeyv(url, { namespace }), (namespace) => `${namespace}::`],
  [() => new Keyv({ store: new KeyvRedis(url) }), () => "keyv::keyv:"],
  [
    (namespace) => new Keyv({ store: new KeyvRedis(url), namespace }),
    (name) => `${name}::${name}:`,
  ],
  // What CacheModule makes of a bare KeyvRedis.
  [() => new Keyv({ store: new KeyvRedis(url), namespace: undefined }), () => ""],
];

for (const [store, prefixOf] of LAYOUTS) {
  test(`the rollout from ${store}, and the way back`, async (t) => {
    const [namespace, a, b, c] = Array.from({ length: 4 }, () => randomUUID());
    const prefix = prefixOf(namespace);
    const old = theirs(t, store(namespace));
    const { cache: bridge, client } = ours(t, { prefix, bridge: true });
    const { cache: next } = ours(t, { prefix });

    await old.set(a, VALUE, 60_000);
    assert.deepEqual(await bridge.wrap(a, never), VALUE);
    assert.equal(await bridge.ttl(a), await old.ttl(a));
    await bridge.wrap(b, () => VALUE, { ttl: 60_000, stale: "1m" });
    assert.deepEqual(await old.wrap(b, never), VALUE);

    assert.deepEqual(await next.wrap(a, never), VALUE);
    await next.wrap(c, () => VALUE);
    assert.deepEqual(await bridge.wrap(c, never), VALUE);

    await assert.rejects(client.get(prefix + c), /WRONGTYPE/);
    await bridge.del(c);
    assert.equal(await client.get(prefix + c), null);
  });
}

test("a wrong setting or option is named", async (t) => {
  const client = closedClient();
  for (const [settings, message] of [
    [{ stores: [] }, /"stores" is not an option/],
    [{}, /client must be/],
    [{ client, ttl: "5000" }, /ttl must be a number of milliseconds/],
    [{ client, refreshThreshold: -1 }, /refreshThreshold must be/],
    [{ client, namespace: "a" }, /"namespace".*prefix/],
    [{ client, brige: true }, /unknown option "brige"/],
  ]) {
    assert.throws(() => createCache(settings), message);
  }
  await assert.rejects(ours(t).cache.wrap("k", never, "1m"), /ttl must be a number/);
  await assert.rejects(ours(t).cache.wrap("k", never, 5, { tags: [] }), /refreshThreshold must/);
  await assert.rejects(ours(t).cache.wrap("k", never, { jitter: "1s" }), /"jitter"/);
});
