// Keeping a guard's Bloom filter complete.
//
// A rebuild is a load like any other, of a companion key: that key's lease elects the builder, and
// its remaining life gives the age of the last build. Unlike `BEGIN NX`, a lease passes on as soon
// as a builder dies, and no caller can start a build between another's commit and its record of it.

import { Call, parseReply, type Reply } from "./call.js";
import { quoted, ShieldError } from "./errors.js";
import type { Leases } from "./leases.js";
import type { Arg } from "./link.js";
import {
  count,
  type Duration,
  type Item,
  itemArg,
  milliseconds,
  policyOf,
  refuseUnknown,
} from "./options.js";
import { BATCH, type Server } from "./server.js";
import { LATE } from "./timing.js";

const RECORD_LIFE = 3650 * 86_400_000;

export type Items = Iterable<Item> | AsyncIterable<Item>;

export interface RebuildOptions {
  /** How many ids the filter is sized for. */
  capacity: number;
  errorRate?: number;
  /** How long a build lasts before the next is due. */
  every?: Duration | "forever";
  /** How long a build may take. */
  timeout?: Duration;
}

export async function add(server: Server, name: string, items: Items, call?: Call): Promise<void> {
  if (typeof items === "string" || Buffer.isBuffer(items)) {
    throw new TypeError("items must be a collection of items, not one string");
  }
  const batch: Arg[] = [];
  const flush = async () => {
    if (call && !call.remaining()) throw call.expired(name);
    const answers = await server.command("CACHE.BF.MADD", name, ...batch.splice(0));
    for (const answer of answers as unknown[]) if (answer instanceof Error) throw answer;
  };
  for await (const item of items) if (batch.push(itemArg(item)) === BATCH) await flush();
  if (batch.length > 0) await flush();
}

export async function rebuild(
  server: Server,
  leases: Leases,
  name: string,
  scan: () => Items | Promise<Items>,
  { capacity, errorRate = 0.01, every = "forever", timeout = "1h", ...rest }: RebuildOptions,
): Promise<boolean> {
  refuseUnknown(rest);
  if (!(errorRate > 0 && errorRate < 1)) {
    throw new RangeError(`errorRate must be between 0 and 1, not ${errorRate}`);
  }
  const oldest = every === "forever" ? Infinity : milliseconds("every", every, 1);
  const call = new Call(policyOf({}, { ttl: `${RECORD_LIFE}ms`, jitter: 0, timeout }), scan, false);
  const shape = [`${errorRate}`, `${count("capacity", capacity, 1)}`];
  const record = `${name}:built`;

  const build = async () => {
    const limit = ["TIMEOUT", `${call.policy.timeout}ms`];
    const token = (await server.command("CACHE.BF.BEGIN", name, ...shape, ...limit)) as Arg;
    await add(server, name, await scan(), call);
    if (!Number(await server.command("CACHE.BF.COMMIT", name, token))) {
      throw new ShieldError(`the build of ${quoted(name)} timed out or was voided before it ended`);
    }
  };

  const needed = async ({ state, ms }: Reply) =>
    state !== "hit" || RECORD_LIFE - ms >= oldest || !(await trusted(server, name));

  if (!(await needed(parseReply(await server.command("CACHE.GET", record))))) return false;
  try {
    const reply = await server.ask(call, record, "REFRESH");
    // Another builder may have finished between the first look and the grant.
    if (!reply.token || !(await needed(reply))) return false;
    if ((await leases.holding(call, [record], build())) === LATE) throw call.expired(name);
    await leases.fill(call, record, Buffer.from("true"), call.began);
    return true;
  } finally {
    await leases.release(call);
  }
}

async function trusted(server: Server, name: string): Promise<boolean> {
  const info = (await server.command("CACHE.INFO", name)) ?? [];
  // A map comes as a flat array or as an object, by protocol and client.
  const fields: unknown[] = Array.isArray(info) ? info : Object.entries(info).flat();
  const state = fields.findIndex((field, at) => at % 2 === 0 && `${field}` === "state") + 1;
  return `${fields[state]}` === "trusted";
}
