export { createCache, ShieldCache } from "./cache-manager/cache.js";
export type { Stored } from "./cache-manager/keyv.js";
export type { CacheSettings, Events, WrapOptions } from "./cache-manager/options.js";
