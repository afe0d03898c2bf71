// Which responses may be shared between users.

import type { ServerResponse } from "node:http";
import { StreamableFile } from "@nestjs/common";
import { keyv } from "../cache-manager/keyv.js";

/** What Express and Fastify have in common. */
export interface Response {
  statusCode: number;
  headersSent?: boolean;
  sent?: boolean;
  /** Only Fastify has it. */
  raw?: ServerResponse;
  getHeader(name: string): unknown;
}

const PRIVATE = /private|no-store|no-cache/i;
/** Middleware answers for these anew on every request. */
const HARMLESS_VARY = ["", "origin", "accept-encoding"];

/** Whether the headers let another request have this response's body. */
export function hasSharedHeaders(response: Response, keyed: readonly string[]): boolean {
  const header = (name: string) => String(response.getHeader(name) ?? "");
  if (header("set-cookie") || PRIVATE.test(header("cache-control"))) return false;
  const varies = header("vary")
    .toLowerCase()
    .split(",")
    .map((name) => name.trim());
  return varies.every((name) => HARMLESS_VARY.includes(name) || keyed.includes(name));
}

/** Waits until the headers are final. False if the client left first. */
export async function isSent(raw: ServerResponse): Promise<boolean> {
  if (raw.destroyed) return false;
  // "prefinish" doesn't wait for a slow client.
  await new Promise((resolve) => raw.once("prefinish", resolve).once("close", resolve));
  return raw.headersSent;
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
