import { messageOf, quoted } from "./errors.js";

/** One thing that happened to one key. */
export interface ShieldEvent {
  name:
    | "hit"
    | "stale"
    | "null"
    | "local_hit"
    | "unreadable"
    | "wait"
    | "load"
    | "load_failed"
    | "fill_refused"
    | "direct_load"
    | "redis_error"
    | "breaker_open"
    | "breaker_closed";
  key: string;
  error?: unknown;
  /** For `hit`, `stale` and `null`, since the call began. For `load_failed`, the loader's time. */
  durationMs?: number;
}

/** The end of one key's load or wait. */
export interface EndEvent {
  name: "load_ended" | "wait_ended";
  key: string;
  error?: unknown;
  durationMs: number;
}

export type LoadKind = "foreground" | "background" | "direct";
export type Outcome = "ok" | "error" | "cancelled";

/** One run of a loader, or one call's wait. */
export interface Activity {
  name: "load" | "wait";
  keys: readonly string[];
  limit: string | undefined;
  kind?: LoadKind;
}

export interface Observation {
  /** Calls `start`, which starts the loader, at once and in the context that it should have. */
  run?(start: () => void): void;
  end(outcome: Outcome, error?: unknown): void;
}

/** Follows a shield's work, as a tracer does. */
export interface Observer {
  /** Gets what `onEvent` gets. */
  event(event: ShieldEvent): void;
  begin(activity: Activity): Observation;
}

/** `since` is when what the event times began, by `performance.now()`. */
export type Report = (
  name: ShieldEvent["name"],
  key: string,
  error?: unknown,
  since?: number,
) => void;

/** `console`, or a logger such as pino's or winston's. */
export interface Logger {
  warn(message: string): unknown;
}

export type Log = (message: string, error?: unknown) => void;

/** Keeps the logger's failures away from the caller. */
export function logTo(logger: Logger): Log {
  return (message, error) => {
    try {
      const kind = error?.constructor?.name;
      const cause = error === undefined ? "" : ` (${kind ? `${kind}: ` : ""}${messageOf(error)})`;
      logger.warn(`cacheshield: ${message}${cause}`);
    } catch (failure) {
      process.emitWarning(`cacheshield's logger threw: ${messageOf(failure)}`);
    }
  };
}

/** Logs only the first message on each topic. */
export function onceTo(log: Log): (topic: string, message: string, error?: unknown) => void {
  const topics = new Set<string>();
  return (topic, message, error) => {
    if (!topics.has(topic)) log(message, error);
    topics.add(topic);
  };
}

/** Keeps the failures of a user's hook away from the caller. */
export function safely<T>(log: Log, label: string, work: () => T): T | undefined {
  const warn = (failure: unknown) => log(`the ${label} threw`, failure);
  try {
    const result = work();
    if (result instanceof Promise) result.catch(warn);
    return result;
  } catch (failure) {
    warn(failure);
    return undefined;
  }
}

/** Logs the start and end of an outage, and tells the hook and the observer of every event. */
export function reporter(
  hook: ((event: ShieldEvent) => void) | undefined,
  observer: Observer | undefined,
  log: Log,
): Report {
  const tell = (event: ShieldEvent) => {
    if (hook) safely(log, "onEvent hook", () => hook(event));
    if (observer) safely(log, "observer", () => observer.event(event));
  };
  return (name, key, error, since) => {
    if (name === "breaker_open") {
      log(`Redis is unavailable for ${quoted(key)}, so its primary's keys load directly`, error);
    } else if (name === "breaker_closed") {
      log(`Redis is available again for ${quoted(key)}, and its primary's keys are cached`);
    }
    if (!hook && !observer) return;
    if (since === undefined) tell({ name, key, error });
    else tell({ name, key, error, durationMs: performance.now() - since });
  };
}
