// The shield's way to Redis, the same for every kind of ioredis and node-redis client.
//
// Neither library is imported: the user has only one, and its version is theirs.

import type { Driver } from "./link/driver.js";
import { type IoClient, ioredis } from "./link/ioredis.js";
import { type NodeRedisClient, nodeRedis } from "./link/node-redis.js";

/** An ioredis `Redis` or `Cluster`, or a node-redis client, pool, cluster or sentinel. */
export type RedisClient =
  { callBuffer(...args: never[]): unknown } | { sendCommand(...args: never[]): unknown };

export function driverOf(client: RedisClient): Driver {
  if (typeof client === "object" && client !== null) {
    if ("callBuffer" in client) return ioredis(client as IoClient);
    if ("sendCommand" in client && "multi" in client) return nodeRedis(client as NodeRedisClient);
  }
  throw new TypeError("Shield takes an ioredis or node-redis client");
}
