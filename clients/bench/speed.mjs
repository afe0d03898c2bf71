// Times the Node package beside its peers: node speed.mjs <standalone port> <a cluster port>
//
// The contenders of a table take turns in short rounds, and each figure is its median round.

import assert from "node:assert";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { BentoCache, bentostore } from "bentocache";
import { memoryDriver } from "bentocache/drivers/memory";
import { Cluster, Redis } from "ioredis";
import { createClient, createCluster } from "redis";
import { Shield } from "../node/dist/index.js";
import { invalidationDelays } from "./invalidator.mjs";
import { round, row } from "./rounds.mjs";

const ROUNDS = 7;
const ROUND_MS = 50;
/** V8 optimizes a function after some thousands of calls. */
const WARM_UP_MS = 300;
const BATCH = 100;
const [alone, seed] = process.argv.slice(2, 4).map((port) => ({ host: "127.0.0.1", port: +port }));
/** A third argument picks the tables whose titles match it. */
const wanted = new RegExp(process.argv[4] ?? "");

const SIZES = {
  "16 B": { value: { id: 123456789 }, count: 1000 },
  "300 B": { value: row(1), count: 1000 },
  "1 MB": { value: Array.from({ length: 3400 }, (_, id) => row(id)), count: 4 },
};

const clients = {
  standalone: {
    ioredis: new Redis(alone),
    "auto-pipelined ioredis": new Redis({ ...alone, enableAutoPipelining: true }),
    "node-redis": await createClient({ socket: alone }).connect(),
  },
  cluster: {
    ioredis: new Cluster([seed]),
    "auto-pipelined ioredis": new Cluster([seed], { enableAutoPipelining: true }),
    "node-redis": await createCluster({ rootNodes: [{ socket: seed }] }).connect(),
  },
};
const LIBRARIES = ["ioredis", "node-redis"];
const TTL = { ttl: "1h" };
const never = () => assert.fail("a hit ran its loader");
const shieldOn = (client, settings) => new Shield(client, { prefix: "node:entry:", ...settings });
const bare = (client) => async (key) => JSON.parse(await client.get(`node:plain:${key}`));

/** Stores the size's value under its keys, as plain strings and as entries. */
async function fill(kind, size) {
  const { value, count } = SIZES[size];
  const client = clients[kind].ioredis;
  const [shield, text] = [shieldOn(client, TTL), JSON.stringify(value)];
  const keys = Array.from({ length: count }, (_, at) => `${size}:${at}`);
  await Promise.all(
    keys.flatMap((k) => [client.set(`node:plain:${k}`, text), shield.set(k, value)]),
  );
  return keys;
}

/** Prints each of `ours` against each of `peers`. Every call must give `expected`. */
async function table(title, { keys, expected, callers = 1, per = 1, stride = 1 }, peers, ours) {
  if (!wanted.test(title)) return;
  const all = Object.entries({ ...peers, ...ours });
  const times = new Map(all.map(([name]) => [name, []]));
  const rounds = title.includes("1 MB") ? (callers > 1 ? 1 : 3) : ROUNDS;
  for (const [, call] of all) assert.deepStrictEqual(await call(keys[0]), expected);
  for (let turn = rounds === ROUNDS ? -1 : 0; turn < rounds; turn++) {
    for (const [name, call] of all) {
      const time = await round(call, keys, callers, stride, turn < 0 ? WARM_UP_MS : ROUND_MS);
      if (turn >= 0) times.get(name).push(time / per);
      await setImmediate();
    }
  }
  const median = (name) => times.get(name).sort((a, b) => a - b)[rounds >> 1];
  const names = Object.keys(peers);
  const [heading, ratio] =
    callers === 1 && stride === 1 && per === 1
      ? ["time against", (own, peer) => own / peer]
      : ["speed against", (own, peer) => peer / own];
  const line = (cells) => console.log(`| ${cells.join(" | ")} |`);
  console.log();
  line([`Node: ${title}`, "µs", ...names.map((name) => `${heading} ${name}`)]);
  line(Array(names.length + 2).fill("---"));
  for (const [name] of all) {
    const cell = (peer) => (name in ours ? `${ratio(median(name), median(peer)).toFixed(2)}×` : "");
    line([name, median(name).toFixed(2), ...names.map(cell)]);
  }
}

const eachLibrary = (kind, make) =>
  Object.assign({}, ...LIBRARIES.map((name) => make(clients[kind][name], name)));

async function hits(kind, size, keys) {
  const expected = SIZES[size].value;
  const peers = Object.entries(clients[kind]).map(([name, client]) => [name, bare(client)]);
  const ours = eachLibrary(kind, (client, name) => {
    const shield = shieldOn(client);
    return {
      [`getOrLoad on ${name}`]: (key) => shield.getOrLoad(key, never, TTL),
      ...(size === "300 B" && {
        [`cached on ${name}`]: shield.cached("{0}", never, TTL),
        [`get on ${name}`]: (key) => shield.get(key),
      }),
    };
  });
  for (const callers of [1, 64]) {
    const some = peers.filter(([name]) => callers > 1 || LIBRARIES.includes(name));
    const title = `a hit, ${size}, ${kind}, ${callers === 1 ? "1 caller" : "64 callers"}`;
    await table(title, { keys, expected, callers }, Object.fromEntries(some), ours);
  }
}

let serial = 0;

async function misses(kind, size, callers) {
  const { value } = SIZES[size];
  const peers = eachLibrary(kind, (client, name) => ({
    async [`${name} GET and SET`]() {
      const key = `node:miss:${serial++}`;
      assert.equal(await client.get(key), null);
      await (client.setex ?? client.setEx).call(client, key, 1, JSON.stringify(value));
      return value;
    },
  }));
  const ours = eachLibrary(kind, (client, name) => {
    const shield = shieldOn(client, { ttl: "1s" });
    return { [`getOrLoad on ${name}`]: () => shield.getOrLoad(`miss:${serial++}`, () => value) };
  });
  const title = `a miss, ${size}, ${kind}, ${callers === 1 ? "1 caller" : "64 callers"}`;
  await table(title, { keys: [""], expected: value, callers }, peers, ours);
}

async function batches(kind, keys) {
  const lists = Array.from({ length: 10 }, (_, at) => keys.slice(at * BATCH, (at + 1) * BATCH));
  const peers = eachLibrary(kind, (client, name) => {
    if (kind === "cluster")
      return { [`${name} GETs`]: (list) => Promise.all(list.map(bare(client))) };
    const mget = (list) =>
      (client.mget ?? client.mGet).call(
        client,
        list.map((key) => `node:plain:${key}`),
      );
    return { [`${name} MGET`]: async (list) => (await mget(list)).map((text) => JSON.parse(text)) };
  });
  const ours = eachLibrary(kind, (client, name) => {
    const shield = shieldOn(client, TTL);
    return {
      [`getMany on ${name}`]: async (list) => [...(await shield.getMany(list, never)).values()],
    };
  });
  const expected = Array(BATCH).fill(SIZES["300 B"].value);
  await table(
    `a key in a batch of ${BATCH}, 300 B, ${kind}`,
    { keys: lists, expected, per: BATCH },
    peers,
    ours,
  );
}

async function localHits(size, keys) {
  const { value } = SIZES[size];
  const tracking = createClient({ socket: alone, RESP: 3, clientSideCache: { maxEntries: 2000 } });
  const store = bentostore().useL1Layer(memoryDriver({ maxItems: 2000 }));
  const bento = new BentoCache({ default: "store", stores: { store } });
  const tier = { localSize: 2000, localTtl: "10s" };
  const plain = shieldOn(clients.standalone.ioredis, tier);
  const decoded = shieldOn(clients.standalone.ioredis, { ...tier, localDecoded: true });
  const peers = {
    "node-redis's client-side cache": bare(await tracking.connect()),
    "BentoCache's memory tier": (key) => bento.getOrSet({ key, factory: () => value, ttl: "1h" }),
  };
  const ours = {
    getOrLoad: (key) => plain.getOrLoad(key, never, TTL),
    cached: plain.cached("{0}", never, TTL),
    "getOrLoad, decoded": (key) => decoded.getOrLoad(key, never, TTL),
    "cached, decoded": decoded.cached("{0}", never, TTL),
  };
  for (let pass = 0; pass < 2; pass++) {
    for (const call of Object.values({ ...peers, ...ours }))
      await Promise.all(keys.map((key) => call(key)));
    await sleep(20);
  }
  await table(
    `a local hit, ${size}`,
    { keys, expected: value, stride: keys.length / 2 },
    peers,
    ours,
  );
  await Promise.all([plain.close(), decoded.close(), tracking.close()]);
}

async function invalidations() {
  const title = "from another process's invalidation to the end of a local copy";
  if (!wanted.test(title)) return;
  console.log(`\n| Node: ${title} | median, ms | 99th percentile, ms |\n| --- | --- | --- |`);
  for (const name of LIBRARIES) {
    const delays = await invalidationDelays(clients.standalone[name], alone.port, 1000);
    const at = (share) => delays[Math.ceil(delays.length * share) - 1].toFixed(2);
    console.log(`| ${name} | ${at(0.5)} | ${at(0.99)} |`);
  }
}

for (const kind of Object.keys(clients)) {
  for (const size of Object.keys(SIZES)) {
    const keys = await fill(kind, size);
    await hits(kind, size, keys);
    if (kind === "standalone") await localHits(size, keys);
    if (size === "300 B") await batches(kind, keys);
  }
}
await invalidations();
for (const kind of Object.keys(clients)) {
  for (const size of Object.keys(SIZES)) await misses(kind, size, 1);
  await misses(kind, "300 B", 64);
}
process.exit();
