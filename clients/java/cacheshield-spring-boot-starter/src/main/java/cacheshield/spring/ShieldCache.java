package cacheshield.spring;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import cacheshield.Cached;
import cacheshield.Codec;
import cacheshield.Shield;
import cacheshield.spring.CacheshieldProperties.Settings;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;

/** A Redis cache whose keys and bytes are Spring's, and whose reads and writes are the shield's. */
final class ShieldCache extends RedisCache {
  private static final String EVERY_KEY = "*";

  private final Supplier<Shield> shield;
  private final Figures.OfCache figures;
  private final Rules rules;
  private final TtlFunction ttls;
  private final Writes writes;

  ShieldCache(
      RedisCache original,
      Supplier<Shield> shield,
      CacheshieldProperties properties,
      Figures.OfCache figures,
      boolean defersWrites) {
    super(original.getName(), original.getNativeCache(), original.getCacheConfiguration());
    this.shield = shield;
    this.figures = figures;
    Codec<Entry> codec =
        Codec.of(
            Entry::bytes, bytes -> new Entry(fromStoreValue(deserializeCacheValue(bytes)), bytes));
    Settings settings = properties.of(getName());
    rules = new Rules(getName(), "cacheshield.caches." + getName(), settings, codec, figures::hear);
    ttls = properties.ttlsOf(getName(), getCacheConfiguration().getTtlFunction());
    writes = new Writes(shield, rules, defersWrites);
    if (getCacheConfiguration().isTimeToIdleEnabled() && rules.keepsOldValues()) {
      throw new IllegalStateException(
          "The cache '"
              + getName()
              + "' has a time to idle, so it can't have stale or stale-if-error");
    }
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> @Nullable T get(Object key, Callable<T> method) {
    String name = nameOf(key);
    if (isChanged(name)) {
      figures.read(false);
      return loadCacheValue(key, method);
    }
    if (!Transaction.mayWrite()) {
      Object result =
          new Call(shield.get(), name, rules.usual, rules, figures)
              .get(() -> entry(key, loadCacheValue(key, method)));
      return (T) touched(name, key, result);
    }
    Object result =
        new Call(shield.get(), name, rules.uncommitted, rules, figures)
            .get(
                () -> {
                  Entry entry = entry(key, loadCacheValue(key, method));
                  writes.settleLater(name, entry);
                  return entry;
                });
    return (T) touched(name, key, result);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> method) {
    String name = nameOf(key);
    return new Call(shield.get(), name, rules.usual, rules, figures)
        .retrieve(() -> method.get().thenApply(result -> entry(key, result)))
        .thenApply(result -> (T) touched(name, key, result));
  }

  @Override
  protected @Nullable Object lookup(Object key) {
    String name = nameOf(key);
    if (isChanged(name)) {
      Transaction.current().markMissed(name);
      return storeValueOf(name, key, Optional.empty());
    }
    return storeValueOf(name, key, shield.get().getIfPresent(name, rules.lookup));
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    String name = nameOf(key);
    return shield
        .get()
        .async()
        .getIfPresent(name, rules.lookup)
        .thenApply(found -> toValueWrapper(storeValueOf(name, key, found)));
  }

  @Override
  public void put(Object key, @Nullable Object value) {
    String name = nameOf(key);
    writes.put(name, () -> entry(key, value), isChanged(name));
    figures.springs.incPuts(getName());
  }

  @Override
  public @Nullable ValueWrapper putIfAbsent(Object key, @Nullable Object value) {
    if (value == null && !isAllowNullValues()) {
      return get(key);
    }
    String name = nameOf(key);
    if (writes.putIfAbsent(name, entry(key, value))) {
      figures.springs.incPuts(getName());
      return null;
    }
    return shield
        .get()
        .getIfPresent(name, rules.commit)
        .map(Cached::value)
        .map(known -> new SimpleValueWrapper(known.result()))
        .orElse(null);
  }

  @Override
  public void evict(Object key) {
    String name = nameOf(key);
    writes.remove(name, () -> writes.drop(name), writes.isDeferred());
    figures.springs.incDeletes(getName());
  }

  @Override
  public boolean evictIfPresent(Object key) {
    String name = nameOf(key);
    if (Transaction.mayWrite()) {
      writes.remove(name, () -> writes.drop(name), true);
    }
    figures.springs.incDeletes(getName());
    if (Writes.mustNotBlock()) {
      writes.drop(name);
      return false;
    }
    return shield.get().invalidate(name);
  }

  /** Spring's writer finds the keys and deletes them, which also voids the loads under way. */
  @Override
  public void clear(String pattern) {
    byte[] keys = serializeCacheKey(createCacheKey(pattern));
    Runnable removal =
        () -> {
          if (Writes.mustNotBlock()) {
            getCacheWriter().clear(getName(), keys);
          } else {
            getCacheWriter().invalidate(getName(), keys);
          }
        };
    writes.remove(nameOf(EVERY_KEY), removal, writes.isDeferred());
  }

  @Override
  public boolean invalidate() {
    if (Transaction.mayWrite()) {
      byte[] keys = serializeCacheKey(createCacheKey(EVERY_KEY));
      writes.remove(nameOf(EVERY_KEY), () -> getCacheWriter().invalidate(getName(), keys), true);
    }
    return super.invalidate();
  }

  @Override
  public CacheStatistics getStatistics() {
    return figures.springs.getCacheStatistics(getName());
  }

  @Override
  public void clearStatistics() {
    figures.springs.reset(getName());
  }

  /** Whether Redis may hold, for this key, a row that this thread's transaction has changed. */
  private boolean isChanged(String name) {
    Transaction transaction = Transaction.begun();
    return transaction != null
        && (transaction.hasChanged(name)
            || transaction.hasChanged(nameOf(EVERY_KEY))
            || (transaction.hasInvalidatedTags() && rules.hasTags()));
  }

  private String nameOf(Object key) {
    return new String(serializeCacheKey(createCacheKey(key)), ISO_8859_1);
  }

  private Entry entry(Object key, @Nullable Object result) {
    return new Entry(
        result,
        serializeCacheValue(toStoreValue(result)),
        ttl(key, result),
        rules.tags(key, result));
  }

  private Duration ttl(Object key, @Nullable Object result) {
    return Rules.ttl(ttls.getTimeToLive(key, result));
  }

  private @Nullable Object storeValueOf(String name, Object key, Optional<Cached<Entry>> found) {
    figures.read(found.isPresent());
    if (found.isEmpty()) {
      return null;
    }
    Object result = touched(name, key, found.map(Cached::value).map(Entry::result).orElse(null));
    return result == null && isAllowNullValues() ? NullValue.INSTANCE : result;
  }

  /** Restarts the time to idle, if the cache has one. */
  private @Nullable Object touched(String name, Object key, @Nullable Object result) {
    if (getCacheConfiguration().isTimeToIdleEnabled() && !Transaction.mayWrite()) {
      writes.touch(name, ttl(key, result));
    }
    return result;
  }
}
