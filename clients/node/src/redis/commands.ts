// How every command is spelt, and its reply read.

import type { Call, Reply, State } from "../call.js";
import type { Arg, Command } from "../link.js";
import type { Invalidation, Jitter, Policy } from "../policy.js";
import type { Entry, FilterShape } from "../store.js";

const span = (ms: number) => (ms === Infinity ? "FOREVER" : `${ms}ms`);

function option(name: string, value: Jitter | undefined): string[] {
  return value === undefined ? [] : [name, typeof value === "number" ? span(value) : value];
}

function withReadOptions(command: Command, { policy, fresh }: Call): Command {
  if (policy.autorelease) command.push("AUTORELEASE");
  if (policy.lease) command.push("LEASE", span(policy.lease));
  if (fresh) command.push("FRESH");
  if (policy.beta !== undefined) command.push("BETA", `${policy.beta}`);
  if (policy.limit) command.push("LIMIT", policy.limit.name, `${policy.limit.loads}`);
  return command;
}

export const read = (key: Arg, call: Call) => withReadOptions(["CACHE.GETLOCK", key], call);

export const guardedRead = (key: Arg, filter: Arg, item: Arg, call: Call) =>
  withReadOptions(["CACHE.GETGUARD", key, filter, item], call);

export const readMany = (keys: Arg[], call: Call) =>
  withReadOptions(["CACHE.MGETLOCK", `${keys.length}`, ...keys], call);

export const refreshing = (read: Command): Command => [...read, "REFRESH"];

export const blocking = (read: Command, ms: number): Command => [...read, "WAIT", span(ms)];

export const get = (key: Arg, fresh: boolean): Command =>
  fresh ? ["CACHE.GET", key, "FRESH"] : ["CACHE.GET", key];

export function fill(key: Arg, entry: Entry, policy: Policy, token?: Buffer): Command {
  const fence = token ? ["TOKEN", token] : [];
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

export function release(key: Arg, token: Buffer, backoff = 0): Command {
  return ["CACHE.RELEASE", key, token, ...option("BACKOFF", backoff || undefined)];
}

export function extend(key: Arg, token: Buffer, ms: number): Command {
  return ["CACHE.EXTEND", key, token, span(ms)];
}

export function invalidate(key: Arg, { stale, hold }: Invalidation): Command {
  const options = [...option("STALE", stale || undefined), ...option("HOLD", hold || undefined)];
  return ["CACHE.INVALIDATE", key, ...options];
}

export const discard = (key: Arg, data: Buffer): Command => ["CACHE.INVALIDATE", key, "IFEQ", data];

export const check = (filter: Arg, items: Arg[]): Command => ["CACHE.BF.CHECK", filter, ...items];

export const add = (filter: Arg, items: Arg[]): Command => ["CACHE.BF.MADD", filter, ...items];

export function begin(filter: Arg, { errorRate, capacity }: FilterShape, timeout: number): Command {
  return ["CACHE.BF.BEGIN", filter, `${errorRate}`, `${capacity}`, "TIMEOUT", span(timeout)];
}

export const commit = (filter: Arg, token: Buffer): Command => ["CACHE.BF.COMMIT", filter, token];

export const describe = (key: Arg): Command => ["CACHE.INFO", key];

export function parseReply(fields: unknown): Reply {
  const [state, data, token, ms] = fields as [
    Buffer | string,
    Buffer | null,
    Buffer | null,
    unknown,
  ];
  return { state: state.toString() as State, data, token, ms: Number(ms) };
}

/** The replies to a read of one key or of several. */
export function parseReplies([name]: Command, answer: unknown): Reply[] {
  return (name === "CACHE.MGETLOCK" ? (answer as unknown[]) : [answer]).map(parseReply);
}

/** Whether the reply to `describe` is that of a trusted filter. */
export function parseTrust(info: unknown): boolean {
  // A map comes as a flat array or as an object, by protocol and client.
  const fields: unknown[] = Array.isArray(info) ? info : Object.entries(info ?? {}).flat();
  const state = fields.findIndex((field, at) => at % 2 === 0 && `${field}` === "state") + 1;
  return `${fields[state]}` === "trusted";
}
