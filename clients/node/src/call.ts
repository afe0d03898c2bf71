// One call in progress, and the replies that it gets.

import { AsyncLocalStorage } from "node:async_hooks";
import { LimitFullError, quoted, RecursiveLoadError, ShieldTimeoutError } from "./errors.js";
import type { Connection } from "./link.js";
import type { Policy } from "./policy.js";
import type { Store } from "./store.js";

type ServerState = "hit" | "stale" | "null" | "miss" | "wait" | "busy" | "failed";
/** `down` stands for a read that Redis could not answer, and `again` for the `failed` of a `RESHUFFLE`. */
export type State = ServerState | "down" | "again";

/**
 * A backoff, in ms, that only empties the server's queue, so that the newest waiter can go first.
 *
 * The server promotes its longest waiter, who has the least time left. Under steady traffic each would
 * start a load, give up and promote the next, and the key would never fill.
 */
export const RESHUFFLE = 1;

export interface Reply {
  state: State;
  data: Buffer | null;
  token: Buffer | null;
  ms: number;
}

/** A lease to settle. `line` is the waiting connection that was granted it, if one was. */
export interface Grant {
  token: Buffer;
  /** The lease's length, which only a miss tells. */
  ms: number | undefined;
  line?: Connection;
}

export interface LoadContext {
  /** Aborts when the call is aborted or its deadline passes. */
  signal: AbortSignal;
}

export type AnyLoader = (keys: string[], context: LoadContext) => unknown;

/** A running loader, as the calls that it makes see it. */
interface Load {
  store: Store;
  keys: Set<string>;
  deadline: number;
  outer: Load | undefined;
  depth: number;
  running: boolean;
}

const current = new AsyncLocalStorage<Load>();
let loadsRunning = 0;
let ticks = 0;

/** Orders the events of this process. Unlike a clock, it has no ties. */
export const tick = (): number => ++ticks;

export function replyOf(state: State, data: Buffer | null = null, ms = 0): Reply {
  return { state, data, token: null, ms };
}

/** Every token that a call receives is in `grants` until it is filled with or released. */
export class Call {
  readonly began = tick();
  readonly grants = new Map<string, Grant>();
  deadline: number;
  outer: Load | undefined;
  waited = false;
  /** Whether its reads refuse a stale value. */
  fresh: boolean;
  readonly batch: boolean;

  constructor(
    readonly policy: Policy,
    private readonly loader?: { load: AnyLoader; batch: boolean },
    readonly signal?: AbortSignal,
  ) {
    const outer = current.getStore();
    // Work that a loader started keeps the loader's context after the load has ended.
    this.outer = outer?.running ? outer : undefined;
    this.deadline = Math.min(performance.now() + policy.timeout, this.outer?.deadline ?? Infinity);
    // The outer load's result is stored as fresh, so it must not be built from a stale value.
    this.fresh = policy.fresh || this.outer !== undefined;
    this.batch = loader?.batch ?? false;
  }

  remaining(): number {
    return Math.max(0, this.deadline - performance.now());
  }

  /** How many loaders the call is inside. */
  depth(): number {
    return this.outer?.depth ?? 0;
  }

  /** The backoff with which to give up a load that was cut short. */
  abandonment(): number {
    return this.waited ? RESHUFFLE : 0;
  }

  expired(key: string, state: State = "wait"): Error {
    return state === "busy"
      ? new LimitFullError(`no room to load ${quoted(key)} before the timeout: the limit is full`)
      : new ShieldTimeoutError(`no value for ${quoted(key)} before the timeout`);
  }

  /** Whether the reply is past `stale`, and still there only for `staleIfError`. */
  isTooOld({ state, ms }: Reply): boolean {
    const { reserve } = this.policy;
    return state === "stale" && reserve > 0 && ms >= 0 && ms <= reserve;
  }

  decode(data: Buffer | null): unknown {
    return data && this.policy.codec.decode(data);
  }

  /** Puts the reply's token, if it has one, on record. */
  accept(key: string, reply: Reply, line?: Connection): Reply {
    const ms = reply.state === "miss" ? reply.ms : undefined;
    if (reply.token) this.grants.set(key, { token: reply.token, ms, line });
    if (reply.state !== "failed" || reply.ms > RESHUFFLE) return reply;
    // The longer a caller has waited, the later it asks again.
    return replyOf("again", null, Math.min(100, (this.policy.timeout - this.remaining()) / 50));
  }

  refuseRecursion({ client, prefix }: Store, key: string): void {
    for (let load = this.outer; load; load = load.outer) {
      const same = load.store.client === client && load.store.prefix === prefix;
      if (load.running && same && load.keys.has(key)) {
        throw new RecursiveLoadError(`the loader of ${quoted(key)} asked for that same key`);
      }
    }
  }

  async runLoader(store: Store, keys: string[], context: LoadContext): Promise<unknown> {
    const { deadline, outer } = this;
    const load = {
      store,
      keys: new Set(keys),
      deadline,
      outer,
      depth: this.depth() + 1,
      running: true,
    };
    loadsRunning++;
    try {
      return await current.run(load, this.loader?.load as AnyLoader, [...keys], context);
    } finally {
      load.running = false;
      // While it is enabled, it slows every promise in the process down.
      if (--loadsRunning === 0) current.disable();
    }
  }

  /** A call of its own, with its own deadline, that takes over these keys' grants. */
  handOver(keys: string[], timeout: number): Call {
    const heir = new Call({ ...this.policy, guard: undefined }, this.loader);
    heir.deadline = performance.now() + timeout;
    heir.outer = undefined;
    heir.fresh = this.fresh;
    for (const key of keys) {
      heir.grants.set(key, this.grants.get(key) as Grant);
      this.grants.delete(key);
    }
    return heir;
  }
}
