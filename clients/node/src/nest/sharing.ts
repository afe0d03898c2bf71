// Which requests and responses may be shared between users.

import { StreamableFile } from "@nestjs/common";
import { keyv } from "../cache-manager/keyv.js";

/** What Express and Fastify have in common. */
export interface Request {
  headers: Record<string, unknown>;
  user?: unknown;
  auth?: unknown;
  session?: unknown;
  /** Set for a controller that is chosen by host. */
  hosts?: object;
  hostname?: string;
}

export interface Response {
  statusCode: number;
  headersSent?: boolean;
  sent?: boolean;
  getHeader(name: string): unknown;
}

/** Header names that say who is asking. */
const IDENTIFYING =
  /auth(?!ority)|cookie|key|token|session|secret|jwt|oidc|cert|credential|signature|identity|principal|email|account|tenant|client-?id|user(?!-agent$)(?<!^sec-fetch-user)/;
const PRIVATE = /private|no-store|no-cache/i;
/** Middleware answers for these anew on every request. */
const HARMLESS_VARY = /^\s*(origin|accept-encoding)?\s*$/i;

export function isAnonymous({ headers, user, auth, session }: Request): boolean {
  if (user || auth || session) return false;
  for (const name in headers) if (IDENTIFYING.test(name)) return false;
  return true;
}

/** Whether the headers let another request have this response's body. */
export function hasSharedHeaders(response: Response, keyIsComplete: boolean): boolean {
  const header = (name: string) => String(response.getHeader(name) ?? "");
  if (response.headersSent || response.sent) return false;
  if (header("set-cookie") || PRIVATE.test(header("cache-control"))) return false;
  const varies = header("vary").split(",");
  return keyIsComplete || varies.every((name) => HARMLESS_VARY.test(name));
}

/** Whether a handler's result is data, and not a stream or a thing that JSON refuses. */
export function isData(body: unknown): boolean {
  if (body == null || body instanceof StreamableFile || body instanceof globalThis.Response) {
    return false;
  }
  if (Symbol.asyncIterator in Object(body)) return false;
  try {
    keyv.encode({ value: body });
    return true;
  } catch {
    return false;
  }
}
