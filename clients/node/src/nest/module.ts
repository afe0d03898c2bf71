import { CACHE_MANAGER, Cache } from "@nestjs/cache-manager";
import {
  ConfigurableModuleBuilder,
  type ConfigurableModuleCls,
  Inject,
  Logger,
  Module,
} from "@nestjs/common";
import { ApplicationConfig } from "@nestjs/core";
import { type CacheSettings, ShieldCache } from "../cache-manager.js";
import { logTo } from "../events.js";
import { Shield } from "../shield.js";
import { entityCheck, type Transformer } from "./entities.js";
import { Requests } from "./requests.js";
import { Serializers } from "./serializers.js";

export interface ModuleSettings extends CacheSettings {
  /** Request headers that no response depends on, beyond the routine ones. */
  ignoreHeaders?: readonly string[];
  /** As for `ClassSerializerInterceptor`. The default is class-transformer, if it is installed. */
  transformerPackage?: Transformer;
}

const logger = new Logger("Cacheshield");
const logOf = (settings: ModuleSettings) => logTo(settings.logger ?? logger);

const built = new ConfigurableModuleBuilder<ModuleSettings>({ moduleName: "ShieldCache" })
  .setExtras({ isGlobal: false }, (definition, { isGlobal }) => ({
    ...definition,
    global: isGlobal,
  }))
  .setFactoryMethodName("createCacheOptions")
  .build();

const Configurable: ConfigurableModuleCls<
  ModuleSettings,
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
      useFactory: ({ ignoreHeaders: _, transformerPackage, ...settings }: ModuleSettings) =>
        new ShieldCache({ logger, ...settings }, entityCheck(logOf(settings), transformerPackage)),
    },
    {
      provide: Requests,
      inject: [built.MODULE_OPTIONS_TOKEN],
      useFactory: (settings: ModuleSettings) =>
        new Requests(settings.ignoreHeaders ?? [], logOf(settings)),
    },
    {
      provide: Serializers,
      inject: [ApplicationConfig, built.MODULE_OPTIONS_TOKEN],
      useFactory: (application: ApplicationConfig, settings: ModuleSettings) =>
        new Serializers(application, logOf(settings)),
    },
    { provide: CACHE_MANAGER, useExisting: ShieldCache },
    { provide: Cache, useExisting: ShieldCache },
    { provide: Shield, inject: [ShieldCache], useFactory: (cache: ShieldCache) => cache.shield },
  ],
  exports: [CACHE_MANAGER, Cache, ShieldCache, Shield, Requests, Serializers],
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
