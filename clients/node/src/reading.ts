// The read loop: serve what is there, load what was granted, wait for the rest.
//
// A call loads whatever it has been granted before it waits, so overlapping batches can't block
// each other.

import { settled } from "./batches.js";
import {
  type Call,
  DOWN,
  isInLoader,
  type Keys,
  type Replies,
  type Reply,
  type ReplySink,
} from "./call.js";
import { DirectLoads } from "./direct.js";
import { negativeEntry } from "./entries.js";
import { originFailed, quoted, ShieldTimeoutError, UnavailableError } from "./errors.js";
import type { Loading } from "./loading.js";
import type { LocalTier } from "./local/tier.js";
import type { Pending } from "./pending/queue.js";
import type { Config, Policy } from "./policy.js";
import type { Values } from "./run.js";
import { Store } from "./store.js";
import { WaitTimer } from "./timers.js";
import { LATE, within } from "./timing.js";

const UNREADABLE = Symbol("unreadable");

type Served = Reply & { state: "hit" | "stale" | "null" };

const isServed = (reply: Reply): reply is Served =>
  reply.state === "hit" || reply.state === "stale" || reply.state === "null";

const isSome = (keys: string[]): keys is Keys => keys.length > 0;

/** The reply to a read of one key. A hit has no time for a map. */
class Sole implements ReplySink {
  reply = DOWN;

  get(): Reply {
    return this.reply;
  }

  set(_: string, reply: Reply): void {
    this.reply = reply;
  }
}

/** The keys of one round of replies that have no value yet, by what they need. */
class Round {
  /** Granted, with nothing to serve. */
  readonly missed: string[] = [];
  /** Granted, with a value to fall back on. */
  readonly old = new Map<string, { state: Served["state"]; value: unknown }>();
  readonly unreadable = new Map<string, Buffer>();
  /** With the error to throw if there is nothing to fall back on. */
  readonly failed = new Map<string, () => Error>();
  readonly direct: string[] = [];
  /** To be read again at once. */
  readonly again: string[] = [];
  /** Made on demand, since a hit has none. */
  waiting: Set<string> | undefined;

  failure(): Error | undefined {
    const [first] = this.failed.values();
    return first?.();
  }
}

/** The keys that a call waits for. Those that got a hint are read again when the first is due. */
class Waits {
  readonly hinted: string[] = [];
  due = Infinity;
  /** Whether the latest hint was for a full limit. */
  busy = false;

  add(key: string, { state, ms }: Reply): void {
    if (state !== "pending") {
      this.hinted.push(key);
      this.due = Math.min(this.due, performance.now() + ms);
      this.busy = state === "busy";
    }
  }

  takeDue(): string[] {
    if (performance.now() < this.due) return [];
    this.due = Infinity;
    return this.hinted.splice(0);
  }
}

export class Reading {
  readonly #direct: DirectLoads;

  constructor(
    private readonly store: Store,
    private readonly loading: Loading,
    private readonly pending: Pending,
    private readonly local: LocalTier | undefined,
    private readonly config: Config,
  ) {
    this.#direct = new DirectLoads(config);
  }

  /** The value of the key's local copy, or `undefined`. A read inside a loader gets none. */
  copy(key: string, policy: Policy, reread = true): unknown {
    if (!this.local || isInLoader() || this.pending.covers(key)) return undefined;
    const value = this.local.get(key, policy, reread);
    if (value !== undefined) this.config.report("local_hit", key);
    return value;
  }

  /** As `many` for a key that has no copy, with short paths for a hit and for a plain miss. */
  one(call: Call, key: string): Promise<unknown> {
    if (call.turn || this.pending.covers(key)) {
      return this.#fetch(call, [key], new Map()).then((values) => values.get(key));
    }
    const sole = new Sole();
    const asked = Promise.resolve(this.#ask(call, [key], sole));
    return asked.then(() => this.#follow(call, key, sole.reply));
  }

  /** The value, or a promise of it. */
  #follow(call: Call, key: string, reply: Reply): unknown {
    if (reply.state === "miss" && !call.policy.guard) return this.#loadOne(call, key);
    if (reply.state === "hit" && !reply.token) {
      try {
        const value = call.decode(reply.data);
        if (this.config.reports) this.config.report("hit", key, undefined, call.started);
        return value;
      } catch {
        // The loop deals with a value that can't be read.
      }
    }
    const replies: Replies = new Map().set(key, reply);
    return this.#resolve(call, replies, [], new Map()).then((values) => values.get(key));
  }

  async #loadOne(call: Call, key: string): Promise<unknown> {
    try {
      return (await this.loading.load(call, [key])).get(key);
    } catch (error) {
      const values: Values = new Map();
      await this.#recover(call, key, [key], error, values);
      return values.get(key);
    } finally {
      if (call.grants.size > 0) await this.store.release(call);
    }
  }

  many(call: Call, keys: string[]): Promise<Values> {
    const values: Values = new Map();
    const remote = keys.filter((key) => !this.#serveLocally(call, key, values, true));
    return this.#fetch(call, remote, values);
  }

  async #fetch(call: Call, remote: string[], values: Values): Promise<Values> {
    const unread = call.turn?.isFull ? await this.#serveHits(call, remote, values) : remote;
    if (!isSome(unread)) return values;
    return call.inTurn(unread[0], () => this.#resolve(call, new Map(), unread, values));
  }

  /** Serves what needs no load, and so no turn. Returns the other keys. */
  async #serveHits(call: Call, keys: string[], values: Values): Promise<string[]> {
    const peeks = keys.map(async (key) => {
      const value = await this.peek(call, key);
      if (value !== undefined) values.set(key, value);
    });
    await settled(peeks);
    return keys.filter((key) => !values.has(key));
  }

  /** The key's value, or `undefined`. Nothing is loaded. */
  async peek(call: Call, key: string): Promise<unknown> {
    const copy = call.outer ? undefined : this.copy(key, call.policy);
    if (copy !== undefined) return copy;
    const reply = await this.#get(call, key, call.fresh);
    if (reply.state === "down" && !call.outer) return this.copy(key, call.policy, false);
    if (!isServed(reply) || call.isTooOld(reply)) return undefined;
    const value = this.#decode(call, key, reply);
    if (value === UNREADABLE) return undefined;
    this.config.report(reply.state, key, undefined, call.started);
    return value;
  }

  #serveLocally(call: Call, key: string, values: Values, reread: boolean): boolean {
    const value = call.outer ? undefined : this.copy(key, call.policy, reread);
    if (value !== undefined) values.set(key, value);
    return value !== undefined;
  }

  /** Reads from the store, and lets the local tier copy the replies. */
  #ask(call: Call, keys: Keys, replies: ReplySink): Promise<unknown> | undefined {
    const { local, store } = this;
    if (!local) return store.read(call, keys, replies);
    const read = () => store.read(call, keys, replies);
    return local.through(keys, call.policy, replies, read).catch((error) => {
      // A busy copy that was being read again is served, like one whose read found Redis down.
      const copied = !call.outer && keys.every((key) => local.has(key, call.policy));
      if (!(error instanceof ShieldTimeoutError && copied)) throw error;
    });
  }

  /** Follows replies, and reads of `unread`, until every key has a value. */
  async #resolve(call: Call, replies: Replies, unread: string[], values: Values): Promise<Values> {
    const keys = [...replies.keys(), ...unread];
    const wanted = values.size + keys.length;
    const [discarded, waits] = [new Set<string>(), new Waits()];
    let timer: WaitTimer | undefined;
    try {
      for (;;) {
        if (isSome(unread)) await this.#read(call, unread, replies);
        const round = this.#sort(call, replies, values, waits);
        if (round.waiting) timer ??= new WaitTimer(this.config, call);
        timer?.note(replies.keys(), round.waiting ?? new Set(), round.failure());
        if (round.unreadable.size > 0) await this.#discard(call, round, discarded);
        await this.#act(call, round, values);
        if (values.size === wanted) return values;

        const delivered = isSome(round.again) ? new Map() : await this.#wait(call, waits);
        if (!delivered) break;
        replies = delivered;
        unread = call.remaining() ? [...round.again, ...waits.takeDue()] : round.again;
      }
    } catch (error) {
      timer?.fail(error);
      throw error;
    } finally {
      this.store.withdraw(call);
      if (call.grants.size > 0) await this.store.release(call);
    }
    const left = keys.filter((key) => !values.has(key)) as Keys;
    const expired = call.expired(left[0], waits.busy);
    timer?.fail(expired);
    await this.#fallBack(call, left, expired, values);
    return values;
  }

  /** What is delivered before the next hint is due. Nothing once the call's time is up. */
  async #wait(call: Call, waits: Waits): Promise<Replies | undefined> {
    // A lease that is delivered to a call around this one would idle until this one had ended.
    for (const load of call.enclosing()) {
      if (load.call.keyspace instanceof Store) load.call.keyspace.withdraw(load.call);
    }
    // Only the server's answer at the deadline tells a full limit from a slow load.
    const awaitsVerdict = call.limit && !isSome(waits.hinted);
    const grace = awaitsVerdict ? Math.min(this.config.redisTimeout, call.policy.timeout) : 0;
    const end = call.deadline + grace;
    const replies = await this.store.wait(call, Math.min(waits.due, end) - performance.now());
    return replies.size > 0 || performance.now() < end ? replies : undefined;
  }

  async #read(call: Call, keys: Keys, replies: Replies): Promise<void> {
    for (const key of keys) replies.set(key, DOWN);
    const readable = keys.filter((key) => !this.pending.covers(key));
    if (isSome(readable)) await this.#ask(call, readable, replies);
    // What was granted to a batch's first commands meanwhile belongs in the same load.
    for (const each of await this.store.wait(call, 0)) replies.set(...each);
  }

  async #get(call: Call, key: string, fresh: boolean): Promise<Reply> {
    return this.pending.covers(key) ? DOWN : this.store.get(call, key, fresh);
  }

  #decode(call: Call, key: string, reply: Reply): unknown {
    try {
      return call.decode(reply.data);
    } catch (error) {
      this.config.report("unreadable", key, error);
      return UNREADABLE;
    }
  }

  /** Adds to `values` the replies that can be served as they are, and sorts the rest. */
  #sort(call: Call, replies: Replies, values: Values, waits: Waits): Round {
    const round = new Round();
    for (const [key, reply] of replies) {
      if (call.isTooOld(reply)) {
        call.fresh = true;
        if (reply.token) round.missed.push(key);
        else round.again.push(key);
      } else if (isServed(reply)) {
        const value = this.#decode(call, key, reply);
        if (value === UNREADABLE) round.unreadable.set(key, reply.data as Buffer);
        else if (reply.token) round.old.set(key, { state: reply.state, value });
        else {
          this.config.report(reply.state, key, undefined, call.started);
          values.set(key, value);
        }
      } else if (reply.state === "miss") round.missed.push(key);
      else if (reply.state === "down") {
        if (!this.#serveLocally(call, key, values, false)) round.direct.push(key);
      } else if (reply.state === "failed") round.failed.set(key, () => originFailed(key, reply.ms));
      else if (reply.state === "refused") round.failed.set(key, () => call.refused(key));
      else {
        waits.add(key, reply);
        round.waiting = (round.waiting ?? new Set<string>()).add(key);
      }
    }
    return round;
  }

  /**
   * Drops unreadable values, so that the next read elects one loader for the fleet. A call drops a
   * key only once, or two versions of an application could drop each other's values for ever.
   */
  async #discard(call: Call, round: Round, discarded: Set<string>): Promise<void> {
    const discards = [...round.unreadable].map(async ([key, ifHolds]) => {
      const first = !discarded.has(key);
      discarded.add(key);
      this.local?.forget(key);
      try {
        if (first) await this.store.invalidate(key, { stale: 0, hold: 0, ifHolds });
        (first ? round.again : round.direct).push(key);
      } catch (error) {
        if (!(error instanceof UnavailableError)) throw error;
        round.direct.push(key);
      }
      if (call.grants.has(key)) await this.store.release(call, [key]);
    });
    await settled(discards);
  }

  /** Adds to `values` the keys that need a load and no waiting. */
  async #act(call: Call, round: Round, values: Values): Promise<void> {
    // A background load would outlast the place that the call has borrowed.
    const background = call.turn ? undefined : call.policy.background;
    const old = [...round.old.keys()];
    const inCall = background === undefined;
    const later = !inCall && isSome(old) ? this.loading.loadLater(call, old) : undefined;
    const patience = performance.now() + (background ?? 0);

    const missed = call.policy.guard
      ? await this.#screen(call, round.missed, values)
      : round.missed;
    const granted = inCall ? [...missed, ...old] : missed;
    if (isSome(granted)) {
      await this.#load(call, granted, missed, this.loading.load(call, granted), values);
    }
    if (later && background) {
      const ms = Math.max(0, Math.min(patience - performance.now(), call.remaining()));
      const reloaded = await within(later, ms, call.signal);
      if (reloaded !== LATE) for (const each of reloaded) values.set(...each);
    }
    for (const [key, { state, value }] of round.old) {
      if (values.has(key)) continue;
      this.config.report(state, key, undefined, call.started);
      values.set(key, value);
    }

    const failure = round.failure();
    if (failure) await this.#fallBack(call, [...round.failed.keys()], failure, values);
    const { direct } = round;
    if (isSome(direct)) {
      await this.#load(call, direct, direct, this.#direct.load(call, direct), values);
    }
  }

  /** Stores the absence of the keys that the guard rules out, and returns the others. */
  async #screen(call: Call, missed: string[], values: Values): Promise<string[]> {
    if (!isSome(missed)) return missed;
    const rejected = await this.store.rejected(call, missed);
    if (!isSome(rejected)) return missed;
    const fills = rejected.map((key) => {
      this.config.report("null", key, undefined, call.started);
      values.set(key, null);
      const entry = negativeEntry(this.config, call.policy, key);
      return entry ? this.store.fill(call, key, entry) : this.store.release(call, [key], "pass");
    });
    await Promise.all(fills);
    return missed.filter((key) => !values.has(key));
  }

  async #load(
    call: Call,
    keys: Keys,
    needed: string[],
    load: Promise<Values>,
    values: Values,
  ): Promise<void> {
    try {
      for (const [key, value] of await load) values.set(key, value);
    } catch (error) {
      await this.#recover(call, keys[0], needed, error, values);
    }
  }

  /** A load's failure is the caller's only if one of the `needed` keys has nothing to fall back on. */
  async #recover(
    call: Call,
    key: string,
    needed: string[],
    error: unknown,
    values: Values,
  ): Promise<void> {
    await this.#fallBack(call, needed, error, values);
    this.config.log(`the load of ${quoted(key)} failed, so the old value was served`, error);
  }

  /**
   * Serves what the server still has for these keys under `staleIfError`, or throws `error`. It asks
   * now, so that an invalidation during the call is respected.
   */
  async #fallBack(call: Call, keys: string[], error: unknown, values: Values): Promise<void> {
    call.signal?.throwIfAborted();
    if (isSome(keys) && (!call.policy.fallback || call.outer)) throw error;
    const finds = keys.map(async (key) => {
      const reply = await this.#get(call, key, false).catch(() => DOWN);
      call.signal?.throwIfAborted();
      if (!isServed(reply)) throw error;
      const value = this.#decode(call, key, reply);
      if (value === UNREADABLE) throw error;
      return { key, state: reply.state, value };
    });
    for (const { key, state, value } of await settled(finds)) {
      this.config.report(state, key, undefined, call.started);
      values.set(key, value);
    }
  }
}
