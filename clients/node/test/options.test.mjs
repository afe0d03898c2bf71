import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { FakeShield } from "cacheshield/testing";
import { never } from "./support.mjs";

const DURATIONS = { "10S": 10_000, "10 s": 10_000, "1m30s": 90_000, "1.5H": 5_400_000, "7MS": 7 };

for (const [text, ms] of Object.entries(DURATIONS)) {
  test(`${text} is ${ms} ms`, () => {
    const { clock } = new FakeShield();
    clock.advance(text);
    assert.equal(clock.now(), ms);
  });
}

test("forever is taken in any case", async () => {
  const shield = new FakeShield({ ttl: "FoReVeR" });
  await shield.set("k", 1);
  shield.clock.advance("3650d");
  assert.equal(await shield.get("k"), 1);
});

const BAD_OPTIONS = [
  ...[60, "60", "1m30", "-5s", "1,5s", ""].map((ttl) => [{ ttl }, /ttl needs a unit/]),
  [{ ttl: "1M" }, /ttl is ambiguous/],
  [{ ttl: "5 parsecs" }, /ttl has an unknown unit/],
  [{ ttl: 0 }, /ttl must be from 1ms/],
  [{ stael: "1m" }, /unknown option "stael"/],
  [{ background: 1 }, /background needs a unit/],
  [{ staleIfError: true }, /staleIfError needs a unit/],
  [{ missing: 404 }, /missing must be/],
  [{ missing: [Error, "gone"] }, /missing must be/],
  [{ storeIf: true }, /storeIf must be a function/],
  [{ passTtl: "11m" }, /passTtl must be from 1ms to 10m/],
  [{ fresh: "no" }, /fresh must be true or false/],
  [{ codec: JSON }, /codec must be an object with encode/],
  [{ guard: { filter: "ids" } }, /an item must be/],
  [{ guard: { item: 1 } }, /guard.filter must be a string/],
  [{ limit: { name: "db", loads: 0 } }, /limit.loads must be/],
];

for (const [options, message] of BAD_OPTIONS) {
  test(`${inspect(options, { depth: 1, breakLength: Infinity })} is refused at once`, async () => {
    const shield = new FakeShield({ ttl: "1m" });
    assert.throws(() => new FakeShield(options), message);
    assert.throws(() => shield.cached("k", never, options), message);
    await assert.rejects(shield.getOrLoad("k", never, options), message);
  });
}

test("a bad setting is named", () => {
  const bad = { prefix: 1, logger: {}, aroundBackground: 1, onEvent: 1, pendingInvalidations: -1 };
  for (const [name, value] of Object.entries(bad)) {
    assert.throws(() => new FakeShield({ [name]: value }), new RegExp(`${name} must be`));
  }
});

test("a cached function is checked when it is made", () => {
  const shield = new FakeShield({ ttl: "1m" });
  assert.throws(() => shield.cached("user:{id", never), /malformed/);
  assert.throws(
    () => shield.cached("k", never, { guard: { filter: "f", item: "{" } }),
    /malformed/,
  );
  assert.throws(() => shield.cached(undefined, never), /must be a template or a function/);
  assert.throws(() => shield.cached("k", { ttl: "1m" }), /the loader must be a function/);
  assert.throws(() => new FakeShield().cached("k", never), /ttl is required/);
});

test("get, set and invalidateMany refuse bad input before they change anything", async () => {
  const shield = new FakeShield();
  await shield.set("k", null);
  await assert.rejects(shield.set("k", 1), /ttl is required/);
  await assert.rejects(shield.set("k", 1, { ttl: "1m", beta: 1 }), /unknown option "beta"/);
  await assert.rejects(shield.get("k", { ttl: "1m" }), /unknown option "ttl"/);
  await assert.rejects(shield.invalidateMany("k"), /not one string/);
  await assert.rejects(shield.invalidateMany(["k", 1]), /a key must be a string/);
  await assert.rejects(shield.invalidateMany(["k"], { hold: 5 }), /hold needs a unit/);
  assert.equal(await shield.get("k"), null);
});
