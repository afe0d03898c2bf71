package cacheshield.spring;

import cacheshield.Shield;
import java.util.Collection;
import java.util.Objects;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Has a shielded cache for each cache of the application's manager, configured as that one is. */
final class ShieldCacheManager extends RedisCacheManager {
  private final RedisCacheManager original;
  private final Supplier<Shield> shield;
  private final CacheshieldProperties properties;
  private final Figures figures;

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

  @Override
  protected Collection<RedisCache> loadCaches() {
    return original.getCacheNames().stream()
        .map(this::getMissingCache)
        .filter(Objects::nonNull)
        .toList();
  }

  @Override
  protected @Nullable RedisCache getMissingCache(String name) {
    Cache cache = original.getCache(name);
    if (cache instanceof TransactionAwareCacheDecorator decorator) {
      cache = decorator.getTargetCache();
    }
    if (cache == null) {
      return null;
    }
    if (cache.getClass() != RedisCache.class) {
      throw new IllegalStateException(
          "Cacheshield can't shield the cache '%s', since that would bypass its class %s"
              .formatted(name, cache.getClass().getName()));
    }
    return new ShieldCache(
        (RedisCache) cache,
        shield,
        properties.of(cache.getName()),
        figures.of(cache.getName()),
        isTransactionAware());
  }

  /** The caches defer their own writes: Spring's decorator ignores a rollback to a savepoint. */
  @Override
  protected Cache decorateCache(Cache cache) {
    return cache;
  }

  @Override
  public void resetCaches() {
    original.resetCaches();
  }
}
