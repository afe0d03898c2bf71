/** One thing that happened to one key. */
export interface ShieldEvent {
  name:
    | "hit"
    | "stale"
    | "null"
    | "local_hit"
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

/** Calls the hook, and keeps its failures away from the caller. */
export function reporter(hook: ((event: ShieldEvent) => void) | undefined): Report {
  if (!hook) return () => {};
  const warn = (failure: unknown) => process.emitWarning(`the onEvent hook threw: ${failure}`);
  return (name, key, error) => {
    try {
      const result: unknown = hook({ name, key, error });
      if (result instanceof Promise) result.catch(warn);
    } catch (failure) {
      warn(failure);
    }
  };
}
