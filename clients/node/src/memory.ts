// A store in the process, for tests. Callers never wait: each one that misses gets a lease.

import {
  type Call,
  type Keys,
  type Replies,
  type Reply,
  type ReplySink,
  replyOf,
  tick,
} from "./call.js";
import { Session } from "./local/session.js";
import { guardedItem, type Invalidation, type Policy } from "./policy.js";
import { type Build, type Clock, type Ending, type Entry, Store } from "./store.js";

/** The server's default. */
const NULL_TTL = 30_000;

interface Stored {
  data: Buffer | null;
  staleAt: number;
  goneAt: number;
  tags: readonly string[];
}

/** A filter that is never wrong. */
interface Filter {
  trusted?: { items: Set<string>; since: number };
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
  /** The tick of each token's grant. */
  readonly #granted = new WeakMap<Buffer, number>();
  /** The tick of each tag's last invalidation, and the end of its hold. */
  readonly #tags = new Map<string, { at: number; hold: number }>();
  readonly #filters = new Map<string, Filter>();
  readonly #session = new Session();

  constructor(readonly clock: Clock) {
    super();
    this.#session.until = Infinity;
  }

  async read(call: Call, keys: Keys, replies: ReplySink): Promise<void> {
    for (const key of keys) {
      const reply = this.#look(key, call.fresh);
      const wanted = call.kind === "refresh" || reply.state === "stale";
      const due = wanted ? !this.#isLoading(key) : reply.state === "miss";
      replies.set(key, due ? this.#grant(call, key, reply) : reply);
    }
  }

  async wait(): Promise<Replies> {
    return new Map();
  }

  withdraw(): void {}

  async get(_call: Call, key: string, fresh: boolean): Promise<Reply> {
    return this.#look(key, fresh);
  }

  extend(): void {}

  async fill(call: Call, key: string, entry: Entry): Promise<void> {
    const granted = this.#granted.get(call.grants.get(key)?.token as Buffer) ?? 0;
    const overtaken = entry.tags.some((tag) => (this.#tags.get(tag)?.at ?? 0) > granted);
    if (this.#surrender(call, key) && !overtaken) await this.set(key, entry, call.policy);
  }

  async release(call: Call, keys = [...call.grants.keys()], ending?: Ending): Promise<void> {
    for (const key of keys) {
      if (this.#surrender(call, key) && ending === "pass") this.#stored.delete(key);
    }
  }

  async set(key: string, entry: Entry, policy: Policy): Promise<void> {
    const now = this.clock.now();
    const staleAt = now + (entry.data ? entry.ttl : (policy.nullTtl ?? NULL_TTL));
    const holds = [this.#holds.get(key), ...entry.tags.map((tag) => this.#tags.get(tag)?.hold)];
    const goneAt = Math.min(
      staleAt + (entry.data ? policy.stale : 0),
      ...holds.map((hold = now) => (hold > now ? hold : Infinity)),
    );
    const { tags } = entry;
    const data = entry.data === null ? null : Buffer.from(entry.data);
    this.#stored.set(key, { data, tags, staleAt: Math.min(staleAt, goneAt), goneAt });
    this.#tokens.delete(key);
  }

  async invalidate(key: string, { stale, hold, ifHolds }: Invalidation): Promise<boolean> {
    const now = this.clock.now();
    const stored = this.#find(key);
    if (ifHolds && !stored?.data?.equals(ifHolds)) return false;
    const existed = stored !== undefined || this.#isLoading(key);
    this.#end(key, stale);
    if (hold) this.#holds.set(key, Math.max(now + hold, this.#holds.get(key) ?? now));
    this.#tokens.delete(key);
    return existed;
  }

  async invalidateTags(tags: Keys, { stale, hold }: Invalidation): Promise<void> {
    const until = this.clock.now() + hold;
    for (const tag of tags) {
      this.#tags.set(tag, { at: tick(), hold: Math.max(until, this.#tags.get(tag)?.hold ?? 0) });
    }
    this.#session.endCopies();
    const ended = new Set(tags);
    for (const [key, stored] of this.#stored) {
      if (stored.tags.some((tag) => ended.has(tag))) this.#end(key, stale);
    }
  }

  primaryOf(): string {
    return "";
  }

  async rejected({ policy: { guard } }: Call, keys: string[]): Promise<string[]> {
    const items = guard && this.#filters.get(guard.filter)?.trusted?.items;
    return items ? keys.filter((key) => !items.has(nameOf(guardedItem(guard, key)))) : [];
  }

  async addToFilter(name: string, items: (string | Buffer)[]): Promise<void> {
    const filter = this.#filters.get(name);
    for (const item of items.map(nameOf)) {
      filter?.trusted?.items.add(item);
      filter?.build?.items.add(item);
    }
  }

  async beginFilter(name: string, { every }: Build): Promise<Buffer | null> {
    const { trusted, build: running } = this.#filters.get(name) ?? {};
    if (running || (trusted && this.clock.now() - trusted.since < every)) return null;
    const build = { token: Buffer.alloc(0), items: new Set<string>() };
    this.#filters.set(name, { trusted, build });
    return build.token;
  }

  async commitFilter(name: string, token: Buffer): Promise<boolean> {
    const build = this.#filters.get(name)?.build;
    if (build?.token !== token) return false;
    this.#filters.set(name, { trusted: { items: build.items, since: this.clock.now() } });
    return true;
  }

  async abortFilter(name: string, token: Buffer): Promise<void> {
    const filter = this.#filters.get(name);
    if (filter?.build?.token === token) filter.build = undefined;
  }

  close(): void {}

  /** Leaves a value, but not a negative entry, to be served as stale for at most `stale` ms. */
  #end(key: string, stale: number): void {
    const now = this.clock.now();
    const stored = this.#find(key);
    const goneAt = Math.min(stored?.goneAt ?? now, now + stale);
    if (stored?.data) this.#stored.set(key, { ...stored, staleAt: now, goneAt });
    else this.#stored.delete(key);
  }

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
    const ms = until(stored.staleAt);
    return { ...replyOf(data ? "hit" : "null", data, ms), permit: { session: this.#session, ms } };
  }

  #isLoading(key: string): boolean {
    return Boolean(this.#tokens.get(key)?.size);
  }

  /** Tokens are told apart by identity. */
  #grant(call: Call, key: string, reply: Reply): Reply {
    const token = Buffer.alloc(0);
    this.#tokens.set(key, (this.#tokens.get(key) ?? new Set<Buffer>()).add(token));
    this.#granted.set(token, tick());
    return call.accept(key, { ...reply, token });
  }

  /** True if the call's token could still fill. */
  #surrender(call: Call, key: string): boolean {
    const token = call.grants.get(key)?.token as Buffer;
    call.grants.delete(key);
    return this.#tokens.get(key)?.delete(token) ?? false;
  }
}
