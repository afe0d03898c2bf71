// Waiting for somebody else's load, in this process or another.
//
// Each key's pilot blocks on a line. Without a free line it asks again when the server's hint says.
// The server decides who loads next and who gets a voided fill.

import { type Call, type Reply, tick } from "../call.js";
import type { Report } from "../events.js";
import { type Flight, Flights } from "../flights.js";
import type { Command } from "../link.js";
import type { Config } from "../policy.js";
import { LATE, within } from "../timing.js";
import { Breaker } from "./breaker.js";
import * as commands from "./commands.js";
import { Lines } from "./lines.js";
import type { Server } from "./server.js";

/** The longest single block, in milliseconds. */
const SLICE = 2000;

/** Only callers that would send the same command may share its reply. */
const nameOf = (command: Command) => JSON.stringify(command);

export class Waiting {
  readonly lines: Lines;
  readonly #flights = new Flights<Reply>();
  /** For lines that keep failing while the user's client works, as at `maxclients`. */
  readonly #breaker: Breaker;

  constructor(
    private readonly server: Server,
    private readonly config: Config,
    private readonly report: Report,
  ) {
    this.#breaker = new Breaker(config.breakerFailures, config.breakerCooldown);
    this.lines = new Lines(server.link, config.waitConnections);
  }

  /** The first reply after `last` that needs no more waiting. */
  wait(call: Call, key: string, last: Reply): Promise<Reply> {
    const command = this.server.readCommand(call, key);
    let { state } = last;
    let due = performance.now() + last.ms;
    return this.#flights.share(nameOf(command), call, key, async (flight) => {
      while (!flight.landed) {
        flight.state = state;
        if (!call.remaining()) throw call.expired(key, state);
        let sent = tick();
        let reply = state === "wait" ? await this.#block(call, key, command) : undefined;
        if (!reply) {
          const pause = Math.max(0, Math.min(due - performance.now(), call.remaining()));
          if (await flight.lands(pause, call.signal)) break;
          if (!call.remaining()) continue;
          sent = tick();
          reply = await this.server.read(call, key, command);
        }
        if (reply.state === "miss" && !flight.open) {
          // This process has just loaded the key, though the value is already gone again.
          await flight.lands(call.remaining(), call.signal);
          if (call.began < flight.asOf) break;
        }
        if (!["wait", "busy", "again"].includes(reply.state)) {
          if (!reply.token) await this.#passOn(flight, call, key, command, reply, sent);
          return reply;
        }
        state = reply.state;
        due = performance.now() + reply.ms;
      }
      return undefined;
    });
  }

  /** The callers that wait for the key here, for this process's own load to answer. */
  claim(call: Call, key: string): Flight<Reply> | undefined {
    return this.#flights.claim(nameOf(this.server.readCommand(call, key)));
  }

  /** One slice on a line. Nothing if there is no line, it broke, or the server didn't block. */
  async #block(call: Call, key: string, command: Command): Promise<Reply | undefined> {
    const line = this.#breaker.admits("") && this.lines.take();
    if (!line) return undefined;
    const began = performance.now();
    const length = Math.ceil(Math.min(SLICE, call.remaining()));
    const pending = line.send(this.server.prefixed(key), commands.blocking(command, length));
    const grace = Math.min(this.config.redisTimeout, call.policy.timeout);
    let fields: unknown;
    try {
      fields = await within(pending, length + grace, call.signal);
      if (fields === LATE) throw new Error("no reply on a waiting connection");
    } catch (error) {
      this.lines.discard(line);
      if (!call.signal?.aborted && this.#breaker.failed("")) this.report("redis_error", key, error);
      // The user's client reads next, and reports an outage.
      return undefined;
    }
    this.#breaker.succeeded("");
    const reply = call.accept(key, commands.parseReply(fields), line);
    if (!reply.token) this.lines.giveBack(line);
    return reply.state === "wait" && performance.now() - began < length / 2 ? undefined : reply;
  }

  async #passOn(
    flight: Flight<Reply>,
    call: Call,
    key: string,
    command: Command,
    reply: Reply,
    sent: number,
  ): Promise<void> {
    const isFresh = ({ state, ms }: Reply) => (state === "hit" || state === "null") && ms !== 0;
    let [outcome, asOf] = [reply, reply.state === "down" ? tick() : sent];
    if (isFresh(reply) && flight.open && flight.newest > sent) {
      // Callers joined during the block. One more read spares them all a second flight.
      const asked = tick();
      const get = commands.get(this.server.prefixed(key), true);
      const again = await this.server.read(call, key, get);
      if (isFresh(again)) [outcome, asOf] = [again, asked];
    }
    if (flight.open) this.#flights.claim(nameOf(command))?.land(outcome, asOf);
  }
}
