// The store for a rollout beside instances that use GET, which fails on anything but a plain string.
//
// The server grants nothing, so leases exist only in this process: its callers of a key wait for one
// load, and its own writes void that load's fill.

import { settled } from "../batches.js";
import type { Call, Grant, Keys, Reply, ReplySink } from "../call.js";
import { quoted, UnavailableError } from "../errors.js";
import type { Invalidation, Policy } from "../policy.js";
import type { Ending, Entry } from "../store.js";
import { LONGEST_TIMER, within } from "../timing.js";
import * as commands from "./commands.js";
import { RedisStore } from "./store.js";

/** A stale window or a hold would leave an entry in the key. */
const DROP: Invalidation = { stale: 0, hold: 0 };

class Lease {
  readonly token = Buffer.alloc(0);
  end: () => void = () => {};
  readonly ended = new Promise<void>((resolve) => {
    this.end = resolve;
  });

  constructor(readonly deadline: number) {}
}

export class BridgeStore extends RedisStore {
  /** The leases that can still fill each key, by token, oldest first. */
  readonly #leases = new Map<string, Map<Buffer, Lease>>();
  readonly #holds = new Set<NodeJS.Timeout>();

  override read(call: Call, keys: Keys, replies: ReplySink): Promise<unknown> {
    return settled(keys.map(async (key) => replies.set(key, await this.#read(call, key))));
  }

  async #read(call: Call, key: string): Promise<Reply> {
    let reply = await this.get(call, key);
    if (call.kind === "refresh") {
      if (reply.state === "down") throw new UnavailableError("Redis is unavailable");
      return this.#leases.has(key) ? reply : this.#grant(call, key, reply);
    }
    const [lease] = this.#leases.get(key)?.values() ?? [];
    // Only a call that holds no lease waits, and only once, since the load may store nothing.
    if (reply.state === "miss" && lease && call.kind === "single" && !call.outer) {
      const left = Math.min(call.deadline, lease.deadline) - performance.now();
      await within(lease.ended, Math.max(0, left), call.signal);
      if (!call.remaining()) throw call.expired(key);
      reply = await this.get(call, key);
    }
    return reply.state === "miss" ? this.#grant(call, key, reply) : reply;
  }

  #grant(call: Call, key: string, reply: Reply): Reply {
    const lease = new Lease(call.deadline);
    this.#leases.set(key, (this.#leases.get(key) ?? new Map()).set(lease.token, lease));
    return call.accept(key, { ...reply, token: lease.token });
  }

  override get(call: Call, key: string): Promise<Reply> {
    return super.get(call, key, true);
  }

  override extend(): void {}

  override async fill(call: Call, key: string, entry: Entry): Promise<void> {
    if (!isPlain(entry)) return this.release(call, [key], "pass");
    const { token } = call.grants.get(key) as Grant;
    if (this.#leases.get(key)?.has(token)) {
      await this.#store(key, entry, call.policy, call.kind !== "refresh").catch((error) => {
        this.server.config.report("fill_refused", key, error);
      });
    } else {
      this.server.config.report("fill_refused", key);
    }
    await this.release(call, [key]);
  }

  override async release(call: Call, keys = [...call.grants.keys()], ending?: Ending) {
    for (const key of keys) {
      const { token } = call.grants.get(key) as Grant;
      call.grants.delete(key);
      const leases = this.#leases.get(key);
      leases?.get(token)?.end();
      leases?.delete(token);
      if (leases?.size === 0) this.#leases.delete(key);
      // The value that the refresh was to replace is known to be old.
      if (ending === "pass" && call.kind === "refresh") await this.#dropOrLog(key);
    }
  }

  override async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    this.#void(key);
    await (isPlain(entry) ? this.#store(key, entry, policy) : super.invalidate(key, DROP));
  }

  /** A hold becomes a second invalidation, when it ends. */
  override invalidate(key: string, { hold, ifHolds }: Invalidation): Promise<boolean> {
    if (!ifHolds) this.#void(key);
    if (hold) {
      const again = () => {
        this.#holds.delete(timer);
        void this.#dropOrLog(key);
      };
      const timer = setTimeout(again, Math.min(hold, LONGEST_TIMER)).unref();
      this.#holds.add(timer);
    }
    return super.invalidate(key, { ...DROP, ifHolds });
  }

  protected override readAsksFilter(): boolean {
    return false;
  }

  override close(): void {
    for (const timer of this.#holds) clearTimeout(timer);
    super.close();
  }

  #store(key: string, { data, ttl }: Plain, policy: Policy, yields = false): Promise<unknown> {
    return this.server.run(commands.plainFill, key, data, ttl, policy, yields);
  }

  async #dropOrLog(key: string): Promise<void> {
    await this.invalidate(key, DROP).catch((error) => {
      this.server.config.log(`the old value of ${quoted(key)} could not be dropped`, error);
    });
  }

  #void(key: string): void {
    for (const lease of this.#leases.get(key)?.values() ?? []) lease.end();
    this.#leases.delete(key);
  }
}

type Plain = Entry & { ttl: number; data: Buffer | string };

/** A string can't say "absent", and without its tags it would outlive their invalidation. */
const isPlain = (entry: Entry): entry is Plain => entry.data !== null && entry.tags.length === 0;
