// What makes a repeated call quick must not change its outcome.

import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, fake, gate, never, real } from "./support.mjs";

/** A shield whose next lone read is a glance, and the arguments that its client sends from now on. */
async function hitting(t, settings) {
  const made = real(t, settings);
  await made.shield.set("hot", 1);
  for (let hits = 0; hits < 100; hits++) await made.shield.getOrLoad("hot", never);
  const { mock } = t.mock.method(made.redis, "sendCommand");
  return { ...made, sent: () => mock.calls.map(({ arguments: [{ args }] }) => args) };
}

test("after many hits, a lone hit is one short read", async (t) => {
  const { shield, sent } = await hitting(t);
  assert.equal(await shield.getOrLoad("hot", never), 1);
  assert.equal(sent().length, 1);
  assert.ok(!sent()[0].includes("DEADLINE"));
});

test("after many hits, a miss is loaded under a lease, and the next has no extra read", async (t) => {
  const { shield, sent, events } = await hitting(t);
  const loader = gate();
  const first = shield.getOrLoad("k", loader.load);
  await loader.started;
  const second = shield.getOrLoad("k", never);
  await eventually(() => events.includes("wait"));
  loader.open(2);
  assert.deepEqual(await Promise.all([first, second]), [2, 2]);
  const before = sent().length;
  assert.equal(await shield.getOrLoad("next", () => 3), 3);
  assert.equal(sent().length - before, 2);
  assert.ok(!events.includes("redis_error"));
});

test("after many hits, a stale value is reloaded", async (t) => {
  const { shield } = await hitting(t);
  await shield.invalidate("hot", { stale: "1m" });
  assert.equal(await shield.getOrLoad("hot", () => 2), 2);
});

test("after many hits, a read still asks for an early refresh", async (t) => {
  const { shield, sent } = await hitting(t);
  assert.equal(await shield.getOrLoad("hot", () => 1, { beta: 1 }), 1);
  assert.ok(sent()[0].includes("BETA"));
});

test("after many hits, a refresh loads", async (t) => {
  const { shield } = await hitting(t);
  assert.equal(await shield.refresh("hot", () => 2), true);
  assert.equal(await shield.getOrLoad("hot", never), 2);
});

test("after many hits, calls that start together share a command", async (t) => {
  const { shield, sent } = await hitting(t, { timeout: "1h" });
  const calls = [1, 2, 3].map(() => shield.getOrLoad("hot", never));
  assert.deepEqual([await Promise.all(calls), sent().length], [[1, 1, 1], 1]);
});

test("options that change between calls are read again", async (t) => {
  const { shield } = fake(t);
  const options = { ttl: "1h" };
  assert.equal(await shield.getOrLoad("k", () => 1, options), 1);
  options.timeout = "soon";
  await assert.rejects(shield.getOrLoad("k", never, options), /timeout needs a unit/);
  options.timeout = "1s";
  assert.equal(await shield.getOrLoad("k", never, options), 1);
  await assert.rejects(shield.getOrLoad("k", never, { ttl: "1h", timeot: "1s" }), /unknown option/);
  await assert.rejects(shield.get("k", options), /unknown option "ttl"/);
  assert.equal(await shield.getOrLoad("k", never), 1);
  await assert.rejects(shield.getOrLoad("k", never, 5), /must be an object/);
});

test("a loader's context can be spread", async (t) => {
  const { shield } = fake(t);
  assert.equal(await shield.getOrLoad("k", (context) => ({ ...context }).signal.aborted), false);
});
