import assert from "node:assert/strict";
import { test } from "node:test";
import { Shield } from "cacheshield";
import { eventually, gate, never, real } from "./support.mjs";

/** A shield on the bridge, one past it, and an old instance's GET, all on the same keys. */
function fleet(t, settings) {
  const { shield, redis, prefix } = real(t, { bridge: true, ...settings });
  const next = new Shield(redis, { ttl: "1m", prefix });
  t.after(() => next.close());
  return { shield, next, redis, prefix, get: (key) => redis.get(prefix + key) };
}

test("GET works before, during and after a load, whatever the options", async (t) => {
  const { shield, get } = fleet(t, { stale: "1h", delta: "1s", beta: 1, localSize: 10 });
  const load = gate();
  const call = shield.getOrLoad("k", load.load, { limit: { name: "db", loads: 1 } });
  await load.started;
  assert.equal(await get("k"), null);
  load.open(1);
  assert.equal(await call, 1);
  assert.equal(await get("k"), "1");
  assert.equal(await shield.refresh("k", () => 2), true);
  assert.equal(await get("k"), "2");
  await shield.set("k", 3);
  assert.equal(await get("k"), "3");
  assert.deepEqual([...(await shield.getMany(["k", "b"], () => ({ b: 4 }))).values()], [3, 4]);
  assert.equal(await get("b"), "4");
});

test("what a string can't hold leaves the key empty", async (t) => {
  const { shield, get } = fleet(t);
  assert.equal(await shield.getOrLoad("k", () => null), null);
  assert.equal(await shield.getOrLoad("k", () => 1, { tags: ["t"] }), 1);
  assert.equal(await shield.getOrLoad("k", () => 2, { storeIf: () => false }), 2);
  await assert.rejects(
    shield.getOrLoad("k", () => Promise.reject(new Error("no"))),
    /no/,
  );
  assert.equal(await get("k"), null);
  for (const write of [
    () => shield.set("k", null),
    () => shield.set("k", 2, { tags: ["t"] }),
    () => shield.refresh("k", () => null),
    () => shield.invalidate("k", { stale: "1h", hold: "1h" }),
  ]) {
    await shield.set("k", 1);
    await write();
    assert.equal(await get("k"), null);
  }
});

test("a hold drops what was stored meanwhile", async (t) => {
  const { shield, get } = fleet(t);
  await Promise.all([shield.invalidate("k", { hold: "200ms" }), shield.set("k", "lagging")]);
  await eventually(async () => (await get("k")) === null);
});

test("the callers of one process share a load", async (t) => {
  const { shield, redis } = fleet(t);
  let loads = 0;
  // The ping is answered after all the reads, so each caller has missed before the load ends.
  const load = async () => {
    await redis.ping();
    return ++loads;
  };
  const calls = Array.from({ length: 20 }, () => shield.getOrLoad("k", load));
  assert.deepEqual(await Promise.all(calls), Array(20).fill(1));
});

test("this process's invalidation voids its load", async (t) => {
  const { shield, get } = fleet(t);
  const load = gate();
  const call = shield.getOrLoad("k", load.load);
  await load.started;
  await shield.invalidate("k");
  load.open("old");
  await call;
  assert.equal(await get("k"), null);
});

test("a guard still rejects", async (t) => {
  const { shield, get } = fleet(t);
  await shield.rebuildFilter("ids", () => [1], { capacity: 100 });
  assert.equal(await shield.getOrLoad("k", never, { guard: { filter: "ids", item: 2 } }), null);
  assert.equal(await get("k"), null);
});

test("on the way back entries are read, but never stale ones", async (t) => {
  const { shield, next, get } = fleet(t);
  await next.getOrLoad("k", () => 1, { tags: ["t"] });
  await next.getOrLoad("absent", () => null);
  assert.equal(await shield.getOrLoad("k", never), 1);
  assert.equal(await shield.getOrLoad("absent", never), null);
  await shield.invalidateTags(["t"], { stale: "1h" });
  assert.equal(await shield.get("k"), undefined);
  assert.equal(await shield.getOrLoad("k", () => 2), 2);
  assert.equal(await get("k"), "2");
});

test("bridge must be a boolean", () => {
  assert.throws(() => new Shield({}, { bridge: "true" }), /bridge must be true or false/);
});
