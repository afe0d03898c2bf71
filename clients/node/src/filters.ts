// Keeping a guard's Bloom filter complete. The server elects the builder, and knows the filter's age.

import { setTimeout as sleep } from "node:timers/promises";
import { BATCH } from "./batches.js";
import { type Duration, type Forever, lifetime, milliseconds } from "./durations.js";
import { quoted, ShieldError, ShieldTimeoutError } from "./errors.js";
import { backgroundWrapper } from "./loading.js";
import type { Item } from "./options.js";
import { type Config, count, itemArg, mustBe, refuseUnknown } from "./policy.js";
import type { Build, Store } from "./store.js";
import { LATE, LONGEST_TIMER, within } from "./timing.js";

export type Items = Iterable<Item> | AsyncIterable<Item>;
export type Scan = () => Items | Promise<Items>;

export interface RebuildOptions {
  /** How many ids the filter is sized for. */
  capacity: number;
  errorRate?: number;
  /** How long a build lasts before the next is due. */
  every?: Duration | Forever;
  /** How long a build may take. */
  timeout?: Duration;
}

export interface KeepOptions extends RebuildOptions {
  /** The pause between two looks at the filter. */
  check?: Duration;
}

function buildOf(scan: Scan, options: RebuildOptions): Build {
  const { capacity, errorRate = 0.01, every = "forever", timeout = "1h", ...rest } = options;
  refuseUnknown(rest);
  if (!(errorRate > 0 && errorRate < 1)) {
    throw new RangeError(`errorRate must be between 0 and 1, not ${errorRate}`);
  }
  if (typeof scan !== "function") throw mustBe("scan", "a function", scan);
  return {
    capacity: count("capacity", capacity, 1),
    errorRate,
    every: lifetime("every", every, 1),
    timeout: milliseconds("timeout", timeout, 1),
  };
}

export class Filters {
  readonly #jobs = new Map<string, { job: AbortController; ended: Promise<void> }>();

  constructor(
    private readonly store: Store,
    private readonly config: Config,
  ) {}

  async add(name: string, items: Items, signal?: AbortSignal): Promise<void> {
    if (typeof items === "string" || Buffer.isBuffer(items)) {
      throw new TypeError("items must be a collection of items, not one string");
    }
    const batch: (string | Buffer)[] = [];
    for await (const item of items) {
      signal?.throwIfAborted();
      if (batch.push(itemArg(item)) === BATCH) await this.store.addToFilter(name, batch.splice(0));
    }
    if (batch.length > 0) await this.store.addToFilter(name, batch);
  }

  rebuild(name: string, scan: Scan, options: RebuildOptions): Promise<boolean> {
    return this.#build(name, scan, buildOf(scan, options));
  }

  /** Replaces any earlier job for the filter. */
  keep(name: string, scan: Scan, { check = "10s", ...options }: KeepOptions): void {
    const build = buildOf(scan, options);
    const pause = Math.min(milliseconds("check", check, 1), LONGEST_TIMER);
    const job = new AbortController();
    const { signal } = job;
    const earlier = this.#jobs.get(name);
    earlier?.job.abort();
    const repeat = async () => {
      // Until its build is void, the server would refuse ours.
      if (earlier) await earlier.ended;
      while (!signal.aborted) {
        await this.#build(name, scan, build, signal).catch((error) => {
          if (!signal.aborted)
            this.config.log(`the build of the filter ${quoted(name)} failed`, error);
        });
        await sleep(pause, undefined, { signal, ref: false }).catch(() => {});
      }
    };
    this.#jobs.set(name, { job, ended: repeat() });
  }

  /** Ends the jobs, and voids their builds. */
  async close(): Promise<void> {
    const jobs = [...this.#jobs.values()];
    for (const { job } of jobs) job.abort();
    await Promise.all(jobs.map(({ ended }) => ended));
    this.#jobs.clear();
  }

  /** A build that has a `job` is in the background, and doesn't keep the process alive. */
  async #build(name: string, scan: Scan, build: Build, job?: AbortSignal): Promise<boolean> {
    const token = await this.store.beginFilter(name, build);
    if (!token) return false;
    const scanning = new AbortController();
    try {
      job?.throwIfAborted();
      const addAll = async () => this.add(name, await scan(), scanning.signal);
      const added = job ? backgroundWrapper(this.config)(addAll) : addAll();
      if ((await within(added, build.timeout, job, !job)) === LATE) {
        throw new ShieldTimeoutError(`the scan for ${quoted(name)} did not end before the timeout`);
      }
      if (await this.store.commitFilter(name, token)) return true;
      throw new ShieldError(`the build of ${quoted(name)} timed out or was voided before it ended`);
    } catch (error) {
      scanning.abort();
      await this.store.abortFilter(name, token);
      throw error;
    }
  }
}
