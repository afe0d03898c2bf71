// Times a hit beside cache-manager and Nest's CacheInterceptor: node nest.mjs <standalone port>
//
// The contenders take turns in short rounds, and each figure is its median round.

import assert from "node:assert";
import { Agent, get } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { serve } from "../node/test/nest-app.mjs";
import { round, row } from "./rounds.mjs";

// The peers must be the copies that the package itself loads.
const require = createRequire(new URL("../node/package.json", import.meta.url));
const { createKeyv } = require("@keyv/redis");
const { CacheInterceptor, CacheModule } = require("@nestjs/cache-manager");
const { createCache: createTheirs } = require("cache-manager");
const { createCache } = require("cacheshield/cache-manager");
const { ShieldCacheModule, ShieldInterceptor } = require("cacheshield/nest");
const { Redis } = require("ioredis");
const { createClient } = require("redis");

const ROUNDS = 21;
const url = `redis://127.0.0.1:${process.argv[2]}`;
const [value, ttl] = [row(1), 3_600_000];
const agent = new Agent({ keepAlive: true });
const theirs = () => ({ stores: [createKeyv(url, { namespace: "keyv" })], ttl });
const ours = [
  async () => ({ client: new Redis(url), prefix: "shield:", ttl }),
  async () => ({ client: await createClient({ url }).connect(), prefix: "shield:", ttl }),
];

async function route(module, interceptor) {
  const app = await serve({ imports: [module], interceptor, routes: { row: [() => value] } });
  const address = `${await app.getUrl()}/row`;
  return async () => JSON.parse(await text(await new Promise((ok) => get(address, { agent }, ok))));
}

/** The first call is the peer's. */
async function compare(name, callers, calls) {
  const times = calls.map(() => []);
  for (const call of calls) assert.deepStrictEqual(await call("row"), value);
  for (const call of calls) await round(call, ["row"], callers, 1, 700);
  for (let turn = 0; turn < ROUNDS; turn++) {
    for (const [at, call] of calls.entries())
      times[at].push(await round(call, ["row"], callers, 1, 30));
  }
  const [peer, ...own] = times.map((each) => each.sort((a, b) => a - b)[ROUNDS >> 1]);
  const cells = own.map((time) => `${time.toFixed(1)} (${(time / peer).toFixed(2)}×)`);
  console.log(`| ${[name, callers, peer.toFixed(1), ...cells].join(" | ")} |`);
}

const caches = [createTheirs(theirs())];
const routes = [await route(CacheModule.register(theirs()), CacheInterceptor)];
for (const settings of ours) {
  caches.push(createCache(await settings()));
  routes.push(await route(ShieldCacheModule.register(await settings()), ShieldInterceptor));
}
console.log("| a hit | callers | with Keyv, µs | ours on ioredis, µs | ours on node-redis, µs |");
console.log("| --- | ---: | ---: | ---: | ---: |");
const wraps = caches.map((cache) => (key) => cache.wrap(key, () => value));
await compare("`wrap`", 1, wraps);
await compare(
  "`get`",
  1,
  caches.map((cache) => cache.get),
);
await compare(
  "`get`",
  64,
  caches.map((cache) => cache.get),
);
await compare("a route, over HTTP", 1, routes);
await compare("a route, over HTTP", 16, routes);
process.exit();
