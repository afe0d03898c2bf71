// Commands on the user's client. None of them blocks, so none holds up a hit or a fill.

import slotOf from "cluster-key-slot";
import { Breaker } from "./breaker.js";
import { type Call, parseReply, type Reply, replyOf } from "./call.js";
import { ModuleMissingError, quoted, ShieldTimeoutError, UnavailableError } from "./errors.js";
import type { Report } from "./events.js";
import type { Arg, Command, Link } from "./link.js";
import { type Config, guardedItem } from "./options.js";
import { LATE, within } from "./timing.js";

/** The most keys or items in one command. */
export const BATCH = 500;

/** Replies that blame the command or the credentials. Any other failure is an outage. */
const REFUSAL = /^(ERR(?! max number of clients)|WRONGTYPE|NOPERM|NOAUTH|WRONGPASS|CROSSSLOT) /;

/** The items that agree on `by`, in runs of at most `BATCH`. */
export function grouped<T>(items: T[], by: (item: T) => unknown): [T, ...T[]][] {
  const runs: [T, ...T[]][] = [];
  const open = new Map<unknown, [T, ...T[]]>();
  for (const item of items) {
    const group = by(item);
    const run = open.get(group);
    if (run && run.length < BATCH) {
      run.push(item);
    } else {
      const fresh: [T] = [item];
      open.set(group, fresh);
      runs.push(fresh);
    }
  }
  return runs;
}

/** Whether the server refused for memory. */
const isFull = (error: unknown) => error instanceof Error && error.message.startsWith("OOM ");

/** Throws only when every read has ended, so that all their tokens are on record. */
async function settled(reads: Promise<void>[]): Promise<void> {
  for (const result of await Promise.allSettled(reads)) {
    if (result.status === "rejected") throw result.reason;
  }
}

export class Server {
  readonly #breaker: Breaker;

  constructor(
    readonly link: Link,
    private readonly config: Config,
    private readonly report: Report,
  ) {
    this.#breaker = new Breaker(config.breakerFailures, config.breakerCooldown);
  }

  /** The key as the server knows it. */
  prefixed(key: string): Arg {
    const { prefix } = this.link;
    if (!prefix) return key;
    return typeof prefix === "string" ? prefix + key : Buffer.concat([prefix, Buffer.from(key)]);
  }

  /** Whether the read of this key asks the call's filter itself. */
  guards(call: Call, key: string): boolean {
    const { guard } = call.policy;
    return guard !== undefined && !call.batch && this.#slot(key) === this.#slot(guard.filter);
  }

  readCommand(call: Call, key: string): Command {
    const { guard, read } = call.policy;
    if (!guard || !this.guards(call, key)) return ["CACHE.GETLOCK", this.prefixed(key), ...read];
    const filter = this.prefixed(guard.filter);
    return ["CACHE.GETGUARD", this.prefixed(key), filter, guardedItem(guard, key), ...read];
  }

  /** Like `ask`, but answers `down` when Redis can't, or the breaker is open. */
  async read(call: Call, key: string, command: Command): Promise<Reply> {
    if (!this.admits(key)) return replyOf("down");
    try {
      return call.accept(key, parseReply(await this.send(key, command, call, [key])));
    } catch (error) {
      if (error instanceof UnavailableError) return replyOf("down");
      throw error;
    }
  }

  /** A read that has no fallback. */
  async ask(call: Call, key: string, ...options: string[]): Promise<Reply> {
    const command: Command = [...this.readCommand(call, key), ...options];
    return call.accept(key, parseReply(await this.send(key, command, call, [key])));
  }

  async readMany(call: Call, keys: string[]): Promise<Map<string, Reply>> {
    const replies = new Map(keys.map((key) => [key, replyOf("down")]));
    const read = async (batch: [string, ...string[]]): Promise<void> => {
      const names = batch.map((key) => this.prefixed(key));
      const command: Command = ["CACHE.MGETLOCK", `${batch.length}`, ...names, ...call.policy.read];
      try {
        const answer = (await this.send(batch[0], command, call, batch)) as unknown[];
        for (const [at, key] of batch.entries()) {
          replies.set(key, call.accept(key, parseReply(answer[at])));
        }
      } catch (error) {
        if (!(error instanceof UnavailableError)) throw error;
        // One miss fails a whole batch, though a full server would serve its hits.
        if (batch.length > 1 && isFull(error.cause)) await settled(batch.map((key) => read([key])));
      }
    };
    const batches = grouped(keys, (key) => this.#slot(key)).filter(([key]) => this.admits(key));
    await settled(batches.map(read));
    return replies;
  }

  admits(key: string): boolean {
    return !this.#breaker.troubled || this.#breaker.admits(this.#primary(key));
  }

  /** A command whose first argument is the key. Throws `UnavailableError` if Redis can't answer. */
  command(name: string, key: string, ...args: Arg[]): Promise<unknown> {
    return this.send(key, [name, this.prefixed(key), ...args]);
  }

  private async send(key: string, command: Command, reader?: Call, keys?: string[]) {
    const timeout = Math.min(this.config.redisTimeout, reader?.policy.timeout ?? Infinity);
    const pending = this.link.send(this.prefixed(key), command);
    try {
      const answer = await within(pending, timeout, reader?.signal);
      if (answer === LATE) throw this.#late(key, timeout);
      if (this.#breaker.troubled && this.#breaker.succeeded(this.#primary(key))) {
        this.report("breaker_closed", key);
      }
      return answer;
    } catch (error) {
      if (keys) this.#releaseLate(pending, command, keys);
      reader?.signal?.throwIfAborted();
      throw error instanceof ShieldTimeoutError ? error : this.#explain(key, error);
    }
  }

  /** A caller in a hurry proves no outage, unless Redis stays silent for one after another. */
  #late(key: string, waited: number): Error {
    const { redisTimeout } = this.config;
    if (waited < redisTimeout && this.#breaker.silence(this.#primary(key), waited) < redisTimeout) {
      return new ShieldTimeoutError(`Redis did not answer for ${quoted(key)} before the timeout`);
    }
    return new Error(`no reply in ${waited} ms`);
  }

  /** A read that was given up on can still be granted a lease, which nobody would use. */
  #releaseLate(pending: Promise<unknown>, [name]: Command, keys: string[]): void {
    const release = (answer: unknown) => {
      const replies = name === "CACHE.MGETLOCK" ? (answer as unknown[]) : [answer];
      const releases = keys.map((key, at) => {
        const { token } = parseReply(replies[at]);
        return token && this.command("CACHE.RELEASE", key, token);
      });
      return Promise.all(releases);
    };
    pending.then(release).catch(() => {});
  }

  #slot(key: string): number {
    return this.link.primary ? slotOf(this.prefixed(key)) : 0;
  }

  #primary(key: string): string {
    return this.link.primary?.(this.#slot(key)) ?? "";
  }

  /** The error to throw for one of the client's. An outage counts towards the breaker. */
  #explain(key: string, cause: unknown): unknown {
    this.report("redis_error", key, cause);
    const message = cause instanceof Error ? cause.message : String(cause);
    if (message.startsWith("ERR unknown command")) {
      return new ModuleMissingError(
        "the server has no CACHE.* commands: start it with --loadmodule libcacheshield.so",
        { cause },
      );
    }
    if (REFUSAL.test(message)) return cause;
    // A full server still serves hits, so the breaker stays closed.
    if (!isFull(cause) && this.#breaker.failed(this.#primary(key))) {
      this.report("breaker_open", key, cause);
    }
    return new UnavailableError(`Redis is unavailable: ${message}`, { cause });
  }
}
