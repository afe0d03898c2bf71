// One call in progress, and the replies that it gets.

import { AsyncLocalStorage } from "node:async_hooks";
import { performance } from "node:perf_hooks";
import { LimitFullError, quoted, RecursiveLoadError, ShieldTimeoutError } from "./errors.js";
import type { Permit } from "./local/session.js";
import type { Limit } from "./options.js";
import type { Policy } from "./policy.js";
import { Semaphore } from "./timing.js";

export type Keys = [string, ...string[]];

type Served = "hit" | "stale" | "null";
type ServerState = Served | "miss" | "wait" | "busy" | "failed" | "pending" | "noinbox";
/** `down` is a read that Redis could not answer, and `refused` a `busy` that is final. */
export type State = ServerState | "down" | "refused";

export interface Reply {
  state: State;
  data: Buffer | null;
  token: Buffer | null;
  ms: number;
  /** Only if the local tier may copy it. */
  permit: Permit | undefined;
}

export type Replies = Map<string, Reply>;

/** Where a read puts its replies. */
export interface ReplySink {
  get(key: string): Reply | undefined;
  set(key: string, reply: Reply): unknown;
}

/** A lease to fill or release. It has a ticket if it belongs to an inbox. */
export interface Grant {
  token: Buffer;
  ticket?: number;
}

/** Two stores with one client and one prefix hold the same keys. */
export interface Keyspace {
  readonly client: object;
  readonly prefix: string;
}

export interface LoadContext {
  /** Aborts when the call is aborted or its deadline passes. */
  signal: AbortSignal;
}

export type AnyLoader = (keys: string[], context: LoadContext) => unknown;

/** A running loader, as the calls that it makes see it. Most loaders make none. */
class Load {
  running = true;
  #set: Set<string> | undefined;
  #turn: Semaphore | undefined;

  constructor(
    readonly call: Call,
    private readonly keys: string[],
    /** The name of the limit in which it holds a place. */
    readonly place: string | undefined,
  ) {}

  has(key: string): boolean {
    this.#set ??= new Set(this.keys);
    return this.#set.has(key);
  }

  /** The calls that run in its place do so one at a time. */
  get turn(): Semaphore {
    this.#turn ??= new Semaphore(1);
    return this.#turn;
  }
}

const current = new AsyncLocalStorage<Load>();
let loadsRunning = 0;
let ticks = 0;

/** Orders the events of this process. Unlike a clock, it has no ties. */
export const tick = (): number => ++ticks;

/** Whether the code that is running was called by a loader. */
export const isInLoader = (): boolean => current.getStore()?.running ?? false;

export function replyOf(state: State, data: Buffer | null = null, ms = 0): Reply {
  return { state, data, token: null, ms, permit: undefined };
}

export const DOWN = replyOf("down");

/** Every token that a call receives is in `grants` until it is filled with or released. */
export class Call {
  readonly began = tick();
  readonly started = performance.now();
  deadline: number;
  /** The loader that made this call. */
  outer: Load | undefined;
  /** Whether its reads refuse a stale value. */
  fresh: boolean;
  /** None if it runs in the place of a loader around it. */
  limit: Limit | undefined;
  /** The turn in that place, which it must hold for any read that can be granted a lease. */
  turn: Semaphore | undefined;
  /** Its latest loader, which may outlast it. */
  #loading: Promise<unknown> | undefined;
  #grants: Map<string, Grant> | undefined;

  constructor(
    readonly keyspace: Keyspace,
    readonly policy: Policy,
    readonly signal?: AbortSignal,
    readonly kind: "single" | "batch" | "refresh" = "single",
    private readonly loader?: AnyLoader,
  ) {
    const outer = current.getStore();
    // Work that a loader started keeps the loader's context after the load has ended.
    this.outer = outer?.running ? outer : undefined;
    this.deadline = Math.min(this.started + policy.timeout, this.outer?.call.deadline ?? Infinity);
    // The outer load's result is stored as fresh, so it must not be built from a stale value.
    this.fresh = policy.fresh || this.outer !== undefined;
    const { limit } = policy;
    this.turn = limit && this.#holderOf(limit.name)?.turn;
    this.limit = this.turn ? undefined : limit;
  }

  /** Made on demand, since a hit has none. */
  get grants(): Map<string, Grant> {
    this.#grants ??= new Map();
    return this.#grants;
  }

  #holderOf(name: string): Load | undefined {
    const { client } = this.keyspace;
    return this.enclosing().find((at) => at.place === name && at.call.keyspace.client === client);
  }

  /** Runs `work` in the call's turn, if it needs one. A loader that outlasts it keeps the turn. */
  async inTurn<T>(key: string, work: () => Promise<T>): Promise<T> {
    const { turn } = this;
    if (!turn) return work();
    if (!(await turn.take(this.remaining(), this.signal))) throw this.expired(key, true);
    try {
      return await work();
    } finally {
      const pass = () => turn.release();
      if (this.#loading) this.#loading.then(pass, pass);
      else pass();
    }
  }

  /** The running loaders that the call is inside. */
  enclosing(): Load[] {
    const loads: Load[] = [];
    for (let load = this.outer; load; load = load.call.outer) if (load.running) loads.push(load);
    return loads;
  }

  remaining(): number {
    return Math.max(0, this.deadline - performance.now());
  }

  expired(key: string, queued = false): Error {
    return queued
      ? new LimitFullError(`no room to load ${quoted(key)} before the timeout: the limit is full`)
      : new ShieldTimeoutError(`no value for ${quoted(key)} before the timeout`);
  }

  /** For the server's `busy`, which is a prediction if it comes before the deadline. */
  refused(key: string): Error {
    if (!this.remaining()) return this.expired(key, true);
    return new LimitFullError(
      `no room to load ${quoted(key)}: the limit is full, and recent load times predict that the` +
        " load would not end before the timeout",
    );
  }

  /** Whether the reply is past `stale`, and still there only for `staleIfError`. */
  isTooOld({ state, ms }: Reply): boolean {
    const { reserve } = this.policy;
    return state === "stale" && reserve > 0 && ms >= 0 && ms <= reserve;
  }

  decode(data: Buffer | string | null): unknown {
    return data === null
      ? null
      : this.policy.codec.decode(typeof data === "string" ? Buffer.from(data) : data);
  }

  /** Puts the reply's token, if it has one, on record. */
  accept(key: string, reply: Reply, ticket?: number): Reply {
    if (reply.token) this.grants.set(key, { token: reply.token, ticket });
    return reply;
  }

  refuseRecursion(keys: string[]): void {
    const { client, prefix } = this.keyspace;
    for (const load of this.enclosing()) {
      const { call } = load;
      if (call.keyspace.client !== client || call.keyspace.prefix !== prefix) continue;
      const key = keys.find((each) => load.has(each));
      if (key === undefined) continue;
      throw new RecursiveLoadError(`the loader of ${quoted(key)} asked for that same key`);
    }
  }

  runLoader(keys: string[], context: LoadContext, leased: boolean): Promise<unknown> {
    this.#loading = this.#runLoader(keys, context, leased);
    return this.#loading;
  }

  async #runLoader(keys: string[], context: LoadContext, leased: boolean): Promise<unknown> {
    const place = leased || this.turn ? this.policy.limit?.name : undefined;
    const load = new Load(this, keys, place);
    loadsRunning++;
    try {
      return await current.run(load, this.loader as AnyLoader, [...keys], context);
    } finally {
      load.running = false;
      // While it is enabled, it slows every promise in the process down.
      if (--loadsRunning === 0) current.disable();
    }
  }

  /** A call of its own, with its own deadline, that takes over these keys' grants. */
  handOver(keys: string[], timeout: number): Call {
    const call = new Call(this.keyspace, this.policy, undefined, this.kind, this.loader);
    call.deadline = performance.now() + timeout;
    call.outer = undefined;
    call.limit = this.limit;
    call.turn = undefined;
    for (const key of keys) {
      call.grants.set(key, this.grants.get(key) as Grant);
      this.grants.delete(key);
    }
    return call;
  }
}
