// How every command is spelt, and its reply read.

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

export function guardedRead(key: Arg, filter: Arg, item: Arg): Command {
  return ["CACHE.GETGUARD", key, filter, item];
}

export const readMany = (keys: Arg[]): Command => ["CACHE.MGETLOCK", `${keys.length}`, ...keys];

/** Without a ticket the read names no inbox, and its lease belongs to the connection. */
export function withReadOptions(read: Command, call: Call, id: string, ticket?: number): Command {
  const { policy, limit, kind } = call;
  read.push("DEADLINE", span(Math.ceil(call.remaining()) || 1));
  if (ticket !== undefined) read.push("INBOX", id, `${ticket}`);
  else if (policy.autorelease) read.push("AUTORELEASE");
  if (policy.lease) read.push("LEASE", span(policy.lease));
  if (call.fresh) read.push("FRESH");
  if (policy.beta !== undefined) read.push("BETA", `${policy.beta}`);
  if (limit) read.push("LIMIT", limit.name, `${limit.loads}`, "QUEUE");
  if (limit && kind === "batch") read.push("ONELOAD", `${id}:${call.began}`);
  if (kind === "refresh") read.push("REFRESH", "WAIT", "0");
  return read;
}

export const inbox = (id: string): Command => ["CACHE.INBOX", id];

export function withdraw(id: string, ticket: number, count: number): Command {
  return ["CACHE.WITHDRAW", id, `${ticket}`, `${count}`];
}

export const get = (key: Arg, fresh: boolean): Command =>
  fresh ? ["CACHE.GET", key, "FRESH"] : ["CACHE.GET", key];

export function fill(key: Arg, entry: Entry, policy: Policy, tags: Arg[], token?: Buffer): Command {
  const fence: Arg[] = token ? ["TOKEN", token] : [];
  if (tags.length > 0) fence.push("TAGS", `${tags.length}`, ...tags);
  if (!entry.data) {
    const ttl = policy.nullTtl === undefined ? [] : [span(policy.nullTtl)];
    return ["CACHE.SETNULL", key, ...ttl, ...option("JITTER", policy.nullJitter), ...fence];
  }
  return [
    "CACHE.SETJ",
    key,
    entry.data,
    span(entry.ttl),
    ...option("JITTER", policy.jitter),
    ...option("STALE", policy.stale || undefined),
    ...option("DELTA", policy.delta),
    ...fence,
  ];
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

export function invalidateTags(tags: Arg[], how: Invalidation): Command {
  return ["CACHE.INVALIDATETAGS", `${tags.length}`, ...tags, ...windows(how)];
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

/** An error, or no answer at all, is `down`. */
export function parseReply(fields: unknown): Reply {
  if (!Array.isArray(fields)) return DOWN;
  const [state, data, token, ms] = fields;
  return { state: state.toString() as State, data, token, ms: Number(ms) };
}

/** A delivered error becomes a hint to read again, and that read meets the error itself. */
export function parseDeliveries(answer: unknown): [Reply, number[]][] {
  return (answer as [unknown, unknown[]][]).map(([fields, tickets]) => [
    fields instanceof Error ? replyOf("wait") : parseReply(fields),
    tickets.map(Number),
  ]);
}
