export { type CacheSettings, ShieldCache } from "./cache-manager.js";
export { ShieldInterceptor } from "./nest/interceptor.js";
export { type ModuleSettings, ShieldCacheModule } from "./nest/module.js";
export { CacheOptions, type RouteOptions } from "./nest/route.js";
