// The in-process tier: copies of replies, each served until its session says that it has ended.

import { type Reply, type ReplySink, tick } from "../call.js";
import type { Codec } from "../codec.js";
import type { Config, Policy } from "../policy.js";
import type { Clock } from "../store.js";
import type { Session } from "./session.js";

/** A copy with this many hits and this age in ms is read again, so the server sees it in use. */
const BUSY = { hits: 100, age: 1000 };

/** When a read began. Overlapping reads of a key share the earliest. */
interface Start {
  tick: number;
  time: number;
}

interface Copy {
  readonly data: Buffer | null;
  readonly session: Session;
  readonly began: number;
  readonly until: number;
  /** `until` leaves time for an early refresh that is this eager. */
  readonly beta: number;
  hits: number;
  rereadAt: number;
  /** Whether it has been served since eviction last passed it. */
  used: boolean;
  /** The codec that gave `value`, if values are kept. */
  codec: Codec | undefined;
  value: unknown;
}

export class LocalTier {
  readonly #copies = new Map<string, Copy>();
  /** The keys being read, and not changed since. */
  readonly #reads = new Map<string, Start>();
  /** Where eviction goes on from. */
  #hand: Iterator<[string, Copy], undefined> | undefined;

  constructor(
    private readonly config: Config,
    private readonly clock: Clock,
  ) {}

  /** The key's value, or `undefined` if the caller must ask the server. Only some callers `reread`. */
  get(key: string, policy: Policy, reread: boolean): unknown {
    const { codec } = policy;
    const now = this.clock.now();
    const copy = this.#find(key, policy, now);
    if (!copy) return undefined;
    if (++copy.hits > BUSY.hits && now >= copy.rereadAt && reread) {
      copy.hits = 0;
      copy.rereadAt = now + BUSY.age;
      return undefined;
    }
    copy.used = true;
    return copy.codec === codec ? copy.value : this.#decode(key, copy, codec);
  }

  has(key: string, policy: Policy): boolean {
    return this.#find(key, policy, this.clock.now()) !== undefined;
  }

  /** Runs a read that sets `replies`, and copies those that nothing has overtaken. */
  async through(
    keys: string[],
    policy: Policy,
    replies: ReplySink,
    read: () => Promise<unknown> | undefined,
  ): Promise<void> {
    const now = { tick: tick(), time: this.clock.now() };
    const starts = keys.map((key) => {
      const start = this.#reads.get(key) ?? now;
      this.#reads.set(key, start);
      return start;
    });
    try {
      await read();
    } finally {
      keys.forEach((key, at) => {
        const start = this.#reads.get(key);
        if (!start || start !== starts[at]) return;
        this.#reads.delete(key);
        this.#keep(key, replies.get(key), start, policy);
      });
    }
  }

  forget(key: string): void {
    this.#reads.delete(key);
    this.#drop(key);
  }

  clear(): void {
    this.#reads.clear();
    this.#copies.clear();
    this.#hand = undefined;
  }

  /** An idle iterator keeps every table that the map outgrows, so the hand is let go. */
  #drop(key: string): void {
    if (this.#copies.delete(key)) this.#hand = undefined;
  }

  #find(key: string, { beta = 0 }: Policy, now: number): Copy | undefined {
    const copy = this.#copies.get(key);
    if (!copy) return undefined;
    const { session } = copy;
    if (now >= copy.until || now >= session.until || copy.began < session.since) {
      this.#drop(key);
      return undefined;
    }
    return session.count < session.awaited || beta > copy.beta ? undefined : copy;
  }

  #keep(key: string, reply: Reply | undefined, start: Start, { beta = 0 }: Policy): void {
    if (!reply || reply.state === "down") return;
    if (!reply.permit || reply.token || start.tick < reply.permit.session.since) {
      this.#drop(key);
      return;
    }
    const { session, ms } = reply.permit;
    const old = this.#copies.get(key);
    if (!old && this.#copies.size >= this.config.localSize) this.#evict();
    const same = reply.data && old?.data?.equals(reply.data) ? old : undefined;
    this.#copies.set(key, {
      // A reply is a view of the socket's whole read buffer, which a kept view would keep alive.
      data: same?.data ?? (reply.data && Buffer.from(reply.data)),
      session,
      began: start.tick,
      until: ms < 0 ? Infinity : start.time + ms,
      beta,
      hits: 0,
      rereadAt: start.time + BUSY.age,
      used: old !== undefined,
      codec: same?.codec,
      value: same?.value,
    });
  }

  /** Drops the next copy that has not been served since the hand last passed it. */
  #evict(): void {
    for (;;) {
      this.#hand ??= this.#copies.entries();
      const next = this.#hand.next().value;
      if (!next) this.#hand = undefined;
      else if (next[1].used) next[1].used = false;
      else return void this.#copies.delete(next[0]);
    }
  }

  #decode(key: string, copy: Copy, codec: Codec): unknown {
    try {
      const value = copy.data && codec.decode(copy.data);
      if (this.config.localDecoded) Object.assign(copy, { codec, value });
      return value;
    } catch {
      // The read loop deals with a value that can't be read.
      this.#drop(key);
      return undefined;
    }
  }
}
