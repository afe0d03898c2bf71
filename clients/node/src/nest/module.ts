import { CACHE_MANAGER, Cache } from "@nestjs/cache-manager";
import {
  ConfigurableModuleBuilder,
  type ConfigurableModuleCls,
  Inject,
  Logger,
  Module,
} from "@nestjs/common";
import { type CacheSettings, createCache, ShieldCache } from "../cache-manager.js";
import { Shield } from "../shield.js";

const built = new ConfigurableModuleBuilder<CacheSettings>({ moduleName: "ShieldCache" })
  .setExtras({ isGlobal: false }, (definition, { isGlobal }) => ({
    ...definition,
    global: isGlobal,
  }))
  .setFactoryMethodName("createCacheOptions")
  .build();

const Configurable: ConfigurableModuleCls<
  CacheSettings,
  "register",
  "createCacheOptions",
  { isGlobal: boolean }
> = built.ConfigurableModuleClass;

/** In place of `CacheModule`. It provides `CACHE_MANAGER`, `Cache`, `ShieldCache` and `Shield`. */
@Module({
  providers: [
    {
      provide: ShieldCache,
      inject: [built.MODULE_OPTIONS_TOKEN],
      useFactory: (settings: CacheSettings) =>
        createCache({ logger: new Logger("Cacheshield"), ...settings }),
    },
    { provide: CACHE_MANAGER, useExisting: ShieldCache },
    { provide: Cache, useExisting: ShieldCache },
    { provide: Shield, inject: [ShieldCache], useFactory: (cache: ShieldCache) => cache.shield },
  ],
  exports: [CACHE_MANAGER, Cache, ShieldCache, Shield],
})
export class ShieldCacheModule extends Configurable {
  @Inject(ShieldCache)
  private readonly cache!: ShieldCache;

  /** A missing module or a wrong password stops the start. An outage doesn't. */
  async onModuleInit(): Promise<void> {
    await this.cache.shield.get("cacheshield:check");
  }

  async onApplicationShutdown(): Promise<void> {
    await this.cache.disconnect();
  }
}
