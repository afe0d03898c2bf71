// The reads of one turn of the event loop, gathered into as few commands as their options allow.

import type { Call, Keys } from "../call.js";
import type { Arg, Command } from "../link/driver.js";
import * as commands from "./commands.js";
import type { Inboxes } from "./inboxes.js";
import type { Server } from "./server.js";
import type { Ticket, Tickets } from "./tickets.js";

/** The most calls in one command. */
const MOST_SHARING = 128;
/** A reply must come whole within `redisTimeout`, so calls share less while values are large. */
const MOST_BYTES = 1 << 20;
/** How many of a slot's latest trips a read tries to join. */
const MOST_OPEN = 8;

/** One call's part of a trip. */
export class Read {
  /** Given when the trip leaves. */
  readonly tickets: Ticket[] = [];
  /** Where its keys begin among the trip's. */
  offset = 0;

  constructor(
    readonly call: Call,
    readonly keys: Keys,
    /** The item to look up in the call's filter, if the read does that itself. */
    readonly item: Arg | undefined,
  ) {}
}

/** One command, and the reads that it serves. */
export class Trip {
  /** One for each key. */
  readonly answers: Promise<unknown[]>;
  /** Whether the server may have held an inbox that nobody reads, when the trip left. */
  doubtful = false;

  constructor(
    readonly reads: [Read, ...Read[]],
    leave: (trip: Trip) => Promise<unknown[]>,
  ) {
    this.answers = leave(this);
  }
}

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
  readonly #open = new Map<number, Trip[]>();
  /** The size of the largest recent value. */
  #largest = 0;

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
    const slot = this.server.slot(keys[0]);
    const open = this.#open.get(slot) ?? [];
    const most = Math.min(MOST_SHARING, MOST_BYTES / this.#largest);
    for (const trip of open) {
      if (trip.reads.length >= most || !agree(trip.reads[0].call, call)) continue;
      trip.reads.push(read);
      return trip;
    }
    const trip = this.alone(read, true);
    if (open.push(trip) > MOST_OPEN) open.shift();
    this.#open.set(slot, open);
    return trip;
  }

  alone(read: Read, ticketed: boolean): Trip {
    return new Trip([read], (trip) => this.server.turn.atEnd(() => this.#leave(trip, ticketed)));
  }

  async #leave(trip: Trip, ticketed: boolean): Promise<unknown[]> {
    if (this.#open.size > 0) this.#open.clear();
    const keys: string[] = [];
    for (const read of trip.reads) {
      if (read.call.signal?.aborted) continue;
      read.offset = keys.length;
      for (const key of read.keys) {
        keys.push(key);
        if (ticketed) read.tickets.push(this.tickets.issue(key));
      }
    }
    const first = trip.reads.find(({ call }) => !call.signal?.aborted);
    if (!first) return [];
    const { call } = first;
    const [key] = first.keys;
    const many = call.kind === "batch" || keys.length > 1;
    const read = many
      ? commands.readMany(keys.map((each) => this.server.prefixed(each)))
      : this.#spellOne(first);
    const { inboxId } = this.tickets;
    const { localSize } = this.server.config;
    commands.withReadOptions(read, call, inboxId, first.tickets[0]?.number, localSize > 0);
    trip.doubtful = this.inboxes.mayLinger(key);
    const signal = trip.reads.length === 1 ? call.signal : undefined;
    const late = ticketed
      ? undefined
      : (answer: unknown) => this.#giveBack(call, keys, many ? (answer as unknown[]) : [answer]);
    const answer = await this.server.exchange(key, read, call, signal, late);
    const answers = many ? (answer as unknown[]) : [answer];
    this.#largest = answers.reduce<number>(
      (size, each) => Math.max(size, commands.sizeOf(each)),
      this.#largest >> 1,
    );
    return answers;
  }

  /** With no ticket to withdraw, the leases of a read that its call gave up on end only by their tokens. */
  #giveBack({ policy }: Call, keys: string[], answers: unknown[]): void {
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
