import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Shield } from "cacheshield";
import { Redis } from "ioredis";
import { eventually, never, real } from "./support.mjs";

for (const settings of [{}, { beta: 1 }, { waitConnections: 0 }]) {
  test(`a read that is replayed after an outage keeps no lease: ${JSON.stringify(settings)}`, async (t) => {
    const { redis, prefix } = real(t);
    const client = new Redis(process.env.CACHESHIELD_URL, { retryStrategy: () => 600_000 });
    const quick = { ttl: "1m", prefix, redisTimeout: "300ms", logger: { warn() {} } };
    const shield = new Shield(client, { ...quick, ...settings });
    t.after(() => shield.close().finally(() => client.disconnect()));
    await shield.getOrLoad("warm", () => 1);
    client.disconnect(true);
    await once(client, "reconnecting");
    assert.equal(await shield.getOrLoad("k", () => "direct", { lease: "10m" }), "direct");
    await client.connect();
    await client.ping();
    await eventually(async () => (await redis.call("CACHE.GETLOCK", `${prefix}k`))[0] === "miss");
  });
}

test("WRONGTYPE names the keys, and a guard's filter", async (t) => {
  const { shield, redis, prefix } = real(t);
  await redis.lpush(`${prefix}list`, "x");
  await assert.rejects(shield.getOrLoad("list", never), /WRONGTYPE.*\(for "list"\)$/);
  await assert.rejects(shield.get("list"), /WRONGTYPE.*"list"/);
  await assert.rejects(shield.getMany(["a", "list"], never), /WRONGTYPE.*"a" or "list"/);
  const guard = { filter: "list", item: 1 };
  await assert.rejects(shield.getOrLoad("k", never, { guard }), /WRONGTYPE.*"list"/);
});

test("a pass that is lost when the server hangs up on a fill is sent again", async (t) => {
  const { shield, redis, prefix } = real(t);
  const faults = new Map([
    ["cache.setj", "ERR Protocol error: invalid bulk length"],
    ["cache.release", "read ECONNRESET"],
  ]);
  const send = redis.sendCommand.bind(redis);
  t.mock.method(redis, "sendCommand", (command) => {
    const fault = faults.get(command.name);
    return faults.delete(command.name) ? Promise.reject(new Error(fault)) : send(command);
  });
  assert.equal(await shield.getOrLoad("k", () => 1), 1);
  await eventually(async () => {
    const info = (await redis.call("CACHE.INFO", `${prefix}k`)) ?? [];
    return info[info.indexOf("pass_ms") + 1] > 0;
  });
  assert.equal(faults.size, 0);
});
