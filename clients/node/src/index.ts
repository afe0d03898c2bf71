export { bytes, type Codec, json } from "./codec.js";
export {
  LimitFullError,
  ModuleMissingError,
  OriginFailedError,
  RecursiveLoadError,
  ShieldError,
  ShieldTimeoutError,
  UnavailableError,
} from "./errors.js";
export type { ShieldEvent } from "./events.js";
export type { Items, RebuildOptions } from "./filters.js";
export type { RedisClient } from "./link.js";
export type { Duration, Guard, Item, Limit, Options, Settings } from "./options.js";
export { type BatchLoader, type Loader, Shield } from "./shield.js";
