// The reads that can be granted a lease.

import { grouped, settled } from "../batches.js";
import type { Call, Keys, ReplySink } from "../call.js";
import { UnavailableError } from "../errors.js";
import { isRefusal, isUnwritable } from "../link/faults.js";
import { guardedItem } from "../policy.js";
import { abortable } from "../timing.js";
import * as commands from "./commands.js";
import type { Inbox, Inboxes } from "./inboxes.js";
import type { Server } from "./server.js";
import type { Tickets } from "./tickets.js";
import { type Read, type Trip, Trips } from "./trips.js";

/**
 * After this many hits in a row, a lone read is sent as a glance. That saves a hit a few hundredths of a
 * round trip, and costs anything else a whole one.
 */
const HITS_TO_GLANCE = 100;

export class Reads {
  readonly #trips: Trips;
  #hitsInARow = 0;

  constructor(
    private readonly server: Server,
    private readonly tickets: Tickets,
    private readonly inboxes: Inboxes,
  ) {
    this.#trips = new Trips(server, tickets, inboxes);
  }

  /** Whether the read of this key asks the call's filter itself. */
  asksFilter({ policy: { guard }, kind }: Call, key: string): boolean {
    return !!guard && kind !== "batch" && this.server.slot(key) === this.server.slot(guard.filter);
  }

  /** Every command has ended before one throws, so that all their tokens are on record. */
  read(call: Call, keys: Keys, replies: ReplySink): Promise<unknown> | undefined {
    if (call.kind !== "batch") return this.#readSlot(call, keys, replies);
    const groups = grouped(keys, (key) => this.server.slot(key));
    return settled(groups.map(async (group) => this.#readSlot(call, group, replies)));
  }

  #readSlot(call: Call, keys: Keys, replies: ReplySink): Promise<void> | undefined {
    if (call.kind !== "refresh" && !this.server.admits(keys[0])) return undefined;
    // Without an open inbox a hit is served as it is, and would never be refreshed early.
    if (call.policy.beta !== undefined) return this.#openAndSend(call, keys, replies, true);
    return this.#send(call, keys, replies, this.inboxes.isUsable(keys[0]));
  }

  /** A `first` read names the inbox even if it isn't open yet, so that it can be withdrawn. */
  async #openAndSend(call: Call, keys: Keys, replies: ReplySink, first = false): Promise<void> {
    const inbox = await this.inboxes.open(keys[0], call);
    return this.#send(call, keys, replies, inbox ?? (first && this.inboxes.isUsable(keys[0])));
  }

  /** `inbox` is `true` for one that may or may not be open. */
  #send(
    call: Call,
    keys: Keys,
    replies: ReplySink,
    inbox: Inbox | boolean,
    alone = false,
  ): Promise<void> {
    const { guard } = call.policy;
    const item = guard && this.asksFilter(call, keys[0]) ? guardedItem(guard, keys[0]) : undefined;
    const glances = inbox === true && item === undefined && this.#expectsHit(call);
    const read: Read = { call, keys, item, glances, tickets: undefined, offset: 0 };
    const trip = alone ? this.#trips.alone(read, !!inbox) : this.#trips.join(read, !!inbox);
    const listening = this.inboxes.forCopies(keys[0]);
    return abortable(trip.answers, call.signal).then(
      (answers) => {
        const unserved = this.#take(read, trip, answers, replies, listening);
        if (!unserved) return undefined;
        if (typeof inbox === "object") this.inboxes.missed(keys[0], inbox);
        return this.#openAndSend(call, unserved, replies);
      },
      (error) => {
        const shared = trip.reads.length > 1 && isRefusal(error) && !call.signal?.aborted;
        if (!shared) return this.#fail(read, error);
        // The command granted nothing, and may have been refused for another call's key.
        for (const { number } of read.tickets ?? []) this.tickets.forget(number);
        return this.#send(call, keys, replies, inbox, true);
      },
    );
  }

  /** A glance brings neither an early refresh nor leave to copy. */
  #expectsHit({ kind, policy }: Call): boolean {
    if (this.#hitsInARow < HITS_TO_GLANCE) return false;
    return kind === "single" && policy.beta === undefined && this.server.config.localSize === 0;
  }

  /** Puts the read's answers in `replies`, and returns the keys that need an open inbox, if any. */
  #take(
    read: Read,
    trip: Trip,
    answers: unknown[],
    replies: ReplySink,
    listening: Inbox | undefined,
  ): Keys | undefined {
    const { call, keys } = read;
    let unserved: Keys | undefined;
    for (let at = 0; at < keys.length; at++) {
      const key = keys[at] as string;
      const fields = answers[read.offset + at];
      // One key's error in a batch is that key's alone.
      if (fields instanceof Error) this.server.config.report("redis_error", key, fields);
      const reply = commands.parseReply(fields);
      const isHit = reply.state === "hit" || reply.state === "null";
      this.#hitsInARow = isHit ? Math.min(this.#hitsInARow + 1, HITS_TO_GLANCE) : 0;
      const offer = commands.parseOffer(fields);
      if (offer) reply.permit = this.inboxes.permit(key, offer, listening);
      const ticket = read.tickets?.[at];
      if (ticket && trip.doubtful && reply.state === "pending") {
        this.tickets.withdraw([ticket]);
        reply.state = "noinbox";
      }
      const outcome = ticket ? this.tickets.answer(call, ticket, reply) : call.accept(key, reply);
      if (outcome.state !== "noinbox") replies.set(key, outcome);
      else if (unserved) unserved.push(key);
      else unserved = [key];
    }
    return unserved;
  }

  /** Ends the read's tickets. In an outage its keys stay `down`. */
  async #fail({ call, keys, tickets = [], item }: Read, cause: unknown): Promise<void> {
    if (!isUnwritable(cause)) this.tickets.withdraw(tickets);
    else for (const { number } of tickets) this.tickets.forget(number);
    const { guard } = call.policy;
    const names = guard && item !== undefined ? [...keys, guard.filter] : keys;
    const error = await this.server.explain(keys[0], cause, call, names);
    if (!(error instanceof UnavailableError) || call.kind === "refresh") throw error;
  }
}
