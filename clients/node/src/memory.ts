// A store in the process, for tests. Callers never wait: each one that misses gets a lease.

import { type Call, type Reply, replyOf } from "./call.js";
import { guardedItem, type Invalidation, type Policy } from "./policy.js";
import { type Clock, type Entry, Store } from "./store.js";

/** The server's default. */
const NULL_TTL = 30_000;

interface Stored {
  data: Buffer | null;
  staleAt: number;
  goneAt: number;
}

/** A filter that is never wrong. */
interface Filter {
  trusted?: Set<string>;
  build?: { token: Buffer; items: Set<string> };
}

const nameOf = (item: string | Buffer) => Buffer.from(item).toString("hex");

export class MemoryStore extends Store {
  readonly client = this;
  readonly prefix = "";
  readonly #stored = new Map<string, Stored>();
  /** The tokens that can still fill each key. */
  readonly #tokens = new Map<string, Set<Buffer>>();
  readonly #holds = new Map<string, number>();
  readonly #filters = new Map<string, Filter>();

  constructor(readonly clock: Clock) {
    super();
  }

  async read(call: Call, key: string): Promise<Reply> {
    const reply = this.#look(key, call.fresh);
    const due = reply.state === "miss" || (reply.state === "stale" && !this.#isLoading(key));
    return due ? this.#grant(call, key, reply) : reply;
  }

  async readMany(call: Call, keys: string[]): Promise<Map<string, Reply>> {
    const reads = keys.map(async (key) => [key, await this.read(call, key)] as const);
    return new Map(await Promise.all(reads));
  }

  wait(call: Call, key: string): Promise<Reply> {
    return this.read(call, key);
  }

  async get(_call: Call, key: string, fresh: boolean): Promise<Reply> {
    return this.#look(key, fresh);
  }

  async seize(call: Call, key: string): Promise<Reply> {
    const reply = this.#look(key, call.fresh);
    return this.#isLoading(key) ? reply : this.#grant(call, key, reply);
  }

  keep(): () => void {
    return () => {};
  }

  detach(): void {}

  async fill(call: Call, key: string, entry: Entry): Promise<void> {
    if (this.#surrender(call, key)) await this.set(key, entry, call.policy);
  }

  async release(call: Call, keys = [...call.grants.keys()]): Promise<void> {
    for (const key of keys) this.#surrender(call, key);
  }

  async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    const now = this.clock.now();
    const staleAt = now + (entry.data ? entry.ttl : (policy.nullTtl ?? NULL_TTL));
    const hold = this.#holds.get(key) ?? now;
    const goneAt = Math.min(
      staleAt + (entry.data ? policy.stale : 0),
      hold > now ? hold : Infinity,
    );
    this.#stored.set(key, { data: entry.data, staleAt: Math.min(staleAt, goneAt), goneAt });
    this.#tokens.delete(key);
  }

  async invalidate(key: string, { stale, hold }: Invalidation): Promise<boolean> {
    const now = this.clock.now();
    const stored = this.#find(key);
    const existed = stored !== undefined || this.#isLoading(key);
    const goneAt = Math.min(stored?.goneAt ?? now, now + stale);
    if (stored?.data) this.#stored.set(key, { data: stored.data, staleAt: now, goneAt });
    else this.#stored.delete(key);
    if (hold) this.#holds.set(key, Math.max(now + hold, this.#holds.get(key) ?? now));
    this.#tokens.delete(key);
    return existed;
  }

  async discard(key: string, data: Buffer): Promise<void> {
    if (this.#find(key)?.data?.equals(data)) await this.invalidate(key, { stale: 0, hold: 0 });
  }

  primaryOf(): string {
    return "";
  }

  async rejected({ policy: { guard } }: Call, keys: string[]): Promise<string[]> {
    const items = guard && this.#filters.get(guard.filter)?.trusted;
    return items ? keys.filter((key) => !items.has(nameOf(guardedItem(guard, key)))) : [];
  }

  async addToFilter(name: string, items: (string | Buffer)[]): Promise<void> {
    const filter = this.#filters.get(name);
    for (const item of items.map(nameOf)) {
      filter?.trusted?.add(item);
      filter?.build?.items.add(item);
    }
  }

  async beginFilter(name: string): Promise<Buffer> {
    const build = { token: Buffer.alloc(0), items: new Set<string>() };
    this.#filters.set(name, { ...this.#filters.get(name), build });
    return build.token;
  }

  async commitFilter(name: string, token: Buffer): Promise<boolean> {
    const build = this.#filters.get(name)?.build;
    if (build?.token !== token) return false;
    this.#filters.set(name, { trusted: build.items });
    return true;
  }

  async isTrusted(name: string): Promise<boolean> {
    return this.#filters.get(name)?.trusted !== undefined;
  }

  close(): void {}

  #find(key: string): Stored | undefined {
    const stored = this.#stored.get(key);
    return stored && this.clock.now() < stored.goneAt ? stored : undefined;
  }

  #look(key: string, fresh: boolean): Reply {
    const stored = this.#find(key);
    const now = this.clock.now();
    if (!stored || (fresh && now >= stored.staleAt)) return replyOf("miss");
    const data = stored.data && Buffer.from(stored.data);
    const until = (end: number) => (end === Infinity ? -1 : end - now);
    if (now >= stored.staleAt) return replyOf("stale", data, until(stored.goneAt));
    return replyOf(data ? "hit" : "null", data, until(stored.staleAt));
  }

  #isLoading(key: string): boolean {
    return Boolean(this.#tokens.get(key)?.size);
  }

  /** Tokens are told apart by identity. */
  #grant(call: Call, key: string, reply: Reply): Reply {
    const token = Buffer.alloc(0);
    this.#tokens.set(key, (this.#tokens.get(key) ?? new Set<Buffer>()).add(token));
    return call.accept(key, { ...reply, token });
  }

  /** True if the call's token could still fill. */
  #surrender(call: Call, key: string): boolean {
    const token = call.grants.get(key)?.token as Buffer;
    call.grants.delete(key);
    return this.#tokens.get(key)?.delete(token) ?? false;
  }
}
