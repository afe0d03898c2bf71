// How every command is spelt, and its reply read.

import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { type Call, DOWN, type Reply, replyOf, type State } from "../call.js";
import { messageOf } from "../errors.js";
import type { Address, Arg, Command } from "../link/driver.js";
import type { Invalidation, Jitter, Policy } from "../policy.js";
import type { Build, Ending, Entry } from "../store.js";

export const MOST_WITHDRAWN = 100_000;
export const MOST_INVALIDATED_TAGS = 10_000;

const span = (ms: number) => (ms === Infinity ? "FOREVER" : `${ms}ms`);

function option(name: string, value: Jitter | undefined): string[] {
  return value === undefined ? [] : [name, typeof value === "number" ? span(value) : value];
}

export const read = (key: Arg): Command => ["CACHE.GETLOCK", key];

/** The id of an inbox that nobody opens, so a read that names it is granted nothing. */
const NEVER_OPENED = randomBytes(12).toString("base64url");

/** A read that gets a fresh value, a negative entry or `noinbox`, and so needs no ticket or options. */
export function glance(key: Arg): Command {
  return ["CACHE.GETLOCK", key, "BRIEF", "INBOX", NEVER_OPENED, "0"];
}

export function guardedRead(key: Arg, filter: Arg, item: Arg): Command {
  return ["CACHE.GETGUARD", key, filter, item];
}

export const readMany = (keys: Arg[]): Command => ["CACHE.MGETLOCK", `${keys.length}`, ...keys];

/** Without a ticket the read names no inbox, and its lease belongs to the connection. */
export function withReadOptions(
  read: Command,
  call: Call,
  id: string,
  ticket: number | undefined,
  keep: boolean,
): Command {
  const { policy, limit, kind } = call;
  read.push("BRIEF", "DEADLINE", span(Math.ceil(call.remaining()) || 1));
  if (ticket !== undefined) read.push("INBOX", id, `${ticket}`);
  else if (policy.autorelease) read.push("AUTORELEASE");
  if (keep && ticket !== undefined && kind !== "refresh") read.push("KEEP");
  if (policy.lease) read.push("LEASE", span(policy.lease));
  if (call.fresh) read.push("FRESH");
  if (policy.beta !== undefined) read.push("BETA", `${policy.beta}`);
  if (limit) read.push("LIMIT", limit.name, `${limit.loads}`, "QUEUE");
  if (limit && kind === "batch") read.push("ONELOAD", `${id}:${call.began}`);
  if (kind === "refresh") read.push("REFRESH", "WAIT", "0");
  return read;
}

export function inbox(id: string, localTtl: number | undefined): Command {
  return ["CACHE.INBOX", id, ...option("COPIES", localTtl)];
}

export function withdraw(id: string, ticket: number, count: number): Command {
  return ["CACHE.WITHDRAW", id, `${ticket}`, `${count}`];
}

export const get = (key: Arg, fresh: boolean): Command =>
  fresh ? ["CACHE.GET", key, "FRESH"] : ["CACHE.GET", key];

export function fill(key: Arg, entry: Entry, policy: Policy, tags: Arg[], token?: Buffer): Command {
  const command = entry.data ? setValue(key, entry, policy, !!token) : setNull(key, policy);
  if (token) command.push("TOKEN", token.toString());
  if (tags.length > 0) command.push("TAGS", `${tags.length}`, ...tags);
  return command;
}

function setValue(
  key: Arg,
  entry: Entry & { data: Arg },
  policy: Policy,
  fenced: boolean,
): Command {
  const { jitter, stale, delta } = policy;
  const command: Command = ["CACHE.SETJ", key, entry.data, span(entry.ttl)];
  if (jitter !== undefined) command.push(...option("JITTER", jitter));
  // With neither this nor a token it would be a plain string, which is never copied.
  if (stale || !fenced) command.push("STALE", span(stale));
  if (delta !== undefined) command.push("DELTA", span(delta));
  return command;
}

function setNull(key: Arg, { nullTtl, nullJitter }: Policy): Command {
  const ttl = nullTtl === undefined ? [] : [span(nullTtl)];
  return ["CACHE.SETNULL", key, ...ttl, ...option("JITTER", nullJitter)];
}

/** Stores a plain string. With `yields`, only if the key has no fresh value. */
export function plainFill(
  key: Arg,
  data: Arg,
  ttl: number,
  policy: Policy,
  yields: boolean,
): Command {
  const options = [...option("JITTER", policy.jitter), ...(yields ? ["NX"] : [])];
  return ["CACHE.SETJ", key, data, span(ttl), ...options];
}

export function release(key: Arg, token: Buffer, policy: Policy, ending?: Ending): Command {
  const backoff = option("BACKOFF", (ending === "backoff" && policy.backoff) || undefined);
  const pass = option("PASS", ending === "pass" ? policy.passTtl : undefined);
  return ["CACHE.RELEASE", key, token, ...backoff, ...pass];
}

export function extend(key: Arg, token: Buffer, ms: number): Command {
  return ["CACHE.EXTEND", key, token, span(ms)];
}

function windows({ stale, hold }: Invalidation): string[] {
  return [...option("STALE", stale || undefined), ...option("HOLD", hold || undefined)];
}

export function invalidate(key: Arg, how: Invalidation): Command {
  return ["CACHE.INVALIDATE", key, ...windows(how), ...(how.ifHolds ? ["IFEQ", how.ifHolds] : [])];
}

/** With an inbox's id, the reply says how many notices that inbox must bring. */
export function invalidateTags(tags: Arg[], how: Invalidation, id: string | undefined): Command {
  const copies = id ? ["COPIES", id] : [];
  return ["CACHE.INVALIDATETAGS", `${tags.length}`, ...tags, ...windows(how), ...copies];
}

/** How many notices a session has had. */
export interface Count {
  session: number;
  count: number;
}

/** The reply to `invalidateTags`. It has no count where the inbox isn't open. */
export function parseCounts(answer: unknown): Count[] {
  const fields = (answer as unknown[][])[2];
  return fields ? [{ session: Number(fields[0]), count: Number(fields[1]) }] : [];
}

export function scan(cursor: string, pattern: string, type: string): Command {
  return ["SCAN", cursor, "MATCH", pattern, "COUNT", "1000", "TYPE", type];
}

export const slots = (): Command => ["CLUSTER", "SLOTS"];

export interface Primary extends Address {
  id: string;
}

function primary(id: unknown, host: unknown, port: unknown): Primary {
  return { id: String(id), host: String(host ?? ""), port: Number(port) };
}

/** The reply to `invalidateTags` on a cluster: the node's own id, and the other primaries. */
export function parsePrimaries(answer: unknown): { id: string; others: Primary[] } {
  const [id, others] = answer as [unknown, [unknown, unknown, unknown][]];
  return { id: String(id), others: others.map((fields) => primary(...fields)) };
}

/** The reply to `slots`. */
export function parseOwners(answer: unknown): Primary[] {
  const ranges = answer as [unknown, unknown, unknown[]][];
  return ranges.map(([, , [host, port, id]]) => primary(id, host, port));
}

export const check = (filter: Arg, items: Arg[]): Command => ["CACHE.BF.CHECK", filter, ...items];

export const add = (filter: Arg, items: Arg[]): Command => ["CACHE.BF.MADD", filter, ...items];

export function begin(filter: Arg, build: Build, id: string | undefined): Command {
  const { errorRate, capacity, timeout, every } = build;
  const options = ["NX", "TIMEOUT", span(timeout), "OLDER", span(every)];
  if (id) options.push("INBOX", id);
  return ["CACHE.BF.BEGIN", filter, `${errorRate}`, `${capacity}`, ...options];
}

export const abort = (filter: Arg, token: Buffer): Command => ["CACHE.BF.ABORT", filter, token];

export const commit = (filter: Arg, token: Buffer): Command => ["CACHE.BF.COMMIT", filter, token];

export const describe = (key: Arg): Command => ["CACHE.INFO", key];

export const isNoSuchInbox = (error: unknown) => messageOf(error).startsWith("ERR no such inbox");

/** A bare value is a hit. An error, or no answer at all, is `down`. */
export function parseReply(fields: unknown): Reply {
  if (Buffer.isBuffer(fields)) return replyOf("hit", fields);
  if (!Array.isArray(fields)) return DOWN;
  const [state, data, token, ms] = fields;
  return { state: state.toString() as State, data, token, ms: Number(ms), permit: undefined };
}

/** The bytes of the value in a read's reply. */
export function sizeOf(fields: unknown): number {
  return (Array.isArray(fields) ? fields[1] : (fields as Buffer))?.length ?? 0;
}

/** For how long a reply may be copied. There is no session unless the inbox is open. */
export interface Offer {
  ms: number;
  session: number | undefined;
}

export function parseOffer(fields: unknown): Offer | undefined {
  if (!Array.isArray(fields) || fields.length < 6) return undefined;
  return { ms: Number(fields[4]), session: fields[5] === null ? undefined : Number(fields[5]) };
}

export interface News extends Count {
  deliveries: unknown;
  /** The keys whose copies have ended, with their prefixes. */
  keys: Buffer[];
}

/** The reply to `inbox` with a `localTtl`. */
export function parseNews(answer: unknown): News {
  const [deliveries, session, count, keys] = answer as [unknown, unknown, unknown, Buffer[]];
  return { deliveries, session: Number(session), count: Number(count), keys };
}

/** A delivered error becomes a hint to read again, and that read meets the error itself. */
export function parseDeliveries(answer: unknown): [Reply, number[]][] {
  return (answer as [unknown, unknown[]][]).map(([fields, tickets]) => [
    fields instanceof Error ? replyOf("wait") : parseReply(fields),
    tickets.map(Number),
  ]);
}
