// Ordinary code that could be given a wrong value.

import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeShield } from "../dist/testing.js";

test("a loop that changes its argument object loads each page", async () => {
  const page = new FakeShield({ ttl: "1m" }).cached("page:{n}", async ({ n }) => n);
  const calls = [];
  for (const query = { n: 1 }; query.n <= 3; query.n++) calls.push(page(query));
  assert.deepEqual(await Promise.all(calls), [1, 2, 3]);
});

test("a change deeper in an argument is an error, and stores nothing", async () => {
  const shield = new FakeShield({ ttl: "1m" });
  const user = { id: 1 };
  const call = shield.cached("user:{user.id}", (query) => query.user.id)({ user });
  user.id = 2;
  await assert.rejects(call, /were changed/);
  assert.equal(await shield.get("user:1"), undefined);
});

test("a shield's own guard is a template too, and a method keeps its object", async () => {
  const shield = new FakeShield({ ttl: "1m", guard: { filter: "ids", item: "{0}" } });
  await shield.rebuildFilter("ids", () => [1], { capacity: 10 });
  const shop = {
    name: "north",
    product: shield.cached("product:{0}", function () {
      return this.name;
    }),
  };
  assert.deepEqual([await shop.product(1), await shop.product(2)], ["north", null]);
});

test("storeIf can turn absence down, and a value that has expired is not stored", async () => {
  const shield = new FakeShield({ ttl: (seconds) => `${seconds}s` });
  assert.equal(await shield.getOrLoad("k", () => null, { storeIf: (v) => v !== null }), null);
  for (const left of [0, -2, 5]) assert.equal(await shield.getOrLoad("k", () => left), left);
  await shield.set("k", 0);
  assert.equal(await shield.get("k"), undefined);
});

test("keys that UTF-8 can't tell apart are refused", async () => {
  await assert.rejects(new FakeShield().get("s\ud83d"), /lone surrogates/);
});
