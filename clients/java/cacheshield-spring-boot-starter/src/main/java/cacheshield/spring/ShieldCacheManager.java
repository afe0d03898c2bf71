package cacheshield.spring;

import cacheshield.Shield;
import java.util.Collection;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ConcurrentReferenceHashMap;

/** Has a shielded cache for each cache of the application's manager, configured as that one is. */
final class ShieldCacheManager extends RedisCacheManager {
  private final RedisCacheManager original;
  private final Supplier<Shield> shield;
  private final CacheshieldProperties properties;
  private final Figures figures;
  private final Map<Cache, Cache> shielded = new ConcurrentReferenceHashMap<>();

  ShieldCacheManager(
      RedisCacheManager original,
      RedisConnectionFactory factory,
      Supplier<Shield> shield,
      CacheshieldProperties properties,
      Figures figures) {
    super(
        RedisCacheWriter.nonLockingRedisCacheWriter(factory),
        RedisCacheConfiguration.defaultCacheConfig(),
        original.isAllowRuntimeCacheCreation());
    this.original = original;
    this.shield = shield;
    this.properties = properties;
    this.figures = figures;
    setTransactionAware(original.isTransactionAware());
  }

  /** Asks the original each time, since a subclass may pick the cache by tenant or the like. */
  @Override
  public @Nullable Cache getCache(String name) {
    Cache cache = original.getCache(name);
    return cache == null ? null : shielded.computeIfAbsent(cache, found -> shield(name, found));
  }

  /** The caches defer their own writes: Spring's decorator ignores a rollback to a savepoint. */
  private Cache shield(String name, Cache found) {
    Cache cache =
        found instanceof TransactionAwareCacheDecorator decorator
            ? decorator.getTargetCache()
            : found;
    if (cache.getClass() != RedisCache.class) {
      throw new IllegalStateException(
          "Cacheshield can't shield the cache '%s', since that would bypass its class %s"
              .formatted(name, cache.getClass().getName()));
    }
    return new ShieldCache(
        (RedisCache) cache,
        shield,
        properties,
        figures.of(name),
        found instanceof TransactionAwareCacheDecorator);
  }

  @Override
  public Collection<String> getCacheNames() {
    return original.getCacheNames();
  }

  @Override
  public Map<String, RedisCacheConfiguration> getCacheConfigurations() {
    return original.getCacheConfigurations();
  }

  @Override
  public void resetCaches() {
    original.resetCaches();
  }
}
