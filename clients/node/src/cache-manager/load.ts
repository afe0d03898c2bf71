// A function given to `wrap`, as the shield's loader.

import type { LoadContext } from "../call.js";
import type { Duration, Forever } from "../durations.js";
import type { Options } from "../options.js";
import { flag, missingOf } from "../policy.js";
import { keyv, type Stored, UNSHARED } from "./keyv.js";
import { type Milliseconds, span } from "./options.js";

export type Work<T> = (context: LoadContext) => T | PromiseLike<T>;

/** A value on its way to Redis. */
type Dated = Stored & { life?: Duration | Forever };

/** A ttl of 0 is for ever, and a negative one has passed. */
export function dated(value: unknown, ttl: number): Dated {
  if (ttl === 0) return { value, expires: undefined, life: "forever" };
  return { value, expires: Date.now() + ttl, life: ttl > 0 ? `${ttl}ms` : 0 };
}

export const STORING = { codec: keyv, jitter: 0, ttl: ({ life }: Dated) => life ?? 0 } as const;
export const LOADING: Options<Dated> = { ...STORING, storeIf: (stored) => stored !== UNSHARED };

/** Nest's `HttpException` with a 4xx says that the request is wrong, and the origin is well. */
function isCallers(error: unknown): boolean {
  const status = (error as { getStatus?(): number } | undefined)?.getStatus?.() ?? 0;
  return status >= 400 && status < 500;
}

export class Load<T> {
  /** Gives the function's own result, or throws its error. Set once it has run. */
  outcome: (() => Stored<T>) | undefined;

  constructor(
    private readonly work: Work<T>,
    private readonly ttl: Milliseconds<T> | undefined,
    private readonly defaultTtl: number,
    private readonly storeIf: ((value: T) => boolean) | null | undefined,
    private readonly missing: Options["missing"],
    private readonly storable: (value: T) => boolean,
  ) {}

  readonly run = async (context: LoadContext): Promise<Dated> => {
    let value: T;
    try {
      value = await this.work(context);
    } catch (error) {
      if (!isCallers(error) || missingOf(this.missing)?.(error)) throw error;
      this.outcome = () => {
        throw error;
      };
      return UNSHARED;
    }
    const ttl = typeof this.ttl === "function" ? this.ttl(value) : this.ttl;
    const stored = dated(value, span("ttl", ttl ?? this.defaultTtl));
    const shared =
      value !== undefined && flag("the result of storeIf", !this.storeIf || this.storeIf(value));
    this.outcome = () => ({ value, expires: stored.expires });
    return shared && this.storable(value) ? stored : UNSHARED;
  };
}
