// Each of these runs on the server and on the fake, which keeps the fake true.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, test } from "node:test";
import { structured } from "cacheshield";
import { eventually, fake, gate, never, real } from "./support.mjs";

async function makeStale(shield, ...keys) {
  for (const key of keys) await shield.set(key, "old");
  await shield.invalidateMany(keys, { stale: "1m" });
}

for (const make of [real, fake]) {
  describe(`a ${make.name} shield`, () => {
    test("a reload sees a `while` variable as it was in the call", async (t) => {
      const { shield } = make(t, { stale: "1m" });
      const keys = ["page:1", "page:2", "page:3"];
      await makeStale(shield, ...keys);
      let page = 1;
      while (page <= 3) {
        assert.equal(await shield.getOrLoad(`page:${page}`, () => page), page);
        page += 1;
      }
      assert.deepEqual([...(await shield.getMany(keys, never)).values()], [1, 2, 3]);
    });

    test("a miss returns what a hit does", async (t) => {
      const { shield } = make(t);
      const row = { at: new Date(0), gone: undefined };
      for (const load of [() => row, never]) {
        assert.deepEqual(await shield.getOrLoad("json", load), { at: "1970-01-01T00:00:00.000Z" });
        assert.deepEqual(await shield.getOrLoad("rich", load, { codec: structured }), row);
      }
    });

    test("a value that wouldn't come back is refused, and nothing is stored", async (t) => {
      const { shield } = make(t, { backoff: 0 });
      const oneWay = { encode: String, decode: JSON.parse };
      const cases = [
        [new Response("body"), {}, /Response/],
        [/a/, {}, /RegExp/],
        ["text", { codec: oneWay }, /can't decode what it encoded for "k"/],
        [1, { ttl: () => 60 }, /the result of ttl needs a unit/],
        [1, { ttl: (value) => value.a.b }, /the ttl function threw/],
      ];
      for (const [value, options, message] of cases) {
        await assert.rejects(
          shield.getOrLoad("k", () => value, options),
          message,
        );
        await assert.rejects(shield.set("k", value, options), message);
        assert.equal(
          await shield.get("k", { codec: { encode: String, decode: String } }),
          undefined,
        );
      }
    });

    test("an asynchronous test is an error, not a yes", async (t) => {
      const { shield } = make(t, { backoff: 0 });
      const yes = async () => true;
      await assert.rejects(
        shield.getOrLoad("k", () => 1, { storeIf: yes }),
        /storeIf function must not be async/,
      );
      await assert.rejects(shield.getOrLoad("k", never, { missing: yes }), /result of missing/);
      assert.equal(await shield.get("k"), undefined);
    });

    test("`missing` takes a class, an array or a test", async (t) => {
      const { shield } = make(t);
      class NotFound extends Error {}
      const throwing = (error) => () => Promise.reject(error);
      const forms = [NotFound, [URIError, NotFound], (error) => error instanceof NotFound];
      for (const [at, missing] of forms.entries()) {
        assert.equal(await shield.getOrLoad(`a${at}`, throwing(new NotFound()), { missing }), null);
        assert.equal(await shield.get(`a${at}`), null);
        await assert.rejects(
          shield.getOrLoad(`b${at}`, throwing(new Error("no")), { missing }),
          /no/,
        );
        assert.equal(await shield.get(`b${at}`), undefined);
      }
    });

    test("an unreadable value is reloaded", async (t) => {
      const { shield, events } = make(t);
      await shield.set("k", 1n, { codec: structured });
      assert.equal(await shield.getOrLoad("k", () => 2), 2);
      assert.equal(await shield.getOrLoad("k", never), 2);
      assert.deepEqual(events, ["unreadable", "load", "hit"]);
    });

    test("an invalidation voids the load under way", async (t) => {
      const { shield } = make(t);
      const slow = gate();
      const call = shield.getOrLoad("k", slow.load);
      await slow.started;
      await shield.invalidate("k");
      slow.open("old");
      assert.equal(await call, "old");
      assert.equal(await shield.get("k"), undefined);
    });

    test("a cached function has key, invalidate and refresh", async (t) => {
      const { shield } = make(t);
      let version = 0;
      const user = shield.cached("user:{id}", ({ id }) => `${id}.${++version}`);
      assert.equal(user.key({ id: 7 }), "user:7");
      assert.deepEqual([await user({ id: 7 }), await user({ id: 7 })], ["7.1", "7.1"]);
      assert.equal(await user.refresh({ id: 7 }), true);
      assert.equal(await shield.get("user:7"), "7.2");
      assert.equal(await user.invalidate({ id: 7 }), true);
      assert.equal(await user.invalidate({ id: 7 }), false);
      assert.equal(await user({ id: 7 }), "7.3");
      await assert.rejects(user({ di: 7 }), /the field \{id\}/);
    });

    test("different arguments get their own values", async (t) => {
      const { shield } = make(t);
      const doc = shield.cached("doc:{0}:{1}", (owner, name) => [owner, name]);
      assert.deepEqual(await doc("acme:eu", "plan"), ["acme:eu", "plan"]);
      assert.deepEqual(await doc("acme", "eu:plan"), ["acme", "eu:plan"]);
    });

    test("a key can be a function of the arguments", async (t) => {
      const { shield } = make(t);
      const sum = shield.cached(
        (a, b) => a && `sum:${a}+${b}`,
        (a, b) => a + b,
      );
      assert.equal(await sum(1, 2), 3);
      assert.equal(await shield.get("sum:1+2"), 3);
      await assert.rejects(sum(0, 2), /a key must be a string/);
    });

    test("a guard's item is a template, and is not escaped", async (t) => {
      const { shield } = make(t);
      const guard = { filter: "ids", item: "{pk}" };
      const product = shield.cached("p:{pk}:{size}", ({ pk }) => pk, { guard });
      const build = () => shield.rebuildFilter("ids", () => ["a:b"], { capacity: 1000 });
      assert.deepEqual([await build(), await build()], [true, false]);
      await shield.addToFilter("ids", [7]);
      assert.equal(await product({ pk: "a:b", size: 1 }), "a:b");
      assert.equal(await product({ pk: 7, size: 1 }), 7);
      assert.equal(await product({ pk: "made-up", size: 1 }), null);
    });

    test("a value that isn't stored takes the old one with it", async (t) => {
      const { shield } = make(t, { storeIf: () => false });
      await makeStale(shield, "k");
      assert.equal(await shield.getOrLoad("k", () => "new"), "new");
      assert.equal(await shield.get("k"), undefined);
    });

    test("keepFilter logs a failed scan, and builds at the next check", async (t) => {
      const tenant = new AsyncLocalStorage();
      const aroundBackground = () => (work) => tenant.run("acme", work);
      const { shield, logged } = make(t, { aroundBackground });
      const tenants = [];
      const scan = () => (tenants.push(tenant.getStore()) > 1 ? [1] : assert.fail("no database"));
      shield.keepFilter("ids", scan, { capacity: 1000, check: "1ms" });
      let id = 1;
      const guarded = () => ({ guard: { filter: "ids", item: ++id } });
      await eventually(async () => !(await shield.getOrLoad(`k${id}`, () => 1, guarded())));
      await shield.close();
      assert.deepEqual(tenants, ["acme", "acme"]);
      assert.match(logged.join(), /the filter "ids" failed .*no database/);
    });

    test("close ends a kept filter's build", async (t) => {
      const { shield, logged } = make(t);
      const hung = gate();
      shield.keepFilter("ids", hung.load, { capacity: 10 });
      await hung.started;
      const build = () => shield.rebuildFilter("ids", () => [1], { capacity: 10 });
      assert.equal(await build(), false);
      await shield.close();
      assert.deepEqual([await build(), logged], [true, []]);
    });

    test("a second keepFilter replaces the first, and its build", async (t) => {
      const { shield, logged } = make(t);
      const [first, second] = [gate(), gate()];
      shield.keepFilter("ids", first.load, { capacity: 10 });
      await first.started;
      let scanning = false;
      void second.started.then(() => {
        scanning = true;
      });
      shield.keepFilter("ids", second.load, { capacity: 10, check: "1h" });
      await eventually(() => scanning);
      await shield.close();
      assert.equal(await shield.rebuildFilter("ids", () => [1], { capacity: 10 }), true);
      assert.deepEqual(logged, []);
    });

    test("aroundBackground carries what the caller's context held", async (t) => {
      const requests = new AsyncLocalStorage();
      const steps = [];
      const aroundBackground = () => {
        const copy = { ...requests.getStore() };
        return async (load) => {
          await requests.run(copy, load);
          steps.push("cleaned up");
        };
      };
      const { shield } = make(t, { aroundBackground, background: true });
      await makeStale(shield, "k");
      const slow = gate();
      const load = () => slow.load().then(() => requests.getStore().language);
      const request = { language: "de" };
      assert.equal(await requests.run(request, () => shield.getOrLoad("k", load)), "old");
      request.language = "en";
      slow.open();
      await shield.close();
      assert.deepEqual([await shield.get("k"), steps], ["de", ["cleaned up"]]);
    });

    test("a read in a background loader is fresh, whatever context it is given", async (t) => {
      const aroundBackground = () => AsyncLocalStorage.snapshot();
      const { shield } = make(t, { aroundBackground, background: "1m" });
      await makeStale(shield, "outer", "inner");
      const load = async () => (await shield.get("inner")) ?? "not stale";
      assert.equal(await shield.getOrLoad("outer", load), "not stale");
    });

    test("a broken aroundBackground is logged, and keeps the old value", async (t) => {
      const cases = [
        [() => async () => {}, /never called its load/],
        [() => undefined, /the result of aroundBackground must be a function/],
        [() => assert.fail("no tenant"), /no tenant/],
      ];
      for (const [aroundBackground, message] of cases) {
        const { shield, logged } = make(t, { aroundBackground, background: "1m" });
        await makeStale(shield, "k");
        assert.equal(await shield.getOrLoad("k", never), "old");
        assert.equal(await shield.get("k"), "old");
        assert.match(logged.join(), message);
      }
    });
  });
}

test("the same key under another prefix is not recursion", async (t) => {
  const { shield, redis, prefix } = real(t);
  const other = new shield.constructor(redis, { ttl: "1m", prefix: `${prefix}other:` });
  assert.equal(await shield.getOrLoad("k", () => other.getOrLoad("k", () => 1)), 1);
});

test("a direct load that never ends frees its place at its deadline", async (t) => {
  const { shield, redis } = real(t, { directLoads: 1 });
  await redis.quit();
  const hung = shield.getOrLoad("a", gate().load, { timeout: "200ms" });
  await assert.rejects(hung, { name: "ShieldTimeoutError" });
  assert.equal(await shield.getOrLoad("b", () => 1), 1);
});

test("a call in a batch's loader gets the lease that was delivered to the batch", async (t) => {
  const { shield, redis, prefix } = real(t, { timeout: "10s" });
  const [, , token] = await redis.call("CACHE.GETLOCK", `${prefix}b`);
  const values = await shield.getMany(["a", "b"], async (keys) => {
    assert.deepEqual(keys, ["a"]);
    await redis.call("CACHE.RELEASE", `${prefix}b`, token);
    return { a: await shield.getOrLoad("b", () => "inner") };
  });
  assert.deepEqual([...values.values()], ["inner", "inner"]);
});

test("a lease whose reply ioredis dropped at its commandTimeout is withdrawn", async (t) => {
  const { shield, redis, prefix } = real(t, { timeout: "10s" });
  const hasty = redis.duplicate({ commandTimeout: 500 });
  const other = new shield.constructor(hasty, { ttl: "1m", prefix });
  t.after(() => other.close().finally(() => hasty.disconnect()));
  await other.getOrLoad("opens the inbox", () => 0);
  hasty.blpop(`${prefix}gate`, 0).catch(() => {});
  assert.equal(await other.getOrLoad("k", () => "direct", { timeout: "1h" }), "direct");
  await redis.lpush(`${prefix}gate`, 1);
  await eventually(() => hasty.ping().catch(() => false));
  assert.equal(await shield.getOrLoad("k", () => "leased"), "leased");
});

test("a read that is behind others waits for as long as they are being answered", async (t) => {
  const settings = { redisTimeout: "2s", breakerFailures: 1 };
  const { shield, redis, prefix, events } = real(t, settings);
  await shield.set("k", 1);
  const reads = [];
  while (reads.length < 60) {
    void redis.blpop(`${prefix}empty`, 0.06);
    reads.push(shield.getOrLoad("k", never));
    await new Promise(setImmediate);
  }
  assert.deepEqual(await Promise.all(reads), Array(60).fill(1));
  assert.deepEqual(new Set(events), new Set(["hit"]));
});

test("reads share a command, but not while their values are large", async (t) => {
  // Reads share a command if they begin within a thousandth of their timeout.
  const { shield, redis } = real(t, { timeout: "1h" });
  const batches = async () => /mgetlock:calls=(\d+)/i.exec(await redis.info("commandstats"))?.[1];
  const shared = async (key) => {
    await shield.getOrLoad(key, never);
    const before = await batches();
    await Promise.all([key, key].map((each) => shield.getOrLoad(each, never)));
    return before !== (await batches());
  };
  await Promise.all([shield.set("small", 1), shield.set("large", "x".repeat(1 << 20))]);
  assert.deepEqual([await shared("small"), await shared("large")], [true, false]);
});

test("a load that ends after close logs no outage", async (t) => {
  const { shield, redis, events, logged } = real(t, { breakerFailures: 1 });
  const slow = gate();
  const call = shield.getOrLoad("k", slow.load);
  await slow.started;
  await shield.close();
  redis.disconnect();
  slow.open("late");
  assert.equal(await call, "late");
  assert.deepEqual([events.includes("fill_refused"), logged], [true, []]);
});
