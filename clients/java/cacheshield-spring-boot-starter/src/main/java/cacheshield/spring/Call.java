package cacheshield.spring;

import cacheshield.OriginFailedException;
import cacheshield.Policy;
import cacheshield.RecursiveLoadException;
import cacheshield.Shield;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * One call of a cached method, which runs only if the shield picks this caller.
 *
 * <p>In Spring an exception is often an answer, such as "not found", and each caller expects its
 * own. So a method that throws is reported to the shield as a result that can't be cached, which
 * lets the waiters run theirs side by side. That drops the old value, so a cache that keeps old
 * values reports a failure first, and only waiters who were left with nothing try the other way.
 */
final class Call {
  private final Shield shield;
  private final String key;
  private final Policy<Entry> policy;
  private final Figures.OfCache figures;
  private final boolean backsOff;
  private volatile boolean reportsFailure;
  private volatile boolean ran;
  private volatile @Nullable RuntimeException thrown;

  Call(Shield shield, String key, Policy<Entry> policy, Rules rules, Figures.OfCache figures) {
    this.shield = shield;
    this.key = key;
    this.policy = policy;
    this.figures = figures;
    backsOff = rules.settings.backoff() != null;
    reportsFailure = backsOff || rules.keepsOldValues();
  }

  @Nullable Object get(Supplier<Entry> method) {
    try {
      while (true) {
        try {
          return resultOf(shield.getOrLoad(key, policy, () -> load(method)));
        } catch (OriginFailedException e) {
          if (!triesAgain(e)) {
            throw e;
          }
        } catch (RecursiveLoadException e) {
          if (!isNested(e)) {
            throw e;
          }
          return resultOf(load(method));
        }
      }
    } finally {
      figures.read(!ran);
    }
  }

  CompletableFuture<@Nullable Object> retrieve(Supplier<CompletableFuture<Entry>> method) {
    return attempt(method)
        .whenComplete((entry, error) -> figures.read(!ran))
        .thenApply(this::resultOf);
  }

  private CompletableFuture<Entry> attempt(Supplier<CompletableFuture<Entry>> method) {
    return shield
        .async()
        .getOrLoad(key, policy, () -> loadLater(method))
        .exceptionallyCompose(
            error -> {
              if (isNested(error)) {
                return loadLater(method);
              }
              return triesAgain(error) ? attempt(method) : CompletableFuture.failedFuture(error);
            });
  }

  private @Nullable Entry load(Supplier<Entry> method) {
    long start = begin();
    try {
      return succeeded(start, method.get());
    } catch (RuntimeException e) {
      return failed(start, e);
    }
  }

  private CompletableFuture<Entry> loadLater(Supplier<CompletableFuture<Entry>> method) {
    long start = begin();
    return CompletableFuture.completedFuture(method)
        .thenCompose(Supplier::get)
        .handle(
            (entry, error) ->
                error == null
                    ? succeeded(start, entry)
                    : failed(start, (CompletionException) error));
  }

  private long begin() {
    ran = true;
    return System.nanoTime();
  }

  private Entry succeeded(long start, Entry entry) {
    figures.successes.addSince(start);
    figures.springs.incPuts(figures.name);
    return entry;
  }

  private @Nullable Entry failed(long start, RuntimeException error) {
    figures.failures.addSince(start);
    if (reportsFailure) {
      throw error;
    }
    thrown = error;
    return null;
  }

  /** Spring lets a cached method call another that has the same cache and key. */
  private boolean isNested(Throwable error) {
    return causeOf(error) instanceof RecursiveLoadException && !ran;
  }

  private boolean triesAgain(Throwable error) {
    reportsFailure = backsOff;
    return causeOf(error) instanceof OriginFailedException && !ran && !backsOff;
  }

  private static Throwable causeOf(Throwable error) {
    return error instanceof CompletionException ? error.getCause() : error;
  }

  private @Nullable Object resultOf(@Nullable Entry entry) {
    RuntimeException error = thrown;
    if (error != null) {
      throw error;
    }
    return entry == null ? null : entry.result();
  }
}
