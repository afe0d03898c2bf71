// The shield's way to Redis, the same for every kind of ioredis and node-redis client.
//
// Neither library is imported: the user has only one, and its version is theirs.

import type { EventEmitter } from "node:events";
import { Dedicated } from "./link/dedicated.js";
import type { Arg, Command, Driver } from "./link/driver.js";
import { Diagnosis, type Fault } from "./link/faults.js";
import { type IoClient, ioredis } from "./link/ioredis.js";
import { type NodeRedisClient, nodeRedis } from "./link/node-redis.js";

export type { Arg, Command, Fault };

/** An ioredis `Redis` or `Cluster`, or a node-redis client, pool, cluster or sentinel. */
export type RedisClient =
  { callBuffer(...args: never[]): unknown } | { sendCommand(...args: never[]): unknown };

export interface Connection {
  /** `key` has its prefix. Bulk strings come back as Buffers. */
  send(key: Arg, command: Command): Promise<unknown>;
  close(): void;
}

/** `send` goes through the user's client, which `close` leaves open. */
export interface Link
  extends Connection,
    Pick<Driver, "endEvent" | "isReady" | "prefix" | "primary"> {
  readonly client: Pick<EventEmitter, "on" | "off">;
  /** Connections of our own, for commands that block, unless this kind of client can't make any. */
  readonly duplicate: (() => Connection) | undefined;
  /** Why a command failed or got no reply. Takes at most `patience` ms, and never rejects. */
  diagnose(error: unknown, key: Arg, patience: number): Promise<Fault>;
}

function driverOf(client: RedisClient): Driver {
  if (typeof client === "object" && client !== null) {
    if ("callBuffer" in client) return ioredis(client as IoClient);
    if ("sendCommand" in client && "multi" in client) return nodeRedis(client as NodeRedisClient);
  }
  throw new TypeError("Shield takes an ioredis or node-redis client");
}

export function linkTo(client: RedisClient): Link {
  const driver = driverOf(client);
  const diagnosis = new Diagnosis(driver);
  const { endEvent, isReady, prefix, primary, open } = driver;
  return {
    client: client as RedisClient & EventEmitter,
    endEvent,
    isReady,
    prefix,
    primary,
    send: (key, command) => diagnosis.observe(driver.send(key, command)),
    duplicate: open && (() => new Dedicated(driver, open)),
    diagnose: (error, key, patience) => diagnosis.of(error, key, patience),
    close: () => diagnosis.close(),
  };
}
