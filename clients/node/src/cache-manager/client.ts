// What the cache does with the Redis client beyond the shield's calls.

import { UnavailableError } from "../errors.js";
import type { Wire } from "../link/driver.js";
import { driverOf, type RedisClient } from "../link.js";
import { get, parseReply, scan } from "../redis/commands.js";
import { LATE, within } from "../timing.js";
import { isKeyv } from "./keyv.js";

async function answered<T>(answer: Promise<T>, timeout: number): Promise<T> {
  const result = await within(answer, timeout);
  if (result !== LATE) return result;
  throw new UnavailableError(`Redis is unavailable: no reply in ${timeout} ms`);
}

/** Asks past the shield, whose `get` would take an outage for a key that is gone. */
async function holdingKeyv(send: Wire, keys: Buffer[]): Promise<Buffer[]> {
  const replies = await Promise.all(keys.map((key) => send(get(key, true))));
  return keys.filter((_, at) => isKeyv(parseReply(replies[at]).data));
}

/** The cached values' keys of a type under a prefix, without it, in batches from every primary. */
export async function* keysOf(
  client: RedisClient,
  prefix: string,
  type: "string" | "cshield-e",
  timeout: number,
): AsyncGenerator<string[]> {
  const driver = driverOf(client);
  const start = `${driver.prefix ?? ""}${prefix}`;
  const pattern = `${start.replace(/[\\*?[\]]/g, "\\$&")}*`;
  const ended = new AbortController();
  async function wires(): Promise<Wire[]> {
    const { nodes } = driver;
    if (!nodes) return [(command) => driver.send("", command)];
    return Promise.all((await nodes.owners()).map((node) => nodes.reach(node, ended.signal)));
  }
  try {
    for (const send of await answered(wires(), timeout)) {
      let cursor = "0";
      do {
        const reply = await answered(send(scan(cursor, pattern, type)), timeout);
        const [next, found] = reply as [Buffer, Buffer[]];
        const keys = type === "string" ? await answered(holdingKeyv(send, found), timeout) : found;
        cursor = next.toString();
        yield keys.map((key) => key.toString().slice(start.length));
      } while (cursor !== "0");
    }
  } finally {
    ended.abort();
  }
}

type Closable = { callBuffer: unknown; disconnect(): void } | { isOpen: boolean; close(): unknown };

export async function close(client: RedisClient): Promise<void> {
  const closable = client as unknown as Closable;
  if ("callBuffer" in closable) closable.disconnect();
  else if (closable.isOpen) await closable.close();
}
