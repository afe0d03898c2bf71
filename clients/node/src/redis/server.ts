// Commands on the user's client. None of them blocks, so none holds up a hit or a fill.

import slotOf from "cluster-key-slot";
import { grouped, settled } from "../batches.js";
import { type Call, type Reply, replyOf } from "../call.js";
import { messageOf, quoted, ShieldTimeoutError, UnavailableError } from "../errors.js";
import type { Report } from "../events.js";
import type { Arg, Command, Link } from "../link.js";
import { type Config, guardedItem } from "../policy.js";
import { LATE, within } from "../timing.js";
import { Breaker } from "./breaker.js";
import * as commands from "./commands.js";

export class Server {
  readonly #breaker: Breaker;
  /** The errors that stand for a refusal for memory. */
  readonly #full = new WeakSet<UnavailableError>();

  constructor(
    readonly link: Link,
    private readonly config: Config,
    private readonly report: Report,
  ) {
    this.#breaker = new Breaker(config.breakerFailures, config.breakerCooldown);
  }

  /** The key as the server knows it: after the client's prefix, and then the shield's. */
  prefixed(key: string): Arg {
    const { prefix } = this.link;
    const name = this.config.prefix + key;
    if (!prefix) return name;
    return typeof prefix === "string" ? prefix + name : Buffer.concat([prefix, Buffer.from(name)]);
  }

  /** Whether the read of this key asks the call's filter itself. */
  guards(call: Call, key: string): boolean {
    const { guard } = call.policy;
    return guard !== undefined && !call.batch && this.#slot(key) === this.#slot(guard.filter);
  }

  readCommand(call: Call, key: string): Command {
    const { guard } = call.policy;
    if (!guard || !this.guards(call, key)) return commands.read(this.prefixed(key), call);
    const filter = this.prefixed(guard.filter);
    return commands.guardedRead(this.prefixed(key), filter, guardedItem(guard, key), call);
  }

  /** Like `ask`, but answers `down` when Redis can't, or the breaker is open. */
  async read(call: Call, key: string, command: Command): Promise<Reply> {
    if (!this.admits(key)) return replyOf("down");
    try {
      return call.accept(key, commands.parseReply(await this.#send(key, command, call, [key])));
    } catch (error) {
      if (error instanceof UnavailableError) return replyOf("down");
      throw error;
    }
  }

  /** A read that has no fallback. */
  async ask(call: Call, key: string, command: Command): Promise<Reply> {
    return call.accept(key, commands.parseReply(await this.#send(key, command, call, [key])));
  }

  async readMany(call: Call, keys: string[]): Promise<Map<string, Reply>> {
    const replies = new Map(keys.map((key) => [key, replyOf("down")]));
    const read = async (batch: [string, ...string[]]): Promise<void> => {
      const names = batch.map((key) => this.prefixed(key));
      const command = commands.readMany(names, call);
      try {
        const answer = (await this.#send(batch[0], command, call, batch)) as unknown[];
        for (const [at, key] of batch.entries()) {
          replies.set(key, call.accept(key, commands.parseReply(answer[at])));
        }
      } catch (error) {
        if (!(error instanceof UnavailableError)) throw error;
        // One miss fails a whole batch, though a full server would serve its hits.
        if (batch.length > 1 && this.#full.has(error)) {
          await settled(batch.map((key) => read([key])));
        }
      }
    };
    const batches = grouped(keys, (key) => this.#slot(key)).filter(([key]) => this.admits(key));
    // Every read must have ended before one throws, so that all their tokens are on record.
    await settled(batches.map(read));
    return replies;
  }

  admits(key: string): boolean {
    return !this.#breaker.troubled || this.#breaker.admits(this.primary(key));
  }

  primary(key: string): string {
    return this.link.primary?.(this.#slot(key)) ?? "";
  }

  /** Sends a command on one key. Throws `UnavailableError` if Redis can't answer. */
  run<Args extends unknown[]>(
    spell: (key: Arg, ...args: Args) => Command,
    key: string,
    ...args: Args
  ): Promise<unknown> {
    return this.#send(key, spell(this.prefixed(key), ...args));
  }

  async #send(key: string, command: Command, reader?: Call, keys?: string[]): Promise<unknown> {
    const timeout = Math.min(this.config.redisTimeout, reader?.policy.timeout ?? Infinity);
    const pending = this.link.send(this.prefixed(key), command);
    try {
      const answer = await within(pending, timeout, reader?.signal);
      if (answer === LATE) throw this.#late(key, timeout);
      if (this.#breaker.troubled && this.#breaker.succeeded(this.primary(key))) {
        this.report("breaker_closed", key);
      }
      return answer;
    } catch (error) {
      if (keys) this.#releaseLate(pending, command, keys);
      reader?.signal?.throwIfAborted();
      throw await this.#explain(key, error, Math.min(timeout, reader?.remaining() ?? Infinity));
    }
  }

  /** A caller in a hurry proves no outage, unless Redis stays silent for one after another. */
  #late(key: string, waited: number): Error {
    const { redisTimeout } = this.config;
    if (waited < redisTimeout && this.#breaker.silence(this.primary(key), waited) < redisTimeout) {
      return new ShieldTimeoutError(`Redis did not answer for ${quoted(key)} before the timeout`);
    }
    return new Error(`no reply in ${waited} ms`);
  }

  /** A read that was given up on can still be granted a lease, which nobody would use. */
  #releaseLate(pending: Promise<unknown>, command: Command, keys: string[]): void {
    const release = (answer: unknown) => {
      const releases = commands
        .parseReplies(command, answer)
        .map(({ token }, at) => token && this.run(commands.release, keys[at] as string, token));
      return Promise.all(releases);
    };
    pending.then(release).catch(() => {});
  }

  #slot(key: string): number {
    return this.link.primary ? slotOf(this.prefixed(key)) : 0;
  }

  /** The error to throw for a command that failed. An outage counts towards the breaker. */
  async #explain(key: string, failure: unknown, patience: number): Promise<unknown> {
    const { kind, error: cause } = await this.link.diagnose(failure, this.prefixed(key), patience);
    if (kind !== "setup" && failure instanceof ShieldTimeoutError) return failure;
    this.report("redis_error", key, cause);
    if (kind === "setup") return cause;
    const error = new UnavailableError(`Redis is unavailable: ${messageOf(cause)}`, { cause });
    // A full server still serves hits, so the breaker stays closed.
    if (kind === "full") this.#full.add(error);
    else if (this.#breaker.failed(this.primary(key))) this.report("breaker_open", key, cause);
    return error;
  }
}
