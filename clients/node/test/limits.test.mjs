import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, gate, never, real } from "./support.mjs";

test("an aborted call keeps its place while its loader runs, and then fills", async (t) => {
  const { shield, prefix } = real(t);
  const limit = { name: prefix, loads: 1 };
  const [slow, controller] = [gate(), new AbortController()];
  const call = shield.getOrLoad("a", slow.load, { limit, signal: controller.signal });
  await slow.started;
  controller.abort();
  await assert.rejects(call, { name: "AbortError" });
  await assert.rejects(shield.refresh("b", never, { limit }), { name: "LimitFullError" });
  slow.open("late");
  await eventually(async () => (await shield.get("a")) === "late");
});

test("nested calls take turns in their caller's place, at any depth", async (t) => {
  const { shield, prefix } = real(t);
  const options = { limit: { name: prefix, loads: 1 } };
  let [running, most] = [0, 0];
  const query = async () => {
    most = Math.max(most, ++running);
    await sleep(5);
    running--;
    return 1;
  };
  const sum = (key, load) => async () => {
    const parts = [1, 2, 3].map((n) => shield.getOrLoad(key + n, load(key + n), options));
    return (await Promise.all(parts)).reduce((a, b) => a + b);
  };
  const page = sum("part", (key) => sum(key, () => query));
  assert.equal(await shield.getOrLoad("page", page, options), 9);
  assert.equal(most, 1);
});

test("a nested hit doesn't wait for a sibling's turn", async (t) => {
  const { shield, prefix } = real(t);
  const options = { limit: { name: prefix, loads: 1 } };
  await shield.set("warm", "hit");
  const page = async () => {
    const slow = gate();
    const cold = shield.getOrLoad("cold", slow.load, options);
    await slow.started;
    slow.open(await shield.getOrLoad("warm", never, options));
    return cold;
  };
  assert.equal(await shield.getOrLoad("page", page, options), "hit");
});

test("loads that end after close log no outage", async (t) => {
  const { shield, redis, logged } = real(t, { breakerFailures: 1 });
  const slow = gate();
  const call = shield.getOrLoad("k", slow.load);
  await slow.started;
  await shield.close();
  redis.disconnect();
  slow.open(1);
  assert.equal(await call, 1);
  assert.deepEqual(logged, []);
});
