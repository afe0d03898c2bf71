export type { Cached } from "./cached.js";
export {
  bytes,
  type Codec,
  compressed,
  type JsonCodec,
  type Jsonified,
  json,
  structured,
} from "./codec.js";
export type { Duration } from "./durations.js";
export {
  LimitFullError,
  ModuleMissingError,
  OriginFailedError,
  RecursiveLoadError,
  ShieldError,
  ShieldTimeoutError,
  UnavailableError,
} from "./errors.js";
export type { Activity, EndEvent, Logger, Observation, Observer, ShieldEvent } from "./events.js";
export type { Items, KeepOptions, RebuildOptions } from "./filters.js";
export type { RedisClient } from "./link.js";
export type {
  GetOptions,
  Guard,
  InvalidateOptions,
  Item,
  Limit,
  Missing,
  Options,
  SetOptions,
  Settings,
} from "./options.js";
export { type BatchLoader, type Loader, Shield } from "./shield.js";
