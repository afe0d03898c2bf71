// A route's own options.

import { type CustomDecorator, type ExecutionContext, SetMetadata } from "@nestjs/common";
import { refuseFixed, type WrapOptions } from "../cache-manager/options.js";
import { tagTemplate } from "../keys.js";
import type { Tags } from "../options.js";
import { flag, policyOf, tagList } from "../policy.js";
import { headerNames, type Request } from "./requests.js";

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
  /** The request headers that the response depends on. They become part of the key. */
  vary?: readonly string[];
  /** Templates over the route's parameters, or a function of the response and the context. */
  tags?: Tags | { of(response: unknown, context: ExecutionContext): Tags }["of"];
}

/** A route's options, checked. */
export interface Route {
  shared: boolean;
  vary: readonly string[];
  tags?: (response: unknown, context: ExecutionContext) => Tags;
  options: Inherited;
}

export const PLAIN_ROUTE: Route = { shared: false, vary: [], options: {} };

function tagsOf(tags: RouteOptions["tags"]): Route["tags"] {
  if (tags == null || typeof tags === "function") return tags ?? undefined;
  const templates = tagList("tags", tags).map(tagTemplate);
  return (_, context) => {
    const isHttp = context.getType() === "http";
    const args = isHttp ? [context.switchToHttp().getRequest<Request>().params] : context.getArgs();
    return templates.map((fill) => fill(args));
  };
}

/** Options for `ShieldInterceptor`, on a handler or a controller. A handler's replace its controller's. */
export function CacheOptions(options: RouteOptions): CustomDecorator {
  const { shared = false, vary = [], tags, ...rest } = options;
  flag("shared", shared);
  refuseFixed(rest);
  for (const [name, reason] of Object.entries(REFUSED)) {
    if (name in rest) throw new TypeError(`"${name}" is not an option of a route: ${reason}`);
  }
  policyOf({}, (typeof tags === "function" ? { ...rest, tags } : rest) as Inherited);
  const route: Route = {
    shared,
    vary: headerNames("vary", vary),
    tags: tagsOf(tags),
    options: rest,
  };
  return SetMetadata(ROUTE_OPTIONS, route);
}
