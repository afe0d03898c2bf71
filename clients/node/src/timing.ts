/** What `within` resolves to when the time passes first. */
export const LATE = Symbol("late");

export const LONGEST_TIMER = 2 ** 31 - 1;

const watchers = new WeakMap<AbortSignal, Set<() => void>>();

/** A signal gets one listener, since each costs a walk over the others, and a batch has thousands. */
function watch(signal: AbortSignal, action: () => void): () => void {
  const actions = watchers.get(signal) ?? new Set();
  watchers.set(signal, actions.add(action));
  signal.addEventListener("abort", alert);
  return () => {
    actions.delete(action);
    if (actions.size === 0) signal.removeEventListener("abort", alert);
  };
}

function alert({ target }: Event): void {
  for (const action of watchers.get(target as AbortSignal) ?? []) action();
}

/**
 * Settles as `promise` does, unless `ms` pass or `signal` aborts first.
 *
 * The time runs in two halves. Timers fire before sockets are read, so with a single timer one
 * stall of the event loop would pass for an outage of Redis. They keep the process alive if `ref`.
 */
export function within<T>(
  promise: Promise<T>,
  ms: number,
  signal?: AbortSignal,
  ref = true,
): Promise<T | typeof LATE> {
  return new Promise((resolve, reject) => {
    const end = () => {
      // Node keeps its list of the timers of this length, for the next, if the last had no `ref`.
      clearTimeout(timer.unref());
      unwatch?.();
    };
    const pass = (result: T | typeof LATE) => {
      end();
      resolve(result);
    };
    const fail = (error: unknown) => {
      end();
      reject(error);
    };
    const abort = () => fail(signal?.reason);
    const half = Math.min(Math.ceil(ms / 2), LONGEST_TIMER);
    let timer = setTimeout(() => {
      timer = setTimeout(pass, half, LATE);
      if (!ref) timer.unref();
    }, half);
    if (!ref) timer.unref();
    const unwatch = signal && watch(signal, abort);
    promise.then(pass, fail);
    if (signal?.aborted) abort();
  });
}

/** Settles as `promise` does, unless `signal` aborts first. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const abort = () => {
      unwatch();
      reject(signal.reason);
    };
    const unwatch = watch(signal, abort);
    promise.then(resolve, reject).then(unwatch);
    if (signal.aborted) abort();
  });
}

/**
 * A semaphore that serves its newest waiter first. When demand outruns the places, the oldest is always
 * about to expire, so serving in order would spend every place on a call that fails.
 */
export class Semaphore {
  /** Newest last. */
  readonly #waiting: (() => void)[] = [];

  constructor(private free: number) {}

  get isFull(): boolean {
    return this.free === 0;
  }

  /** False if `ms` passed first. */
  async take(ms: number, signal?: AbortSignal): Promise<boolean> {
    if (this.free > 0) {
      this.free--;
      return true;
    }
    const turn = new Promise<void>((resolve) => this.#waiting.push(resolve));
    const grant = this.#waiting.at(-1) as () => void;
    let taken = false;
    try {
      taken = (await within(turn, ms, signal)) !== LATE;
      return taken;
    } finally {
      const at = this.#waiting.indexOf(grant);
      if (at >= 0) this.#waiting.splice(at, 1);
      else if (!taken) this.release();
    }
  }

  release(): void {
    const next = this.#waiting.pop();
    if (next) next();
    else this.free++;
  }
}
