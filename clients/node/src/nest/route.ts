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

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** The parameter "01" finds the row whose key is 1, so its response needs that row's tag too. */
function spellings(params: object): object[] {
  let all = [params];
  for (const [name, text] of Object.entries(params)) {
    if (typeof text !== "string") continue;
    const number = Number.isSafeInteger(Number(text)) ? String(Number(text)) : text;
    const usual = UUID.test(text) ? text.toLowerCase() : number;
    if (usual !== text) all = all.flatMap((each) => [each, { ...each, [name]: usual }]);
  }
  return all;
}

function tagsOf(tags: RouteOptions["tags"]): Route["tags"] {
  if (tags == null || typeof tags === "function") return tags ?? undefined;
  const templates = tagList("tags", tags).map(tagTemplate);
  return (_, context) => {
    if (context.getType() !== "http") return templates.map((fill) => fill(context.getArgs()));
    const all = spellings(context.switchToHttp().getRequest<Request>().params ?? {});
    return [...new Set(all.flatMap((params) => templates.map((fill) => fill([params]))))];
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
