// The Node contenders. Takes orders from run.py, one JSON line each.

import assert from "node:assert";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { BentoCache, bentostore } from "bentocache";
import { redisDriver } from "bentocache/drivers/redis";
import { Redis } from "ioredis";
import { createClient } from "redis";
import { Shield } from "../node/dist/index.js";

const address = { host: "127.0.0.1", port: Number(process.argv[2]) };
const value = JSON.parse(process.argv[3]);
// The same clock as Python's time.monotonic.
const now = () => Number(process.hrtime.bigint()) / 1e9;
let loadSeconds = 0;
let loadEnds = [];

async function load() {
  await sleep(loadSeconds * 1000);
  loadEnds.push(now());
  return value;
}

const io = new Redis(address);
const node = await createClient({ socket: address }).connect();
const [onIo, onNode] = [new Shield(io), new Shield(node)];
const store = bentostore().useL2Layer(redisDriver({ connection: address }));
const bento = new BentoCache({ default: "store", stores: { store } });

const contenders = {
  ioredis: async (key) => JSON.parse(await io.get(key)),
  "Cacheshield on ioredis": (key) => onIo.getOrLoad(key, load, { ttl: "1h" }),
  BentoCache: (key) => bento.getOrSet({ key, factory: load, ttl: "1h" }),
  "node-redis": async (key) => JSON.parse(await node.get(key)),
  "Cacheshield on node-redis": (key) => onNode.getOrLoad(key, load, { ttl: "1h" }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { name, key, callers, calls, load } = JSON.parse(line);
  [loadSeconds, loadEnds] = [load, []];
  const began = now();
  const caller = async () => {
    let answer;
    for (let call = 0; call < calls; call++) answer = await contenders[name](key);
    return { answer, at: now() };
  };
  const results = await Promise.all(Array.from({ length: callers }, caller));
  for (const { answer } of results) assert.deepStrictEqual(answer, value);
  const ended = Math.max(...results.map(({ at }) => at));
  console.log(JSON.stringify({ began, ended, loads: loadEnds }));
}
process.exit();
