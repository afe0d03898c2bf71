// Commands on the user's client. None of them blocks, so none holds up a hit or a fill.

import { performance } from "node:perf_hooks";
import slotOf from "cluster-key-slot";
import type { Call } from "../call.js";
import { messageOf, quoted, ShieldTimeoutError, UnavailableError } from "../errors.js";
import { type Arg, type Command, type Driver, ignore } from "../link/driver.js";
import { Diagnosis, isClientTimeout, isUnwritable, isWrongType } from "../link/faults.js";
import type { Config } from "../policy.js";
import { LATE, within } from "../timing.js";
import { Alarm } from "./alarm.js";
import { Breaker } from "./breaker.js";
import { Turn } from "./turn.js";

/** Stands for a command that ran out of time through no fault of the server. */
const UNANSWERED = Symbol("unanswered");

/** Gets a command's outcome, and must not throw. A promise at each step would slow every call. */
export interface Receiver {
  answered(answer: unknown): void;
  failed(error: unknown): void;
  /** Gets an answer that comes after the error. */
  late?(answer: unknown): void;
}

export class Server {
  /** One for each primary, so that a dead shard sends only its own keys to the origin. */
  readonly #breakers = new Map<string, Breaker>();
  readonly diagnosis: Diagnosis;
  readonly turn: Turn;
  #alarm: Alarm | undefined;
  #closed = false;
  /** The key that opened a breaker on a cluster while its primary was unknown. */
  #unrouted: string | undefined;
  /** A call asks for its key's slot several times in a row. */
  #hashed: string | undefined;
  #slot = 0;

  constructor(
    readonly driver: Driver,
    readonly config: Config,
  ) {
    this.diagnosis = new Diagnosis(driver);
    this.turn = new Turn(driver);
  }

  /** The key as the server knows it: after the client's prefix, and then the shield's. */
  prefixed(key: string): Arg {
    const { prefix } = this.driver;
    const name = this.config.prefix + key;
    if (!prefix) return name;
    return typeof prefix === "string" ? prefix + name : Buffer.concat([prefix, Buffer.from(name)]);
  }

  slot(key: string): number {
    if (this.driver.primary && key !== this.#hashed) {
      this.#hashed = key;
      this.#slot = slotOf(this.prefixed(key));
    }
    return this.#slot;
  }

  primary(key: string): string {
    return this.driver.primary?.(this.slot(key)) ?? "";
  }

  admits(key: string): boolean {
    return this.#breakerOf(key).admits();
  }

  /** Spells a command on one key, and sends it. */
  run<Args extends unknown[]>(
    spell: (key: Arg, ...args: Args) => Command,
    key: string,
    ...args: Args
  ): Promise<unknown> {
    return this.send(key, spell(this.prefixed(key), ...args));
  }

  /** Sends to the key's primary a command whose outcome nobody waits for. */
  notify(key: string, command: Command): void {
    this.driver.send(this.prefixed(key), command).catch(ignore);
  }

  /** As `gather`, with no answer if Redis is unavailable or the breaker is open. */
  async attempt(key: string, command: Command, call?: Call): Promise<unknown> {
    if (!this.admits(key)) return undefined;
    return this.gather(key, command, call).catch((error) => {
      if (!(error instanceof UnavailableError)) throw error;
    });
  }

  /** Throws `UnavailableError` if Redis can't answer. */
  send(key: string, command: Command): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.exchange(key, command, this.#explaining(key, resolve, reject));
    });
  }

  /** As `send`, together with the other commands of this turn. A read names its call. */
  gather(key: string, command: Command, call?: Call): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const receiver = this.#explaining(key, resolve, reject, call);
      this.turn.atEnd(() => this.exchange(key, command, receiver, call, call?.signal));
    });
  }

  /** Sends now, and waits as long as `call` would. Whoever gets its error must `explain` it. */
  exchange(key: string, command: Command, to: Receiver, call?: Call, signal?: AbortSignal): void {
    const { redisTimeout } = this.config;
    const timeout = Math.min(redisTimeout, call?.policy.timeout ?? Infinity);
    const breaker = this.#breakerOf(key);
    const sent = performance.now();
    const pending = this.#write(key, command);
    const fail = (error: unknown) => {
      this.turn.underWay--;
      if (to.late) pending.then((answer) => to.late?.(answer), ignore);
      const half = (performance.now() - sent) / 2;
      const queued = call && isClientTimeout(error) && breaker.isBacklogged(sent, half);
      to.failed(queued ? UNANSWERED : error);
    };
    const pass = (answer: unknown): void => {
      if (answer !== LATE) {
        this.turn.underWay--;
        breaker.heard(sent);
        this.#succeeded(key, breaker);
        to.answered(answer);
        return;
      }
      const left = Math.min(timeout, call?.remaining() ?? Infinity);
      const backlogged = breaker.isBacklogged(sent, timeout / 2);
      if (backlogged && left > 0) {
        within(pending, left, signal).then(pass, fail);
        return;
      }
      pending.then(() => breaker.heard(sent), ignore);
      // A caller in a hurry proves no outage, unless Redis stays silent for one after another.
      const hurried = timeout < redisTimeout && breaker.silence(timeout) < redisTimeout;
      fail(hurried || backlogged ? UNANSWERED : new Error(`no reply in ${timeout} ms`));
    };
    this.turn.underWay++;
    if (timeout === redisTimeout && !signal) this.#alarmAt(sent).watch(pending, pass, fail);
    else within(pending, timeout, signal).then(pass, fail);
  }

  /** Some clients throw rather than reject. */
  #write(key: string, command: Command): Promise<unknown> {
    try {
      return this.driver.send(this.prefixed(key), command);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #succeeded(key: string, breaker: Breaker): void {
    this.diagnosis.worked = true;
    if (breaker.succeeded() && !this.#closed) this.config.report("breaker_closed", key);
    // The breaker of the keys with no known primary is probed no more once the map names one.
    const unrouted = this.#unrouted;
    if (unrouted === undefined || !this.primary(unrouted)) return;
    this.#unrouted = undefined;
    this.#succeeded(unrouted, this.#breakers.get("") as Breaker);
  }

  /** The error to throw for a command that failed. Only an outage counts towards the breaker. */
  async explain(key: string, failure: unknown, call?: Call, names = [key]): Promise<unknown> {
    if (call?.signal?.aborted) return call.signal.reason;
    const cause = failure === UNANSWERED ? unanswered(key) : failure;
    const patience = Math.min(this.config.redisTimeout, call?.remaining() ?? Infinity);
    const mistake = await this.diagnosis.mistakeBehind(cause, this.prefixed(key), patience);
    if (!mistake && cause instanceof ShieldTimeoutError) return cause;
    if (isWrongType(mistake)) mistake.message += ` (for ${listed(names)})`;
    this.config.report("redis_error", key, mistake ?? cause);
    if (mistake) return mistake;
    const opens = !isUnwritable(cause) && this.#breakerOf(key).failed();
    if (opens && this.driver.primary && !this.primary(key)) this.#unrouted = key;
    // A load that ends after `close` finds the client closed too, which is no outage.
    if (opens && !this.#closed) this.config.report("breaker_open", key, cause);
    return new UnavailableError(`Redis is unavailable: ${messageOf(cause)}`, { cause });
  }

  /** The error to throw for a command that missed some primary. No one breaker answers for it. */
  async explainMiss(key: string, error: unknown): Promise<unknown> {
    const named = error instanceof UnavailableError;
    const cause = named ? error.cause : error;
    const { redisTimeout } = this.config;
    const mistake = await this.diagnosis.mistakeBehind(cause, this.prefixed(key), redisTimeout);
    this.config.report("redis_error", key, mistake ?? cause);
    if (mistake || named) return mistake ?? error;
    return new UnavailableError(`Redis is unavailable: ${messageOf(cause)}`, { cause });
  }

  close(): void {
    this.#closed = true;
    this.diagnosis.close();
  }

  #alarmAt(now: number): Alarm {
    if (!this.#alarm || now >= this.#alarm.closesAt)
      this.#alarm = new Alarm(this.config.redisTimeout, now);
    return this.#alarm;
  }

  #breakerOf(key: string): Breaker {
    const primary = this.primary(key);
    let breaker = this.#breakers.get(primary);
    if (!breaker) {
      breaker = new Breaker(this.config.breakerFailures, this.config.breakerCooldown);
      this.#breakers.set(primary, breaker);
    }
    return breaker;
  }

  #explaining(
    key: string,
    answered: Receiver["answered"],
    reject: Receiver["failed"],
    call?: Call,
  ): Receiver {
    return { answered, failed: (error) => this.explain(key, error, call).then(reject, reject) };
  }
}

/** The most keys that an error names. */
const NAMED = 20;

function listed(names: string[]): string {
  const more = names.length > NAMED ? ` or ${names.length - NAMED} more` : "";
  return (
    names
      .slice(0, NAMED)
      .map((name) => quoted(name))
      .join(" or ") + more
  );
}

const unanswered = (key: string) =>
  new ShieldTimeoutError(`Redis did not answer for ${quoted(key)} before the timeout`);
