import assert from "node:assert/strict";
import { test } from "node:test";
import { Shield } from "cacheshield";
import { fake, gate, never } from "./support.mjs";

const failing = () => Promise.reject(new Error("the origin is down"));

test("a value is fresh, then stale, then gone", async (t) => {
  const { shield } = fake(t, { ttl: "1m", stale: "30s" });
  assert.ok(shield instanceof Shield);
  await shield.getOrLoad("k", () => 1);
  shield.clock.advance("59s 999ms");
  assert.equal(await shield.get("k", { fresh: true }), 1);
  shield.clock.advance("1ms");
  assert.equal(await shield.get("k", { fresh: true }), undefined);
  assert.equal(await shield.getOrLoad("k", failing), 1);
  shield.clock.advance("30s");
  assert.equal(await shield.get("k"), undefined);
});

test("a negative entry lasts for nullTtl", async (t) => {
  const { shield } = fake(t, { nullTtl: "5s" });
  await shield.getOrLoad("k", () => undefined);
  assert.equal(await shield.getOrLoad("k", never), null);
  shield.clock.advance("5s");
  assert.equal(await shield.getOrLoad("k", () => 1), 1);
});

test("past `stale`, a value is served only when its load fails", async (t) => {
  const { shield } = fake(t, { ttl: "1m", stale: "1m", staleIfError: "1h" });
  await shield.set("k", "old");
  shield.clock.advance("1m59s");
  assert.equal(await shield.get("k"), "old");
  shield.clock.advance("1s");
  assert.equal(await shield.get("k"), undefined);
  assert.equal(await shield.getOrLoad("k", failing), "old");
  await assert.rejects(shield.getOrLoad("k", failing, { fresh: true }), /origin is down/);
  shield.clock.advance("59m");
  await assert.rejects(shield.getOrLoad("k", failing), /origin is down/);
});

test("what is stored during a hold ends with it", async (t) => {
  const { shield } = fake(t);
  await shield.invalidate("k", { hold: "2s" });
  await shield.set("k", "lagging");
  assert.equal(await shield.get("k"), "lagging");
  shield.clock.advance("2s");
  assert.equal(await shield.get("k"), undefined);
});

test("the local tier and a filter's age follow the clock", async (t) => {
  const { shield, events } = fake(t, { localSize: 10, ttl: "1s" });
  await shield.set("k", 1);
  for (const pause of ["1ms", "998ms", "1ms"]) {
    shield.clock.advance(pause);
    await shield.getOrLoad("k", () => 1);
  }
  assert.deepEqual(events, ["hit", "local_hit", "load"]);

  const build = () => shield.rebuildFilter("ids", () => [1], { capacity: 10, every: "1d" });
  assert.deepEqual([await build(), await build()], [true, false]);
  shield.clock.advance("1d");
  assert.equal(await build(), true);
});

test("a background load that never ends gives its place back at its deadline", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const { shield, logged } = fake(t, { stale: "1h", background: true, backgroundLoads: 1 });
  for (const key of ["a", "b"]) await shield.set(key, "old");
  shield.clock.advance("1m");
  const hung = gate();
  await shield.getOrLoad("a", hung.load);
  await hung.started;
  assert.equal(await shield.getOrLoad("b", () => "new", { background: "1s" }), "old");

  for (const half of [15_000, 15_000]) t.mock.timers.tick(half);
  await shield.close();
  assert.match(logged.join(), /background load of "a" failed .* before the timeout/);
  assert.equal(await shield.getOrLoad("b", () => "new", { background: "1s" }), "new");
});
