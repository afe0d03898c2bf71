// Which requests say nothing of who is asking.

import { createHash } from "node:crypto";
import { mustBe } from "../policy.js";

/** What Express and Fastify have in common. */
export interface Request {
  headers: Record<string, unknown>;
  params?: object;
  user?: unknown;
  auth?: unknown;
  session?: unknown;
  /** Set for a controller that is chosen by host. */
  hosts?: object;
  hostname?: string;
}

/** These describe the URL, the connection, the browser or the trace. Any other may name a user. */
const ROUTINE = `
  :authority :method :path :scheme accept accept-charset accept-encoding accept-language baggage b3
  cache-control cdn-loop cf-connecting-ip cf-ray cf-visitor connection content-length content-type
  dnt forwarded host if-modified-since if-none-match keep-alive newrelic origin postman-token pragma
  priority referer request-id sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform sec-fetch-dest
  sec-fetch-mode sec-fetch-site sec-fetch-storage-access sec-fetch-user sec-gpc sec-purpose
  sentry-trace te traceparent tracestate true-client-ip upgrade-insecure-requests user-agent via
  x-amz-cf-id x-amzn-trace-id x-b3-parentspanid x-b3-sampled x-b3-spanid x-b3-traceid
  x-cloud-trace-context x-correlation-id x-datadog-parent-id x-datadog-sampling-priority
  x-datadog-tags x-datadog-trace-id x-envoy-attempt-count x-envoy-expected-rq-timeout-ms
  x-envoy-external-address x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-proto
  x-forwarded-scheme x-forwarded-server x-original-forwarded-for x-real-ip x-request-id
  x-request-start x-requested-with x-scheme
`
  .trim()
  .split(/\s+/);

/** Clients choose the names, so the log must stop somewhere. */
const MOST_LOGGED = 32;

export function headerNames(option: string, names: readonly string[]): string[] {
  if (Array.isArray(names) && names.every((name) => /^\s*[\w.-]+\s*$/.test(name))) {
    return names.map((name) => String(name).trim().toLowerCase());
  }
  throw mustBe(option, "an array of header names", names);
}

/** What a key gains from these headers. It is a digest, since they may hold credentials. */
export function variant({ headers }: Request, vary: readonly string[]): string {
  if (vary.length === 0) return "";
  const values = JSON.stringify(vary.map((name) => headers[name]));
  return ` ${createHash("sha256").update(values).digest("base64url")}`;
}

export class Requests {
  readonly #routine: Set<string>;
  readonly #logged = new Set<string>();

  constructor(
    ignored: readonly string[],
    private readonly log: (message: string) => void,
  ) {
    this.#routine = new Set([...ROUTINE, ...headerNames("ignoreHeaders", ignored)]);
  }

  isAnonymous({ headers, user, auth, session }: Request): boolean {
    let anonymous = !(user || auth || session);
    for (const name in headers) {
      if (this.#routine.has(name)) continue;
      anonymous = false;
      if (this.#logged.has(name) || this.#logged.size >= MOST_LOGGED) continue;
      this.#logged.add(name);
      this.log(
        `requests with the header ${name} skip the cache, as it may say who is asking. Mark a route shared if its key names all that it depends on, or add the header to ignoreHeaders if nothing depends on it`,
      );
    }
    return anonymous;
  }
}
