// A ticket names one read of one key, so that its answer can come later, in an inbox.

import { randomBytes } from "node:crypto";
import { type Call, type Replies, type Reply, replyOf } from "../call.js";
import { within } from "../timing.js";
import * as commands from "./commands.js";
import { Numbered } from "./numbered.js";
import type { Server } from "./server.js";

export interface Ticket {
  readonly number: number;
  readonly key: string;
  /** The answer, once there is one. A delivery can overtake the read's own `pending`. */
  reply?: Reply;
  /** Both are set when the read answers `pending`. */
  primary?: string;
  waiter?: Waiter;
}

/** The tickets of one call that were answered `pending`. */
class Waiter {
  readonly unanswered = new Set<Ticket>();
  readonly answered: Ticket[] = [];
  wake = () => {};
}

const READ_AGAIN = replyOf("wait");

export class Tickets {
  /** The same on every primary, since a client resends a command to another after a redirect. */
  readonly inboxId = randomBytes(16).toString("base64url");
  /** The tickets that await an answer or hold a lease. */
  readonly #live = new Numbered<Ticket>();
  readonly #waiters = new WeakMap<Call, Waiter>();
  #issued = 0;

  constructor(private readonly server: Server) {}

  /** Numbers are consecutive, and never used again. */
  issue(key: string): Ticket {
    const ticket = { number: this.#issued++, key, reply: undefined };
    this.#live.add(ticket);
    return ticket;
  }

  /** Takes the read's own reply, and returns the one for the call to act on. */
  answer(call: Call, ticket: Ticket, reply: Reply): Reply {
    if (reply.state !== "pending") return this.#redeem(call, ticket, reply);
    if (ticket.reply) return this.#redeem(call, ticket, ticket.reply);
    ticket.primary = this.server.primary(ticket.key);
    ticket.waiter = this.#waiters.get(call) ?? new Waiter();
    ticket.waiter.unanswered.add(ticket);
    this.#waiters.set(call, ticket.waiter);
    return reply;
  }

  /** False if nobody wants it. */
  deliver(number: number, reply: Reply): boolean {
    const ticket = this.#live.get(number);
    if (!ticket || ticket.reply) return ticket !== undefined;
    ticket.reply = reply;
    if (!reply.token) this.forget(number);
    ticket.waiter?.unanswered.delete(ticket);
    ticket.waiter?.answered.push(ticket);
    ticket.waiter?.wake();
    return true;
  }

  /** What has been delivered to the call since it last asked. It waits up to `ms` for something. */
  async wait(call: Call, ms: number): Promise<Replies> {
    const waiter = this.#waiters.get(call) ?? new Waiter();
    if (ms > 0 && waiter.answered.length === 0) {
      const delivery = new Promise<void>((resolve) => {
        waiter.wake = resolve;
      });
      await within(delivery, ms, call.signal);
    }
    const tickets = waiter.answered.splice(0);
    return new Map(tickets.map((t) => [t.key, this.#redeem(call, t, t.reply as Reply)]));
  }

  /** The primary's inbox is gone, so its callers must read again. */
  lose(lost: string): void {
    for (const { number, key, primary = this.server.primary(key) } of this.#live.values()) {
      if (primary === lost) this.deliver(number, READ_AGAIN);
    }
  }

  /** Withdraws the call's waits, and the leases that it hasn't collected. */
  withdrawAll(call: Call): void {
    const waiter = this.#waiters.get(call);
    if (!waiter) return;
    const tickets = [...waiter.unanswered, ...waiter.answered.filter((t) => t.reply?.token)];
    for (const ticket of tickets) {
      this.deliver(ticket.number, READ_AGAIN);
      ticket.reply = READ_AGAIN;
    }
    this.withdraw(tickets);
  }

  /** Ends waits and leases, with one command for each run of numbers on a primary. */
  withdraw(tickets: Ticket[]): void {
    let count = 0;
    for (const [at, { number, key }] of tickets.entries()) {
      this.forget(number);
      const next = tickets[at + 1];
      const adjoins =
        next?.number === number + 1 && this.server.primary(next.key) === this.server.primary(key);
      if (++count < commands.MOST_WITHDRAWN && adjoins) continue;
      this.server.notify(key, commands.withdraw(this.inboxId, number + 1 - count, count));
      count = 0;
    }
  }

  /** For a ticket that has ended on the server. */
  forget(number: number): void {
    this.#live.delete(number);
  }

  #redeem(call: Call, ticket: Ticket, reply: Reply): Reply {
    ticket.reply = reply;
    // A read that the client resent can bring its token twice, and the second must not end it.
    if (!reply.token) this.forget(ticket.number);
    else if (!this.#live.get(ticket.number)) this.#live.add(ticket);
    call.accept(ticket.key, reply, ticket.number);
    // The server has judged that the line won't reach this caller in time.
    return reply.state === "busy" ? replyOf("refused") : reply;
  }
}
