// One connection of our own to each primary, on which the answers to tickets arrive.
//
// Neither its socket nor its timer keeps the process alive. A waiting call's own timer does.

import type { Call } from "../call.js";
import type { Wire } from "../link/driver.js";
import { LATE, within } from "../timing.js";
import * as commands from "./commands.js";
import type { Server } from "./server.js";
import type { Tickets } from "./tickets.js";

/** The longest that the server blocks a read of the inbox, in milliseconds. */
const LONGEST_BLOCK = 2000;

export class Inbox {
  readonly life = new AbortController();
  /** Resolves when it is open, or has failed to open. */
  opening: Promise<unknown> | undefined;
}

export class Inboxes {
  readonly #inboxes = new Map<string, Inbox>();
  /** The primaries whose inbox has failed, and when to try each again. */
  readonly #retryAt = new Map<string, number>();
  /** The primaries whose inbox has broken, and not answered since. A second break is a failure. */
  readonly #broken = new Set<string>();
  #enabled: boolean;

  constructor(
    private readonly server: Server,
    private readonly tickets: Tickets,
  ) {
    this.#enabled = server.config.waitConnections > 0 && server.driver.open !== undefined;
  }

  /** Whether a read of this key should name the inbox, open or not. */
  isUsable(key: string): boolean {
    if (!this.#enabled || this.#retryAt.size === 0) return this.#enabled;
    return performance.now() >= (this.#retryAt.get(this.server.primary(key)) ?? 0);
  }

  /** Whether the server may still hold, for the key's primary, an inbox that nobody reads. */
  mayLinger(key: string): boolean {
    if (this.#broken.size === 0) return false;
    const primary = this.server.primary(key);
    const inbox = this.#inboxes.get(primary);
    return this.#broken.has(primary) && (!inbox || inbox.opening !== undefined);
  }

  /** The open inbox of the key's primary, if it can be had in half of the call's time. */
  async open(key: string, call?: Call): Promise<Inbox | undefined> {
    if (!this.isUsable(key) || !this.server.driver.isReady()) return undefined;
    const primary = this.server.primary(key);
    const inbox = this.#inboxes.get(primary) ?? this.#start(key, primary);
    if (inbox.opening) {
      await within(inbox.opening, (call?.remaining() ?? Infinity) / 2, call?.signal);
    }
    return inbox.opening || inbox.life.signal.aborted ? undefined : inbox;
  }

  /** A read didn't find this inbox, although it was open before the read was sent. */
  missed(key: string, inbox: Inbox): void {
    const primary = this.server.primary(key);
    if (this.#inboxes.get(primary) !== inbox) return;
    this.#rest(key, primary, new Error("reads reach another server than the inbox's connection"));
    // On a cluster a slot is moving, and the inbox is still right for the primary's other slots.
    if (!this.server.driver.primary) this.drop(primary);
  }

  /** Closes the connection, which ends the inbox's waits, leases and builds. */
  drop(primary: string): void {
    const { driver } = this.server;
    this.#inboxes.get(primary)?.life.abort();
    this.#inboxes.delete(primary);
    this.#broken.add(primary);
    if (this.#inboxes.size === 0) driver.client.off(driver.endEvent, this.#dropAll);
    this.tickets.lose(primary);
  }

  close(): void {
    this.#enabled = false;
    this.#dropAll();
  }

  readonly #dropAll = (): void => {
    for (const primary of this.#inboxes.keys()) this.drop(primary);
  };

  #start(key: string, primary: string): Inbox {
    const { driver } = this.server;
    const inbox = new Inbox();
    const { signal } = inbox.life;
    if (this.#inboxes.size === 0) driver.client.on(driver.endEvent, this.#dropAll);
    this.#inboxes.set(primary, inbox);

    const fail = (error: unknown) => {
      if (signal.aborted) return;
      if (inbox.opening || this.#broken.has(primary)) this.#rest(key, primary, error);
      this.drop(primary);
    };
    inbox.opening = this.#inTime(this.#connect(key, signal), 0, signal).then((wire) => {
      inbox.opening = undefined;
      this.#listen(primary, wire, signal).catch(fail);
    }, fail);
    return inbox;
  }

  async #connect(key: string, signal: AbortSignal): Promise<Wire> {
    const wire = (await this.server.driver.open?.(this.server.prefixed(key), signal)) as Wire;
    await wire(commands.inbox(this.tickets.inboxId));
    return wire;
  }

  async #listen(primary: string, wire: Wire, signal: AbortSignal): Promise<void> {
    const { inboxId } = this.tickets;
    while (!this.server.driver.isClosed()) {
      const answer = await this.#inTime(wire(commands.inbox(inboxId)), LONGEST_BLOCK, signal);
      this.#retryAt.delete(primary);
      this.#broken.delete(primary);
      for (const [reply, numbers] of commands.parseDeliveries(answer)) {
        for (const number of numbers) {
          const unwanted = !this.tickets.deliver(number, reply);
          if (unwanted && reply.token) wire(commands.withdraw(inboxId, number, 1)).catch(() => {});
        }
      }
    }
    this.#dropAll();
  }

  async #inTime<T>(pending: Promise<T>, block: number, signal: AbortSignal): Promise<T> {
    const ms = block + this.server.config.redisTimeout;
    const answer = await within(pending, ms, signal, false);
    if (answer === LATE) throw new Error(`no reply from the inbox in ${ms} ms`);
    return answer;
  }

  /** Reads follow the server's hints for a while. Only the first failure in a row is reported. */
  #rest(key: string, primary: string, error: unknown): void {
    if (!this.#retryAt.has(primary)) this.server.config.report("redis_error", key, error);
    this.#retryAt.set(primary, performance.now() + this.server.config.breakerCooldown);
  }
}
