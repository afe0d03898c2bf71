// Tells an outage, which the shield rides out, from a mistake in the set-up, which it must raise.
//
// Most mistakes come back as a reply. But a client that is refused while it connects just keeps
// its commands queued, and a proxy may answer ours by closing the connection. Both look like an
// outage, so a short-lived connection of our own goes and sees.

import slotOf from "cluster-key-slot";
import { ModuleMissingError, messageOf } from "../errors.js";
import { within } from "../timing.js";
import { type Arg, type Driver, ignore, type Wire } from "./driver.js";

/** Replies that blame the command or the credentials. Clients may quote the latter. */
const REFUSAL =
  /^(ERR(?! max number of clients)|WRONGTYPE|CROSSSLOT) |(^|: )(NOPERM|NOAUTH|WRONGPASS) /;
const UNKNOWN = /^(ERR )?(unknown|unsupported) command\W+cache\./i;
const REPLY = /^[A-Z]{3,} /;

/** Whether the server ran nothing of the command, because of what it names or who sent it. */
export const isRefusal = (error: unknown) => REFUSAL.test(messageOf(error));

export const isWrongType = (error: unknown): error is Error =>
  error !== undefined && messageOf(error).startsWith("WRONGTYPE ");

/** Such a server still serves hits. */
export const isUnwritable = (error: unknown) => /^(OOM|MISCONF|NOREPLICAS) /.test(messageOf(error));

/** Whether the user's client gave up on a command by a timeout of its own. */
export const isClientTimeout = (error: unknown) =>
  messageOf(error) === "Command timed out" || error?.constructor?.name === "TimeoutError";

// In milliseconds.
/** Longer than the clients' longest default pause between two attempts to connect. */
const PROBE_LIFE = 3000;
/** How long a probe's finding stands. */
const FINDING_LIFE = 1000;
/** How long a probe may hold calls up, once the set-up has been seen to work. */
const GRACE = 100;

interface Probe {
  readonly began: number;
  readonly life: AbortController;
  readonly ended: Promise<void>;
  staleAt: number;
  /** The previous probe's, until this one ends. */
  mistake: unknown;
}

/** The error to throw, if this one shows a mistake. */
function mistakeIn(error: unknown): unknown {
  const message = messageOf(error);
  if (!UNKNOWN.test(message)) return REFUSAL.test(message) ? error : undefined;
  return new ModuleMissingError(
    "the server has no CACHE.* commands: start it with --loadmodule libcacheshield.so",
    { cause: error },
  );
}

/** The error from a connection that answers PING and then closes on a command of ours. */
async function hangUpOf(wire: Wire): Promise<unknown> {
  try {
    await wire(["PING"]);
  } catch (error) {
    // An ACL needn't allow PING. Any other refusal is from the handshake.
    if (/^NOPERM .*'ping'/.test(messageOf(error))) return undefined;
    throw error;
  }
  // With no arguments it does nothing, and any server answers it with an error.
  return wire(["CACHE.GET"]).then(ignore, (error) =>
    REPLY.test(messageOf(error)) ? undefined : error,
  );
}

export class Diagnosis {
  readonly #probes = new Map<string, Probe>();
  /** Whether any command has succeeded. */
  worked = false;
  #closed = false;

  constructor(private readonly driver: Driver) {}

  /** The error to throw, if this failure is from a mistake. Takes at most `patience` ms. */
  async mistakeBehind(error: unknown, key: Arg, patience: number): Promise<unknown> {
    if (isUnwritable(error)) return undefined;
    return mistakeIn(error) ?? (await this.#hiddenMistake(key, patience));
  }

  close(): void {
    this.#closed = true;
    for (const { life } of this.#probes.values()) life.abort();
  }

  async #hiddenMistake(key: Arg, patience: number): Promise<unknown> {
    // A closed client that never worked may have given up connecting.
    const closedByUser = this.#closed || (this.worked && this.driver.isClosed());
    if (closedByUser || this.driver.isConnected(key)) return undefined;
    const probe = this.#probeOf(key);
    const left = probe.began + (this.worked ? GRACE : PROBE_LIFE) - performance.now();
    if (left > 0) await within(probe.ended, Math.min(left, patience));
    return probe.mistake;
  }

  /** Calls that fail together share one probe of their primary. */
  #probeOf(key: Arg): Probe {
    const address = this.driver.primary?.(slotOf(key)) ?? "";
    const last = this.#probes.get(address);
    const now = performance.now();
    if (last && now < last.staleAt) return last;
    const life = new AbortController();
    const probe: Probe = {
      began: now,
      life,
      staleAt: Infinity,
      mistake: last?.mistake,
      ended: this.#examine(key, life.signal).then((mistake) => {
        probe.mistake = mistake;
        probe.staleAt = performance.now() + FINDING_LIFE;
        life.abort();
      }),
    };
    this.#probes.set(address, probe);
    return probe;
  }

  /** Resolves to the mistake, if one shows in time. */
  #examine(key: Arg, signal: AbortSignal): Promise<unknown> {
    return new Promise((resolve) => {
      const nothing = () => resolve(undefined);
      const heard = (error: unknown) => {
        if (isRefusal(error)) resolve(error);
      };
      const hangUp = async () => {
        const wire = await this.driver.rehearse(key, signal, heard);
        return wire && hangUpOf(wire);
      };
      const look = async () => {
        // Once could be a server that stopped just then.
        const cause = (await hangUp()) && (await hangUp());
        if (!cause) return;
        const message =
          "the server answers PING but closes the connection on CACHE.* commands, as a proxy " +
          "such as twemproxy does: connect straight to a server that has loaded the module";
        resolve(new ModuleMissingError(message, { cause }));
      };
      signal.addEventListener("abort", nothing);
      setTimeout(nothing, PROBE_LIFE).unref();
      look().catch(heard).then(nothing);
    });
  }
}
