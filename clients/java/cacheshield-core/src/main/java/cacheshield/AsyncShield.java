package cacheshield;

import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The calls of a {@link Shield}, with futures. No thread waits for Redis or for another caller.
 *
 * <p>Loaders start, and futures complete, on the shield's small pool, so neither should block.
 * Cancelling a loading call's future, or reaching its deadline, cancels its loader's future and
 * gives the key to the next waiter. A bad argument is thrown at once.
 */
public final class AsyncShield {
  private final Engine engine;

  AsyncShield(Engine engine) {
    this.engine = engine;
  }

  /** See {@link Shield#getOrLoad}. */
  public <V> CompletableFuture<@Nullable V> getOrLoad(
      String key, Policy<V> policy, Supplier<? extends CompletionStage<? extends V>> loader) {
    return start(
        engine.call(List.of(engine.settings.key(key)), policy, Source.ofAsync(loader), false),
        Call::value);
  }

  /** See {@link Shield#getAll}. */
  public <V> CompletableFuture<Map<String, @Nullable V>> getAll(
      Collection<String> keys,
      Policy<V> policy,
      Function<List<String>, ? extends CompletionStage<? extends Map<String, ? extends V>>>
          loader) {
    return start(
        engine.call(engine.settings.keys(keys), policy, Source.ofAsyncBatch(loader), false),
        Call::valuesByName);
  }

  /** See {@link Shield#refresh}. */
  public <V> CompletableFuture<Boolean> refresh(
      String key, Policy<V> policy, Supplier<? extends CompletionStage<? extends V>> loader) {
    return start(
        engine.call(List.of(engine.settings.key(key)), policy, Source.ofAsync(loader), true),
        call -> call.hasLoaded);
  }

  private static <V, T> CompletableFuture<T> start(Call<V> call, Function<Call<V>, T> outcome) {
    return call.start(new Reading<>(call)::begin, outcome);
  }

  /** See {@link Shield#getIfPresent}. */
  public <V> CompletableFuture<Optional<Cached<V>>> getIfPresent(String key, Policy<V> policy) {
    return onPool(engine.open().peek(key, policy), Supplier::get);
  }

  /** See {@link Shield#put}. */
  public <V> CompletableFuture<Void> put(String key, @Nullable V value, Policy<V> policy) {
    return onPool(engine.open().writes.put(key, value, policy), done -> null);
  }

  /** See {@link Shield#putIfAbsent}. */
  public <V> CompletableFuture<Boolean> putIfAbsent(String key, V value, Policy<V> policy) {
    return onPool(engine.open().writes.putIfAbsent(key, value, policy), isStored -> isStored);
  }

  /** See {@link Shield#touch}. */
  public CompletableFuture<Boolean> touch(String key, Duration ttl) {
    return onPool(engine.open().writes.touch(key, ttl), existed -> existed);
  }

  /** See {@link Shield#invalidate(String)}. */
  public CompletableFuture<Boolean> invalidate(String key) {
    return invalidate(key, Invalidation.NOW);
  }

  /** See {@link Shield#invalidate(String, Invalidation)}. */
  public CompletableFuture<Boolean> invalidate(String key, Invalidation how) {
    return invalidateAll(Collections.singleton(key), how).thenApply(count -> count > 0);
  }

  /** See {@link Shield#invalidateAll(Collection)}. */
  public CompletableFuture<Long> invalidateAll(Collection<String> keys) {
    return invalidateAll(keys, Invalidation.NOW);
  }

  /** See {@link Shield#invalidateAll(Collection, Invalidation)}. */
  public CompletableFuture<Long> invalidateAll(Collection<String> keys, Invalidation how) {
    return onPool(
        engine.open().invalidations.keys(engine.settings.keys(keys), how), count -> count);
  }

  /** See {@link Shield#invalidateTags(Collection)}. */
  public CompletableFuture<Void> invalidateTags(Collection<String> tags) {
    return invalidateTags(tags, Invalidation.NOW);
  }

  /** See {@link Shield#invalidateTags(Collection, Invalidation)}. */
  public CompletableFuture<Void> invalidateTags(Collection<String> tags, Invalidation how) {
    return onPool(engine.open().invalidations.tags(tags, how), done -> null);
  }

  /** See {@link Shield#addToFilter}. */
  public CompletableFuture<Void> addToFilter(String filter, Collection<?> ids) {
    return onPool(engine.open().filters.add(filter, ids), done -> null);
  }

  /** Moves a result off Lettuce's event loop, whether it is a value or an error. */
  private <T, R> CompletableFuture<R> onPool(CompletableFuture<T> future, Function<T, R> outcome) {
    return future.handleAsync(
        (value, error) -> {
          if (error != null) {
            throw Futures.rethrow(error);
          }
          return outcome.apply(value);
        },
        Shield.inThisLoader(engine.threads.async));
  }
}
