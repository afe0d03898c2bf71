// What only Node's own tests can see of the local tier. The rest is in ../../tests/test_local.py.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { bytes } from "cacheshield";
import { eventually, fake, never, real } from "./support.mjs";

async function copied(t, make, settings) {
  const made = make(t, { localSize: 10, localTtl: "1h", ...settings });
  const get = (options) => made.shield.getOrLoad("k", never, options);
  const isLocal = () => get().then(() => made.events.at(-1) === "local_hit");
  await made.shield.set("k", { id: 1 });
  await eventually(isLocal);
  return { ...made, get, isLocal };
}

for (const make of [real, fake]) {
  test(`${make.name}: each local hit has an object of its own`, async (t) => {
    const { get } = await copied(t, make);
    (await get()).id = 2;
    assert.deepEqual(await get(), { id: 1 });
  });

  test(`${make.name}: with localDecoded, hits share one object for each codec`, async (t) => {
    const { shield, get } = await copied(t, make, { localDecoded: true });
    assert.equal(await get(), await get());
    assert.equal(await get(), await shield.get("k"));
    assert.equal(String(await get({ codec: bytes })), '{"id":1}');
    assert.deepEqual(await get(), { id: 1 });
  });
}

test("a reply that a change has overtaken is not copied", async (t) => {
  const { shield, events } = fake(t, { localSize: 10 });
  await Promise.all([shield.set("a", 1), shield.set("b", 1)]);
  const changes = shield.set("a", 2);
  const reads = shield.getMany(["a", "b"], never);
  await Promise.all([changes, shield.set("a", 3), reads]);
  events.length = 0;
  assert.deepEqual([...(await shield.getMany(["a", "b"], never)).values()], [3, 1]);
  assert.deepEqual(events, ["local_hit", "hit"]);
});

test("a busy copy is served when its next read fails", async (t) => {
  const { redis, prefix, get } = await copied(t, real);
  await sleep(1000);
  const blocked = redis.blpop(`${prefix}empty`, 0.5);
  const values = await Promise.all(Array.from({ length: 200 }, () => get({ timeout: "100ms" })));
  assert.deepEqual(values, Array(200).fill({ id: 1 }));
  await blocked;
});

test("a client that reconnects may have a new primary, so the copies end", async (t) => {
  const { redis, isLocal } = await copied(t, real);
  redis.disconnect(true);
  await new Promise((resolve) => redis.once("ready", resolve));
  assert.deepEqual([await isLocal(), await isLocal()], [false, true]);
});

test("selecting another database ends the copies", async (t) => {
  const { shield, redis, events } = real(t, { localSize: 10 });
  await eventually(async () => {
    await shield.getOrLoad("k", () => "first");
    return events.includes("local_hit");
  });
  await redis.select(6);
  assert.equal(await shield.getOrLoad("k", () => "second"), "second");
});

test("the tier can't be on without an inbox", () => {
  assert.throws(
    () => fake(null, { localSize: 1, waitConnections: 0 }),
    /localSize.*waitConnections/,
  );
});
