package cacheshield;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import java.nio.charset.Charset;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A cache in which each key is loaded once for all processes. Make one for each Lettuce client and
 * keep it. It is thread-safe, and its calls block; {@link #async} has the others.
 *
 * <pre>{@code
 * Shield shield = Shield.builder(redisClient).build();
 * Policy<User> users = Policy.json(User.class).ttl(Duration.ofMinutes(1)).build();
 * User user = shield.getOrLoad("user:42", users, () -> db.findUser(42));
 * }</pre>
 *
 * <p>An interrupt ends a wait with a {@link CancellationException}, and leaves the flag set.
 */
public final class Shield implements AutoCloseable {
  private final Engine engine;
  private final AsyncShield async;

  private Shield(Engine engine) {
    this.engine = engine;
    async = new AsyncShield(engine);
  }

  /**
   * Begins a shield that opens connections of its own with the client's settings.
   *
   * @param client a {@link RedisClusterClient}, or a {@link RedisClient} that was created with the
   *     URI of a server or of Sentinel
   */
  public static Builder builder(AbstractRedisClient client) {
    Check.that(
        client instanceof RedisClient || client instanceof RedisClusterClient,
        "client must be a RedisClient or a RedisClusterClient");
    return new Builder(client);
  }

  /** Wraps an executor so that its tasks count as inside the loader that calls this method. */
  public static Executor inThisLoader(Executor executor) {
    Scope scope = Scope.current();
    return task -> executor.execute(() -> Scope.run(scope, task));
  }

  /** Returns the same calls with futures. */
  public AsyncShield async() {
    return async;
  }

  /** Throws unless every primary can be reached, accepts the login and has the module. */
  public void verify() {
    Futures.join(engine.open().verify());
  }

  /**
   * Returns the cached value, or loads it on this thread, or waits for the caller that is loading
   * it. Null means that it doesn't exist. The loader's exceptions pass through unchanged.
   */
  public <V, E extends Exception> @Nullable V getOrLoad(
      String key, Policy<V> policy, Loader<? extends V, E> loader) throws E {
    long began = System.nanoTime();
    Key named = engine.open().settings.key(key);
    Source<V> source = Source.of(loader);
    Check.given("policy", policy).requireTtl();
    Reply glance = Glance.suits(engine, named, policy) ? Glance.read(engine, named, policy) : null;
    Optional<Cached<V>> hit =
        glance == null ? Optional.empty() : engine.cached(named, glance, policy, began);
    if (hit.isPresent()) {
      return hit.get().value();
    }
    Call<V> call = engine.call(List.of(named), policy, source, false, began);
    var reading = new Reading<>(call);
    return call.run(glance == null ? reading::begin : () -> reading.beginAfter(glance)).value();
  }

  /**
   * Returns every key's value in the order given, with null for those that don't exist. The loader
   * gets the keys that this caller must load.
   */
  public <V, E extends Exception> Map<String, @Nullable V> getAll(
      Collection<String> keys, Policy<V> policy, BatchLoader<V, E> loader) throws E {
    return run(engine.settings.keys(keys), policy, Source.ofBatch(loader), false).valuesByName();
  }

  /** Loads now, even if the value is fresh. Returns false if somebody else is loading it. */
  public <V, E extends Exception> boolean refresh(
      String key, Policy<V> policy, Loader<? extends V, E> loader) throws E {
    return run(List.of(engine.settings.key(key)), policy, Source.of(loader), true).hasLoaded;
  }

  private <V> Call<V> run(List<Key> keys, Policy<V> policy, Source<V> source, boolean isRefresh) {
    Call<V> call = engine.call(keys, policy, source, isRefresh);
    return call.run(new Reading<>(call)::begin);
  }

  /** Returns what the key holds and never loads. It is empty on a miss and while Redis is down. */
  public <V> Optional<Cached<V>> getIfPresent(String key, Policy<V> policy) {
    return Futures.join(engine.open().peek(key, policy)).get();
  }

  /** Stores a value, or a negative entry for null, and voids the loads under way. */
  public <V> void put(String key, @Nullable V value, Policy<V> policy) {
    Futures.join(engine.open().writes.put(key, value, policy));
  }

  /** Stores a value unless the key has a fresh one, and says whether it did. */
  public <V> boolean putIfAbsent(String key, V value, Policy<V> policy) {
    return Futures.join(engine.open().writes.putIfAbsent(key, value, policy));
  }

  /** Gives a fresh value a new ttl with no stale window, and says whether there was one. */
  public boolean touch(String key, Duration ttl) {
    return Futures.join(engine.open().writes.touch(key, ttl));
  }

  /** Drops the value, voids the loads under way, and says whether the key existed. */
  public boolean invalidate(String key) {
    return invalidate(key, Invalidation.NOW);
  }

  /** Invalidates a key with a stale window or a hold. */
  public boolean invalidate(String key, Invalidation how) {
    return invalidateAll(Collections.singleton(key), how) > 0;
  }

  /** Invalidates many keys, and returns how many existed. */
  public long invalidateAll(Collection<String> keys) {
    return invalidateAll(keys, Invalidation.NOW);
  }

  /** Invalidates many keys with a stale window or a hold. */
  public long invalidateAll(Collection<String> keys, Invalidation how) {
    return Futures.join(engine.open().invalidations.keys(engine.settings.keys(keys), how));
  }

  /** Drops every entry that has one of the tags, on every primary. */
  public void invalidateTags(Collection<String> tags) {
    invalidateTags(tags, Invalidation.NOW);
  }

  /** Invalidates tags with a stale window or a hold. */
  public void invalidateTags(Collection<String> tags, Invalidation how) {
    Futures.join(engine.open().invalidations.tags(tags, how));
  }

  /** Adds ids to a guard's filter. An id is a string, a whole number or a UUID. */
  public void addToFilter(String filter, Collection<?> ids) {
    Futures.join(engine.open().filters.add(filter, ids));
  }

  /**
   * Builds the filter on this thread if a build is due and nobody else is at it, and says whether
   * it did. The scan returns every id, and its stream is closed afterwards.
   */
  public <E extends Exception> boolean rebuildFilter(
      Filter filter, Loader<? extends Stream<?>, E> scan) throws E {
    return engine.open().filters.rebuild(filter, Check.given("scan", scan));
  }

  /** Returns at once, and keeps calling {@link #rebuildFilter} until the shield is closed. */
  public void keepFilter(Filter filter, Loader<? extends Stream<?>, ?> scan) {
    engine.open().filters.keep(filter, Check.given("scan", scan));
  }

  /**
   * Waits for background loads, tries failed invalidations once more, and closes the shield's
   * connections. The client stays open.
   */
  @Override
  public void close() {
    engine.close();
  }

  /** Each method throws {@link IllegalArgumentException} for a value that is out of range. */
  public static final class Builder {
    private final AbstractRedisClient client;
    private String prefix = "";
    private Charset keyCharset = UTF_8;
    private boolean bridge;
    private boolean inbox = true;
    private Duration redisTimeout = Duration.ofSeconds(2);
    private int breakerFailures = 3;
    private Duration breakerCooldown = Duration.ofSeconds(2);
    private int directLoads = 8;
    private int backgroundLoads = 16;
    private int pendingInvalidations = 10_000;
    private UnaryOperator<Runnable> taskDecorator = UnaryOperator.identity();
    private @Nullable Consumer<Event> listener;

    private Builder(AbstractRedisClient client) {
      this.client = client;
    }

    /** Goes before every key, tag and filter name on the server. */
    public Builder prefix(String prefix) {
      Check.text("prefix", prefix);
      this.prefix = prefix;
      return this;
    }

    /** How keys become bytes. The default is UTF-8, and ISO-8859-1 can spell any bytes. */
    public Builder keyCharset(Charset charset) {
      keyCharset = Check.given("keyCharset", charset);
      return this;
    }

    /** Stores only what GET can read, and takes no leases, for the length of a rolling deploy. */
    public Builder bridge(boolean bridge) {
      this.bridge = bridge;
      return this;
    }

    /** Whether to wait on a second connection to each primary, as by default, or to poll. */
    public Builder inbox(boolean inbox) {
      this.inbox = inbox;
      return this;
    }

    /** How long Redis may be silent before it counts as down. The default is 2 s. */
    public Builder redisTimeout(Duration timeout) {
      redisTimeout = Check.positive("redisTimeout", timeout);
      return this;
    }

    /** The failures in a row after which calls skip a primary, and the time between probes. */
    public Builder breaker(int failures, Duration cooldown) {
      breakerFailures = Check.atLeast("the breaker's failures", failures, 1);
      breakerCooldown = Check.positive("the breaker's cooldown", cooldown);
      return this;
    }

    /** The most loads at once while Redis is down. The default is 8. */
    public Builder directLoads(int most) {
      directLoads = Check.atLeast("directLoads", most, 1);
      return this;
    }

    /** The most background reloads at once. The default is 16. */
    public Builder backgroundLoads(int most) {
      backgroundLoads = Check.atLeast("backgroundLoads", most, 1);
      return this;
    }

    /** The most keys and tags whose failed invalidations are retried. The default is 10,000. */
    public Builder pendingInvalidations(int most) {
      pendingInvalidations = Check.atLeast("pendingInvalidations", most, 0);
      return this;
    }

    /**
     * Wraps each blocking background load and kept filter's build. The caller's thread calls it.
     */
    public Builder taskDecorator(UnaryOperator<Runnable> decorator) {
      taskDecorator = Check.given("taskDecorator", decorator);
      return this;
    }

    /** Hears every event. It must be quick, and never block. */
    public Builder listener(Consumer<Event> listener) {
      this.listener = Check.given("listener", listener);
      return this;
    }

    /** Returns the shield, which connects on its first call. */
    public Shield build() {
      return new Shield(
          new Engine(
              client,
              new Settings(
                  prefix,
                  keyCharset,
                  bridge,
                  inbox,
                  redisTimeout,
                  breakerFailures,
                  breakerCooldown,
                  directLoads,
                  backgroundLoads,
                  pendingInvalidations,
                  taskDecorator,
                  listener,
                  new AtomicBoolean())));
    }
  }
}
