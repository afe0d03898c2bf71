// Commands on the user's client. None of them blocks, so none holds up a hit or a fill.

import { performance } from "node:perf_hooks";
import slotOf from "cluster-key-slot";
import type { Call } from "../call.js";
import { messageOf, quoted, ShieldTimeoutError, UnavailableError } from "../errors.js";
import { type Arg, type Command, type Driver, ignore } from "../link/driver.js";
import { Diagnosis, isClientTimeout, isUnwritable } from "../link/faults.js";
import type { Config } from "../policy.js";
import { LATE, within } from "../timing.js";
import { Breaker } from "./breaker.js";

export class Server {
  /** One for each primary, so that a dead shard sends only its own keys to the origin. */
  readonly #breakers = new Map<string, Breaker>();
  readonly diagnosis: Diagnosis;
  #closed = false;

  constructor(
    readonly driver: Driver,
    readonly config: Config,
  ) {
    this.diagnosis = new Diagnosis(driver);
  }

  /** The key as the server knows it: after the client's prefix, and then the shield's. */
  prefixed(key: string): Arg {
    const { prefix } = this.driver;
    const name = this.config.prefix + key;
    if (!prefix) return name;
    return typeof prefix === "string" ? prefix + name : Buffer.concat([prefix, Buffer.from(name)]);
  }

  slot(key: string): number {
    return this.driver.primary ? slotOf(this.prefixed(key)) : 0;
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

  /** As `send`, with no answer if Redis is unavailable or the breaker is open. */
  async attempt(key: string, command: Command, call?: Call): Promise<unknown> {
    if (!this.admits(key)) return undefined;
    return this.send(key, command, call).catch((error) => {
      if (!(error instanceof UnavailableError)) throw error;
    });
  }

  /** Throws `UnavailableError` if Redis can't answer. A read names its call. */
  async send(key: string, command: Command, call?: Call): Promise<unknown> {
    const { redisTimeout } = this.config;
    const timeout = Math.min(redisTimeout, call?.policy.timeout ?? Infinity);
    const breaker = this.#breakerOf(key);
    const sent = performance.now();
    const pending = this.driver.send(this.prefixed(key), command);
    const left = () => Math.min(timeout, call?.remaining() ?? Infinity);
    try {
      let answer = await within(pending, timeout, call?.signal);
      while (answer === LATE && left() > 0 && breaker.isBacklogged(sent, timeout / 2)) {
        answer = await within(pending, left(), call?.signal);
      }
      if (answer === LATE) {
        pending.then(() => breaker.heard(sent), ignore);
        // A caller in a hurry proves no outage, unless Redis stays silent for one after another.
        const hurried = timeout < redisTimeout && breaker.silence(timeout) < redisTimeout;
        if (hurried || breaker.isBacklogged(sent, timeout / 2)) throw unanswered(key);
        throw new Error(`no reply in ${timeout} ms`);
      }
      this.diagnosis.worked = true;
      breaker.heard(sent);
      if (breaker.succeeded() && !this.#closed) this.config.report("breaker_closed", key);
      return answer;
    } catch (error) {
      call?.signal?.throwIfAborted();
      const half = (performance.now() - sent) / 2;
      const behind = call && isClientTimeout(error) && breaker.isBacklogged(sent, half);
      throw await this.#explain(key, behind ? unanswered(key) : error, left());
    }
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

  #breakerOf(key: string): Breaker {
    const primary = this.primary(key);
    let breaker = this.#breakers.get(primary);
    if (!breaker) {
      breaker = new Breaker(this.config.breakerFailures, this.config.breakerCooldown);
      this.#breakers.set(primary, breaker);
    }
    return breaker;
  }

  /** The error to throw for a command that failed. Only an outage counts towards the breaker. */
  async #explain(key: string, cause: unknown, patience: number): Promise<unknown> {
    const mistake = await this.diagnosis.mistakeBehind(cause, this.prefixed(key), patience);
    if (!mistake && cause instanceof ShieldTimeoutError) return cause;
    this.config.report("redis_error", key, mistake ?? cause);
    if (mistake) return mistake;
    const opens = !isUnwritable(cause) && this.#breakerOf(key).failed();
    // A load that ends after `close` finds the client closed too, which is no outage.
    if (opens && !this.#closed) this.config.report("breaker_open", key, cause);
    return new UnavailableError(`Redis is unavailable: ${messageOf(cause)}`, { cause });
  }
}

const unanswered = (key: string) =>
  new ShieldTimeoutError(`Redis did not answer for ${quoted(key)} before the timeout`);
