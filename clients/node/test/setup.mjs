// Runs one program of ../../tests/test_node_setup.py, which must then exit by itself.
// The arguments are the kind of client, its options as JSON, and the program.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import * as cacheshield from "cacheshield";

const [driver, spec, program] = process.argv.slice(2);
const { kind, port, options, clientOptions } = JSON.parse(spec);
const { CACHESHIELD_IOREDIS = "ioredis", CACHESHIELD_NODE_REDIS = "redis" } = process.env;
const require = createRequire(import.meta.url);
const library = require(driver === "ioredis" ? CACHESHIELD_IOREDIS : CACHESHIELD_NODE_REDIS);
const node = { host: "127.0.0.1", port };

function ioredis() {
  if (kind === "cluster") {
    return new library.Cluster([node], { redisOptions: options, ...clientOptions });
  }
  const target = kind === "sentinel" ? { sentinels: [node], name: "cache" } : node;
  return new library.default({ ...target, ...options, ...clientOptions });
}

function nodeRedis() {
  if (kind === "cluster") {
    const rootNodes = [{ socket: node }];
    return library.createCluster({ rootNodes, defaults: options, ...clientOptions });
  }
  if (kind === "sentinel") {
    const roots = { sentinelRootNodes: [node], name: "cache" };
    return library.createSentinel({ ...roots, nodeClientOptions: options, ...clientOptions });
  }
  const single = library.createClient({ socket: node, ...options, ...clientOptions });
  // In node-redis 5.0, `destroy` throws on a pool whose members have come back out of order.
  const size = CACHESHIELD_NODE_REDIS === "redis-oldest" ? { maximum: 1 } : {};
  return driver === "node-redis-pool" ? single.createPool(size) : single;
}

const client = driver === "ioredis" ? ioredis() : nodeRedis();
client.on("error", () => {});
if (driver !== "ioredis") {
  // An application that starts without Redis: it stops waiting at the first error.
  await new Promise((resolve) => client.once("error", resolve).connect().then(resolve, resolve));
}

const close = () => (driver === "ioredis" ? client.disconnect() : client.destroy());
const scope = { ...cacheshield, assert, client, close, sleep };
const AsyncFunction = (async () => {}).constructor;
await new AsyncFunction(...Object.keys(scope), program)(...Object.values(scope));
