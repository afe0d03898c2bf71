// A route's own options.

import { type CustomDecorator, type ExecutionContext, SetMetadata } from "@nestjs/common";
import { refuseFixed, type WrapOptions } from "../cache-manager/options.js";
import type { Tags } from "../options.js";
import { flag, policyOf } from "../policy.js";

export const ROUTE_OPTIONS = "cacheshield:route_options";

const REFUSED = {
  ttl: "use @CacheTTL",
  background: "a handler can't run after its request has ended",
  missing: "throw NotFoundException",
  guard: "use it in the handler",
  signal: "it would serve every request",
};

type Inherited = Omit<WrapOptions, keyof typeof REFUSED | "refreshThreshold" | "raw" | "tags">;

export interface RouteOptions extends Inherited {
  /** The key names all that the response depends on, so requests with credentials are cached too. */
  shared?: boolean;
  /** A function gets the response and the request's context. */
  tags?: Tags | { of(response: unknown, context: ExecutionContext): Tags }["of"];
}

/** Options for `ShieldInterceptor`, on a handler or a controller. A handler's replace its controller's. */
export function CacheOptions(options: RouteOptions): CustomDecorator {
  const { shared = false, ...rest } = options;
  flag("shared", shared);
  refuseFixed(rest);
  for (const [name, reason] of Object.entries(REFUSED)) {
    if (name in rest) throw new TypeError(`"${name}" is not an option of a route: ${reason}`);
  }
  policyOf({}, rest as Inherited);
  return SetMetadata(ROUTE_OPTIONS, options);
}
