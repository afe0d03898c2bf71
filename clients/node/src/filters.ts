// Keeping a guard's Bloom filter complete.
//
// A rebuild is a load like any other, of a companion key: that key's lease elects the builder, and
// its remaining life gives the age of the last build. Unlike `BEGIN NX`, a lease passes on as soon
// as a builder dies, and no caller can start a build between another's commit and its record of it.

import { BATCH } from "./batches.js";
import { Call, type Reply } from "./call.js";
import { type Duration, type Forever, lifetime } from "./durations.js";
import { quoted, ShieldError } from "./errors.js";
import { holding } from "./loading.js";
import type { Item } from "./options.js";
import { count, itemArg, mustBe, policyOf, refuseUnknown } from "./policy.js";
import type { Store } from "./store.js";
import { LATE } from "./timing.js";

const RECORD_LIFE = 3650 * 86_400_000;

export type Items = Iterable<Item> | AsyncIterable<Item>;

export interface RebuildOptions {
  /** How many ids the filter is sized for. */
  capacity: number;
  errorRate?: number;
  /** How long a build lasts before the next is due. */
  every?: Duration | Forever;
  /** How long a build may take. */
  timeout?: Duration;
}

export async function add(store: Store, name: string, items: Items, call?: Call): Promise<void> {
  if (typeof items === "string" || Buffer.isBuffer(items)) {
    throw new TypeError("items must be a collection of items, not one string");
  }
  const batch: (string | Buffer)[] = [];
  const flush = async () => {
    if (call && !call.remaining()) throw call.expired(name);
    await store.addToFilter(name, batch.splice(0));
  };
  for await (const item of items) if (batch.push(itemArg(item)) === BATCH) await flush();
  if (batch.length > 0) await flush();
}

export async function rebuild(
  store: Store,
  name: string,
  scan: () => Items | Promise<Items>,
  { capacity, errorRate = 0.01, every = "forever", timeout = "1h", ...rest }: RebuildOptions,
): Promise<boolean> {
  refuseUnknown(rest);
  if (!(errorRate > 0 && errorRate < 1)) {
    throw new RangeError(`errorRate must be between 0 and 1, not ${errorRate}`);
  }
  if (typeof scan !== "function") throw mustBe("scan", "a function", scan);
  const oldest = lifetime("every", every, 1);
  const call = new Call(policyOf({}, { jitter: 0, timeout }));
  const shape = { errorRate, capacity: count("capacity", capacity, 1) };
  const record = `${name}:built`;

  const build = async () => {
    const token = await store.beginFilter(name, shape, call.policy.timeout);
    await add(store, name, await scan(), call);
    if (!(await store.commitFilter(name, token))) {
      throw new ShieldError(`the build of ${quoted(name)} timed out or was voided before it ended`);
    }
  };

  const needed = async ({ state, ms }: Reply) =>
    state !== "hit" || RECORD_LIFE - ms >= oldest || !(await store.isTrusted(name));

  if (!(await needed(await store.get(call, record, false)))) return false;
  try {
    const reply = await store.seize(call, record);
    // Another builder may have finished between the first look and the grant.
    if (!reply.token || !(await needed(reply))) return false;
    if ((await holding(store, call, [record], build())) === LATE) throw call.expired(name);
    await store.fill(call, record, { data: Buffer.from("true"), ttl: RECORD_LIFE }, call.began);
    return true;
  } finally {
    await store.release(call);
  }
}
