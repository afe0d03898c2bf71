// The reads of one turn of the event loop, gathered into as few commands as their options allow.

import type { Call, Keys } from "../call.js";
import type { Arg, Command } from "../link/driver.js";
import * as commands from "./commands.js";
import type { Inboxes } from "./inboxes.js";
import type { Receiver, Server } from "./server.js";
import type { Ticket, Tickets } from "./tickets.js";

/** The most calls in one command. */
const MOST_SHARING = 128;
/** A reply must come whole within `redisTimeout`, so calls share less while values are large. */
const MOST_BYTES = 1 << 20;
/** How many of a slot's latest trips a read tries to join. */
const MOST_OPEN = 8;

/** One call's part of a trip. */
export interface Read {
  readonly call: Call;
  readonly keys: Keys;
  /** The item to look up in the call's filter, if the read does that itself. */
  readonly item: Arg | undefined;
  /** Whether to send it as a glance, if it turns out to travel alone. */
  readonly glances: boolean;
  /** Given when the trip leaves. */
  tickets: Ticket[] | undefined;
  /** Where its keys begin among the trip's. */
  offset: number;
}

/** One command, and the reads that it serves. */
export class Trip implements Receiver {
  #resolve!: (answers: unknown[]) => void;
  failed!: (error: unknown) => void;
  late: Receiver["late"];
  /** One for each key. */
  readonly answers = new Promise<unknown[]>((resolve, reject) => {
    this.#resolve = resolve;
    this.failed = reject;
  });
  /** Whether its command is a batch. */
  many = false;
  /** Whether the server may have held an inbox that nobody reads, when the trip left. */
  doubtful = false;

  constructor(
    readonly reads: [Read, ...Read[]],
    readonly slot: number,
    readonly ticketed: boolean,
    private readonly sizes: Sizes,
  ) {}

  listed(answer: unknown): unknown[] {
    if (!this.many) return [answer];
    return Array.isArray(answer) ? answer : [];
  }

  answered(answer: unknown): void {
    const answers = this.listed(answer);
    this.sizes.note(answers);
    this.#resolve(answers);
  }
}

class Sizes {
  /** Of the recent values. */
  largest = 0;

  note(answers: unknown[]): void {
    this.largest >>= 1;
    for (const each of answers) this.largest = Math.max(this.largest, commands.sizeOf(each));
  }
}

const isWanted = ({ call }: Read) => !call.signal?.aborted;

/** Whether one command can ask for both. Deadlines may differ by a thousandth of the timeout. */
function agree(one: Call, other: Call): boolean {
  const { policy } = one;
  return (
    one.fresh === other.fresh &&
    policy.timeout === other.policy.timeout &&
    Math.abs(one.deadline - other.deadline) <= Math.max(1, policy.timeout / 1000) &&
    policy.lease === other.policy.lease &&
    policy.beta === other.policy.beta &&
    one.limit?.name === other.limit?.name &&
    one.limit?.loads === other.limit?.loads
  );
}

export class Trips {
  /** The trips that have yet to leave and can take more reads, by slot. */
  readonly #open = new Map<number, Trip[] | undefined>();
  readonly #sizes = new Sizes();

  constructor(
    private readonly server: Server,
    private readonly tickets: Tickets,
    private readonly inboxes: Inboxes,
  ) {}

  /** A read with no inbox may be behind a proxy, which would route a batch by its first argument. */
  join(read: Read, ticketed: boolean): Trip {
    const { call, keys } = read;
    const shares = ticketed && call.kind === "single" && read.item === undefined;
    if (!shares) return this.alone(read, ticketed);
    const open = this.#open.get(this.server.slot(keys[0]));
    if (!open) {
      const trip = this.alone(read, true);
      this.#open.set(trip.slot, [trip]);
      return trip;
    }
    const most = Math.min(MOST_SHARING, MOST_BYTES / this.#sizes.largest);
    for (const trip of open) {
      if (trip.reads.length >= most || !agree(trip.reads[0].call, call)) continue;
      trip.reads.push(read);
      return trip;
    }
    const trip = this.alone(read, true);
    if (open.push(trip) > MOST_OPEN) open.shift();
    return trip;
  }

  alone(read: Read, ticketed: boolean): Trip {
    const trip = new Trip([read], this.server.slot(read.keys[0]), ticketed, this.#sizes);
    this.server.turn.atEnd(() => this.#leave(trip));
    return trip;
  }

  #leave(trip: Trip): void {
    // A map that is emptied makes a new table, which takes longer than the rest of this.
    this.#open.set(trip.slot, undefined);
    const reads = trip.reads.every(isWanted) ? trip.reads : trip.reads.filter(isWanted);
    const first = reads[0];
    // Calls that were aborted don't wait for the answers.
    if (!first) return;
    const { call } = first;
    trip.many = call.kind === "batch" || reads.length > 1;
    const command =
      first.glances && !trip.many
        ? commands.glance(this.server.prefixed(first.keys[0]))
        : this.#spell(trip, first, reads);
    const signal = trip.reads.length === 1 ? call.signal : undefined;
    this.server.exchange(first.keys[0], command, trip, call, signal);
  }

  /** Gives the reads their places and their tickets. */
  #spell(trip: Trip, first: Read, reads: Read[]): Command {
    const { many } = trip;
    const names: Arg[] = [];
    for (const read of reads) {
      read.offset = names.length;
      if (many) for (const key of read.keys) names.push(this.server.prefixed(key));
      if (trip.ticketed) read.tickets = read.keys.map(this.tickets.issue, this.tickets);
    }
    if (!trip.ticketed) trip.late = (answer) => this.#giveBack(first, trip.listed(answer));
    trip.doubtful = this.inboxes.mayLinger(first.keys[0]);
    return commands.withReadOptions(
      many ? commands.readMany(names) : this.#spellOne(first),
      first.call,
      this.tickets.inboxId,
      first.tickets?.[0]?.number,
      this.server.config.localSize > 0,
    );
  }

  /** With no ticket to withdraw, the leases of a read that its call gave up on end only by their tokens. */
  #giveBack({ call: { policy }, keys }: Read, answers: unknown[]): void {
    const { server } = this;
    for (const [at, key] of keys.entries()) {
      const { token } = commands.parseReply(answers[at]);
      if (token) server.notify(key, commands.release(server.prefixed(key), token, policy));
    }
  }

  #spellOne({ call, keys: [key], item }: Read): Command {
    const { server } = this;
    const { guard } = call.policy;
    if (!guard || item === undefined) return commands.read(server.prefixed(key));
    return commands.guardedRead(server.prefixed(key), server.prefixed(guard.filter), item);
  }
}
