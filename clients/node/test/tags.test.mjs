import assert from "node:assert/strict";
import { test } from "node:test";
import { Shield } from "cacheshield";
import { eventually, fake, gate, never, real } from "./support.mjs";

for (const make of [real, fake]) {
  test(`${make.name}: a tag ends its entries and their local copies, and no others`, async (t) => {
    const { shield } = make(t, { localSize: 10, localTtl: "1m" });
    await shield.set("page", 1, { tags: ["p:1"] });
    await shield.getOrLoad("absent", () => null, { tags: ["p:1"] });
    const rows = () => ({ a: [1, 2], b: [2] });
    await shield.getMany(["a", "b", "c"], rows, {
      tags: (ids) => (ids ?? []).map((id) => `p:${id}`),
    });
    const all = () => Promise.all(["page", "absent", "a", "b", "c"].map((key) => shield.get(key)));
    assert.deepEqual(await all(), [1, null, [1, 2], [2], null]);
    await shield.invalidateTags([...Array.from({ length: 10_000 }, (_, n) => `x${n}`), "p:1"]);
    assert.deepEqual(await all(), [undefined, undefined, undefined, [2], null]);
  });

  test(`${make.name}: a load under way can't store`, async (t) => {
    const { shield } = make(t);
    const slow = gate();
    const call = shield.getOrLoad("k", slow.load, { tags: (value) => [value] });
    await slow.started;
    await shield.invalidateTags(["old"]);
    slow.open("old");
    assert.equal(await call, "old");
    assert.equal(await shield.get("k"), undefined);
  });

  test(`${make.name}: a cached function renders its tags, when refreshed too`, async (t) => {
    const { shield } = make(t);
    const page = shield.cached("page:{id}", ({ id }) => id, { tags: ["p:{id}"] });
    await Promise.all([page({ id: 1 }), page.refresh({ id: 2 }), page({ id: 3 })]);
    await shield.invalidateTags(["p:1", "p:2"], { stale: "1m" });
    const fresh = [1, 2, 3].map((id) => shield.get(`page:${id}`, { fresh: true }));
    assert.deepEqual(await Promise.all(fresh), [undefined, undefined, 3]);
    assert.equal(await shield.get("page:1"), 1);
  });

  test(`${make.name}: a template gives the tag that a writer would spell`, async (t) => {
    const { shield } = make(t);
    const page = shield.cached("{0}/{1}", () => 1, { tags: ["shop:{0}:{1}"] });
    await page("a:b", "None");
    assert.equal(await shield.get(page.key("a:b", "None")), 1);
    await shield.invalidateTags(["shop:a:b:None"]);
    assert.equal(await shield.get(page.key("a:b", "None")), undefined);
    await assert.rejects(page("a", null), /field \{1\}.*a field of a tag is a string/);
  });

  test(`${make.name}: a function is asked about null, in a batch too`, async (t) => {
    const { shield } = make(t);
    await shield.getMany(["a", "b"], () => ({ b: 1 }), { tags: (value) => [`${value}`] });
    await shield.invalidateTags(["null"]);
    assert.deepEqual([await shield.get("a"), await shield.get("b")], [undefined, 1]);
  });

  test(`${make.name}: a bad result of the function leaves no lease`, async (t) => {
    const { shield } = make(t, { backoff: 0, timeout: "1h", lease: "10m" });
    await assert.rejects(
      shield.getOrLoad("k", () => 1, { tags: (id) => [id] }),
      /a tag must be a string, not 1/,
    );
    assert.equal(await shield.refresh("k", () => 2), true);
  });
}

test("an absence is tagged by its key, and is not cached if its tags are unknown", async (t) => {
  const { shield, logged } = real(t);
  for (const key of ["a", "b"]) {
    assert.equal(await shield.getOrLoad(key, () => null, { tags: ({ id }) => [id] }), null);
    assert.equal(await shield.get(key), undefined);
  }
  assert.equal(logged.length, 1);
  assert.match(logged[0], /the absence of "a" is not cached/);
  await shield.getMany(["c"], () => ({}), { tags: (_, key) => new Set([key]) });
  assert.equal(await shield.get("c"), null);
  await shield.invalidateTags(["c"]);
  assert.equal(await shield.get("c"), undefined);
});

test("tags that look like mistakes are refused or logged", async (t) => {
  const { shield, logged } = fake(t);
  const set = (options) => shield.set("k", {}, options);
  await assert.rejects(set({ tags: ({ id }) => [`p:${id}`] }), /"p:undefined".*for "k"/);
  await assert.rejects(set({ tags: (value) => [`p:${value}`] }), /undefined or an object/);
  for (const name of ["tags", "ttl", "storeIf"]) {
    await assert.rejects(shield.getOrLoad("k", never, { [name]: async () => 1 }), /not be async/);
    const rejecting = { [name]: () => Promise.reject(new Error("lost")) };
    await assert.rejects(
      shield.getOrLoad("k", () => 1, rejecting),
      /Promise/,
    );
  }
  assert.throws(() => shield.cached("{0}", never, { tags: [`p:$\{0}`] }), /write \{id\}/);
  const page = shield.cached("k", () => 1, { tags: ["p:{id}"] });
  await assert.rejects(page({}), /missing or undefined$/);
  assert.deepEqual([await page({ id: 1 }), logged], [1, []]);
  await set({ tags: ["p:{id}"] });
  await shield.invalidateTags(["p:{id}"]);
  assert.equal(logged.length, 1);
  assert.match(logged[0], /looks like a template/);
});

test("bad tags are refused, and nothing is stored", async (t) => {
  const { shield } = fake(t);
  const many = Array.from({ length: 1025 }, (_, n) => `${n}`);
  await assert.rejects(shield.getOrLoad("k", never, { tags: "a" }), /not one string/);
  await assert.rejects(shield.invalidateTags("a"), /not one string/);
  await assert.rejects(shield.set("k", 1, { tags: [1] }), /a tag must be a string, not 1/);
  await assert.rejects(shield.set("k", 1, { tags: () => many }), /at most 1024 tags, not 1025/);
  assert.equal(await shield.get("k"), undefined);
});

test("what is stored during a tag's hold ends with it", async (t) => {
  const { shield } = fake(t, { tags: ["a"] });
  await shield.invalidateTags(["a"], { hold: "2s" });
  await shield.set("k", "lagging");
  assert.equal(await shield.get("k"), "lagging");
  shield.clock.advance("2s");
  assert.equal(await shield.get("k"), undefined);
});

test("a missed invalidation is retried, and nothing is read until it lands", async (t) => {
  const { shield, redis } = real(t);
  await shield.set("other", 1);
  await shield.set("k", "old", { tags: ["a"] });
  redis.disconnect();
  await eventually(() => redis.status === "end");
  await assert.rejects(shield.invalidateTags(["a"]), /will be retried/);
  await redis.connect();
  assert.equal(await shield.get("k"), undefined);
  await eventually(async () => (await shield.get("other")) === 1);
  assert.equal(await shield.get("k"), undefined);
});

test("a client's keyPrefix goes before tags, as before keys", async (t) => {
  const { shield, redis, prefix } = real(t);
  const client = redis.duplicate({ keyPrefix: prefix });
  const other = new Shield(client);
  t.after(() => other.close().finally(() => client.disconnect()));
  await shield.set("k", 1, { tags: ["a"] });
  assert.equal(await other.get("k"), 1);
  await other.invalidateTags(["a"]);
  assert.equal(await shield.get("k"), undefined);
});

test("a forbidden tag is named, and holds up no other retry", async (t) => {
  const { shield, redis, prefix, logged } = real(t);
  const admin = redis.duplicate();
  t.after(() => admin.disconnect());
  await admin.acl("SETUSER", prefix, "on", ">secret", "+@all", `~${prefix}ok*`);
  Object.assign(redis.options, { username: prefix, password: "secret" });
  await shield.set("ok:plain", 1);
  await shield.set("ok:k", "old", { tags: ["ok:a"] });
  redis.disconnect();
  await eventually(() => redis.status === "end");
  await assert.rejects(shield.invalidateTags(["no", "ok:a", "ok:b"]), /will be retried/);
  await redis.connect();
  await eventually(async () => (await shield.get("ok:plain")) === 1);
  assert.equal(await shield.get("ok:k"), undefined);
  assert.match(logged.join(), /retried invalidation of the tag "no" .*NOPERM/);

  await assert.rejects(shield.invalidateTags(["no"]), /NOPERM/);
  assert.equal(await shield.getOrLoad("ok:k", () => 2, { tags: ["no"] }), 2);
  assert.match(logged.at(-1), /refuses to store "ok:k" with its tags .*NOPERM/);
});
