package cacheshield.spring;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;

/**
 * The properties under {@code cacheshield}.
 *
 * @param enabled whether the starter does anything
 * @param bridge whether to write only plain strings, which instances without the starter can read
 * @param redisTimeout how long to wait for Redis before calling the method directly
 * @param directLoads how many such calls may run at once in this process
 * @param defaults the settings of every cache
 * @param caches the settings of each cache by its name, which override the defaults
 */
@ConfigurationProperties(prefix = "cacheshield", ignoreUnknownFields = false)
public record CacheshieldProperties(
    @DefaultValue("true") boolean enabled,
    boolean bridge,
    @Nullable Duration redisTimeout,
    @Nullable Integer directLoads,
    @DefaultValue Settings defaults,
    @DefaultValue Map<String, Settings> caches) {

  /**
   * A cache's settings.
   *
   * @param ttl how long a value is fresh, in place of the Redis cache's own time to live
   * @param jitterPercent the most that is added to the ttl at random
   * @param stale how long an expired value is served while one caller reloads it
   * @param staleIfError how long an expired value is kept for when the method fails
   * @param beta the eagerness of early refresh
   * @param limit how many loads may run at once, for each Redis primary
   * @param limitName the name under which loads are counted: the cache's by default
   * @param tags templates of each entry's tags
   * @param timeout how long a caller waits for a value
   * @param backoff how long callers fail at once after the method has thrown
   */
  public record Settings(
      @Nullable Duration ttl,
      @Nullable Integer jitterPercent,
      @Nullable Duration stale,
      @Nullable Duration staleIfError,
      @Nullable Double beta,
      @Nullable Integer limit,
      @Nullable String limitName,
      @Nullable List<String> tags,
      @Nullable Duration timeout,
      @Nullable Duration backoff) {

    Settings over(Settings base) {
      return new Settings(
          either(ttl, base.ttl),
          either(jitterPercent, base.jitterPercent),
          either(stale, base.stale),
          either(staleIfError, base.staleIfError),
          either(beta, base.beta),
          either(limit, base.limit),
          either(limitName, base.limitName),
          Stream.of(base.tags, tags)
              .filter(Objects::nonNull)
              .flatMap(List::stream)
              .distinct()
              .toList(),
          either(timeout, base.timeout),
          either(backoff, base.backoff));
    }

    private static <T> @Nullable T either(@Nullable T own, @Nullable T base) {
      return own != null ? own : base;
    }
  }

  Settings of(String cache) {
    return caches.getOrDefault(cache, defaults).over(defaults);
  }

  /** The default ttl never lengthens a time to live that the application has given the cache. */
  TtlFunction ttlsOf(String cache, TtlFunction springs) {
    Settings own = caches.get(cache);
    if (own != null && own.ttl != null) {
      return TtlFunction.just(own.ttl);
    }
    Duration most = defaults.ttl;
    return most == null
        ? springs
        : (key, value) -> {
          Duration ttl = Rules.ttl(springs.getTimeToLive(key, value));
          return ttl.compareTo(most) < 0 ? ttl : most;
        };
  }

  /** Passes a property's value on if it is set, and names the property if that refuses it. */
  static <T> void apply(String property, @Nullable T value, Consumer<T> setter) {
    if (value == null) {
      return;
    }
    try {
      setter.accept(value);
    } catch (IllegalArgumentException e) {
      throw new InvalidConfigurationPropertyValueException(property, value, e.getMessage());
    }
  }
}
