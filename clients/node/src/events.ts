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
}

export type Report = (name: ShieldEvent["name"], key: string, error?: unknown) => void;

/** `console`, or a logger such as pino's or winston's. */
export interface Logger {
  warn(message: string): unknown;
}

type Log = (message: string, error?: unknown) => void;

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

/** Logs the start and end of an outage. Calls the hook, and keeps its failures from the caller. */
export function reporter(hook: ((event: ShieldEvent) => void) | undefined, log: Log): Report {
  const warn = (failure: unknown) => log("the onEvent hook threw", failure);
  return (name, key, error) => {
    if (name === "breaker_open") {
      log(`Redis is unavailable for ${quoted(key)}, so its primary's keys load directly`, error);
    } else if (name === "breaker_closed") {
      log(`Redis is available again for ${quoted(key)}, and its primary's keys are cached`);
    }
    if (!hook) return;
    try {
      const result: unknown = hook({ name, key, error });
      if (result instanceof Promise) result.catch(warn);
    } catch (failure) {
      warn(failure);
    }
  };
}
