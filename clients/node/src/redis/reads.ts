// The reads that can be granted a lease.

import { grouped, settled } from "../batches.js";
import type { Call, Keys, Replies } from "../call.js";
import { UnavailableError } from "../errors.js";
import type { Command } from "../link/driver.js";
import { isUnwritable } from "../link/faults.js";
import { guardedItem } from "../policy.js";
import * as commands from "./commands.js";
import type { Inbox, Inboxes } from "./inboxes.js";
import type { Server } from "./server.js";
import type { Ticket, Tickets } from "./tickets.js";

export class Reads {
  constructor(
    private readonly server: Server,
    private readonly tickets: Tickets,
    private readonly inboxes: Inboxes,
  ) {}

  /** Whether the read of this key asks the call's filter itself. */
  asksFilter({ policy: { guard }, kind }: Call, key: string): boolean {
    return !!guard && kind !== "batch" && this.server.slot(key) === this.server.slot(guard.filter);
  }

  /** Every command has ended before one throws, so that all their tokens are on record. */
  read(call: Call, keys: Keys, replies: Replies): Promise<unknown> | undefined {
    if (call.kind !== "batch") return this.#readSlot(call, keys, replies);
    const groups = grouped(keys, (key) => this.server.slot(key));
    return settled(groups.map(async (group) => this.#readSlot(call, group, replies)));
  }

  #readSlot(call: Call, keys: Keys, replies: Replies): Promise<void> | undefined {
    if (call.kind !== "refresh" && !this.server.admits(keys[0])) return undefined;
    // Without an open inbox a hit is served as it is, and would never be refreshed early.
    if (call.policy.beta !== undefined) return this.#openAndSend(call, keys, replies);
    return this.#send(call, keys, replies, this.inboxes.isUsable(keys[0]));
  }

  async #openAndSend(call: Call, keys: Keys, replies: Replies): Promise<void> {
    return this.#send(call, keys, replies, (await this.inboxes.open(keys[0], call)) ?? false);
  }

  /** `inbox` is `true` for one that may or may not be open. */
  async #send(call: Call, keys: Keys, replies: Replies, inbox: Inbox | boolean): Promise<void> {
    const tickets = inbox ? keys.map((key) => this.tickets.issue(key)) : [];
    const doubtful = this.inboxes.mayLinger(keys[0]);
    let answer: unknown;
    try {
      answer = await this.server.send(keys[0], this.#spell(call, keys, tickets[0]), call);
    } catch (error) {
      const unavailable = error instanceof UnavailableError;
      if (!unavailable || !isUnwritable(error.cause)) this.tickets.withdraw(tickets);
      else for (const { number } of tickets) this.tickets.forget(number);
      if (unavailable && call.kind !== "refresh") return;
      throw error;
    }
    const unserved: string[] = [];
    keys.forEach((key, at) => {
      const fields = call.kind === "batch" ? (answer as unknown[])[at] : answer;
      // One key's error in a batch is that key's alone.
      if (fields instanceof Error) this.server.config.report("redis_error", key, fields);
      const reply = commands.parseReply(fields);
      const ticket = tickets[at];
      if (ticket && doubtful && reply.state === "pending") {
        this.tickets.withdraw([ticket]);
        reply.state = "noinbox";
      }
      const outcome = ticket ? this.tickets.answer(call, ticket, reply) : call.accept(key, reply);
      if (outcome.state === "noinbox") unserved.push(key);
      else replies.set(key, outcome);
    });
    if (unserved.length === 0) return;
    if (typeof inbox === "object") this.inboxes.missed(keys[0], inbox);
    await this.#openAndSend(call, unserved as Keys, replies);
  }

  #spell(call: Call, keys: Keys, ticket: Ticket | undefined): Command {
    const { server } = this;
    const { guard } = call.policy;
    const [key] = keys;
    let read: Command;
    if (call.kind === "batch") read = commands.readMany(keys.map((each) => server.prefixed(each)));
    else if (guard && this.asksFilter(call, key)) {
      const filter = server.prefixed(guard.filter);
      read = commands.guardedRead(server.prefixed(key), filter, guardedItem(guard, key));
    } else read = commands.read(server.prefixed(key));
    return commands.withReadOptions(read, call, this.tickets.inboxId, ticket?.number);
  }
}
