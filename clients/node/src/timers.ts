// Reports when a call's loads and waits begin and end.

import type { Call } from "./call.js";
import {
  type Activity,
  type EndEvent,
  type LoadKind,
  type Observation,
  type Outcome,
  safely,
} from "./events.js";
import type { Config } from "./policy.js";

function begin({ observer, log }: Config, activity: Activity): Observation | undefined {
  return observer && safely(log, "observer", () => observer.begin(activity));
}

function ended({ onEnd, log }: Config, event: EndEvent): void {
  if (onEnd) safely(log, "onEnd hook", () => onEnd(event));
}

export class LoadTimer {
  readonly #began: number;
  readonly #observation: Observation | undefined;
  #ended = false;
  #failed = false;

  constructor(
    private readonly config: Config,
    call: Call,
    private readonly keys: string[],
    kind: LoadKind,
  ) {
    for (const key of keys) config.report(kind === "direct" ? "direct_load" : "load", key);
    this.#began = performance.now();
    const limit = call.policy.limit?.name;
    this.#observation =
      config.observer && begin(config, { name: "load", keys: [...keys], limit, kind });
  }

  /** The work runs once, whatever the observer does. */
  run<T>(work: () => Promise<T>): Promise<T> {
    const observation = this.#observation;
    let result: Promise<T> | undefined;
    const start = () => {
      result ??= work();
    };
    if (observation) safely(this.config.log, "observer", () => observation.run?.(start));
    result ??= work();
    return result;
  }

  /** A loader can still fail after its call was cancelled. */
  fail(error: unknown): void {
    if (this.#failed) return;
    this.#failed = true;
    for (const key of this.keys) this.config.report("load_failed", key, error, this.#began);
    this.end("error", error);
  }

  end(outcome: Outcome, error?: unknown): void {
    if (this.#ended) return;
    this.#ended = true;
    if (!this.#observation && !this.config.onEnd) return;
    const durationMs = performance.now() - this.#began;
    safely(this.config.log, "observer", () => this.#observation?.end(outcome, error));
    for (const key of this.keys) ended(this.config, { name: "load_ended", key, error, durationMs });
  }
}

/** Each key's wait has its own events. Waits that overlap are one activity. */
export class WaitTimer {
  readonly #seen = new Set<string>();
  readonly #began = new Map<string, number>();
  #observation: Observation | undefined;

  constructor(
    private readonly config: Config,
    private readonly call: Call,
  ) {}

  /** Of the keys that were `answered`, those that aren't `waiting` have ended their wait. */
  note(answered: Iterable<string>, waiting: Set<string>, error?: unknown): void {
    const { config, call } = this;
    const [now, wasIdle] = [performance.now(), this.#began.size === 0];
    for (const key of answered) {
      const began = this.#began.get(key);
      if (waiting.has(key) && !this.#seen.has(key)) {
        this.#seen.add(key);
        this.#began.set(key, now);
        config.report("wait", key);
      } else if (!waiting.has(key) && began !== undefined) {
        this.#began.delete(key);
        ended(config, { name: "wait_ended", key, error, durationMs: now - began });
      }
    }
    if (wasIdle && this.#began.size > 0) {
      const keys = [...this.#began.keys()];
      this.#observation = begin(config, { name: "wait", keys, limit: call.policy.limit?.name });
    } else if (!wasIdle && this.#began.size === 0) {
      const outcome = error === undefined ? "ok" : call.signal?.aborted ? "cancelled" : "error";
      safely(config.log, "observer", () => this.#observation?.end(outcome, error));
    }
  }

  fail(error: unknown): void {
    this.note([...this.#began.keys()], new Set(), error);
  }
}
