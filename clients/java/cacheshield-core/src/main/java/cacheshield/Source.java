package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletionStage;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A loader of any of the four kinds, as a function from keys to the future of their values. */
record Source<V>(
    boolean blocks, boolean isBatch, Function<List<String>, CompletionStage<?>> start) {
  static <V> Source<V> of(Loader<? extends V, ?> loader) {
    Check.given("loader", loader);
    return new Source<>(true, false, keys -> attempt(loader));
  }

  static <V> Source<V> ofBatch(BatchLoader<V, ?> loader) {
    Check.given("loader", loader);
    return new Source<>(true, true, keys -> attempt(() -> loader.load(keys)));
  }

  static <V> Source<V> ofAsync(Supplier<? extends CompletionStage<? extends V>> loader) {
    Check.given("loader", loader);
    return new Source<>(false, false, keys -> loader.get());
  }

  static <V> Source<V> ofAsyncBatch(
      Function<List<String>, ? extends CompletionStage<? extends Map<String, ? extends V>>>
          loader) {
    Check.given("loader", loader);
    return new Source<>(false, true, loader::apply);
  }

  private static CompletionStage<?> attempt(Loader<?, ?> loader) {
    try {
      return completedFuture(loader.load());
    } catch (Exception e) {
      throw Futures.rethrow(e);
    }
  }

  @SuppressWarnings("unchecked") // The factories above have checked the loader's type.
  Map<String, ? extends V> values(List<String> keys, @Nullable Object result) {
    if (!isBatch) {
      return Collections.singletonMap(keys.get(0), (V) result);
    }
    var values = (Map<String, ? extends V>) Check.given("a batch loader's result", result);
    Set<String> asked = Set.copyOf(keys);
    if (!values.isEmpty()
        && values.keySet().stream().noneMatch(key -> key != null && asked.contains(key))) {
      throw new IllegalArgumentException(
          "a batch loader must return values by the keys that it is given, such as '"
              + keys.get(0)
              + "', not by '"
              + values.keySet().iterator().next()
              + "'");
    }
    return values;
  }
}
