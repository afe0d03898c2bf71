package cacheshield;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/** Helpers for futures. */
final class Futures {
  private Futures() {}

  static Throwable cause(Throwable error) {
    return error instanceof CompletionException && error.getCause() != null
        ? error.getCause()
        : error;
  }

  /** Calls back with the value, or with the error itself rather than its wrapper. */
  @SuppressWarnings("FutureReturnValueIgnored") // The callback is the future's consumer.
  static <T> void then(CompletionStage<T> stage, BiConsumer<T, @Nullable Throwable> next) {
    stage.whenComplete((value, error) -> next.accept(value, error == null ? null : cause(error)));
  }

  /** Marks a future that nobody waits for, because its outcome changes nothing. */
  static void detach(Future<?> unused) {}

  static <T> CompletableFuture<List<T>> all(List<CompletableFuture<T>> futures) {
    return CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new))
        .thenApply(done -> futures.stream().map(CompletableFuture::join).toList());
  }

  static <T> List<List<T>> chunks(List<T> items, int size) {
    List<List<T>> chunks = new ArrayList<>();
    for (int at = 0; at < items.size(); at += size) {
      chunks.add(items.subList(at, Math.min(items.size(), at + size)));
    }
    return chunks;
  }

  static <T> T join(CompletableFuture<T> future) {
    try {
      return future.get();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw interrupted();
    } catch (ExecutionException e) {
      throw rethrow(e.getCause());
    }
  }

  static CancellationException interrupted() {
    return new CancellationException("the thread was interrupted");
  }

  /** Throws an error as it is. The public methods declare those that are checked. */
  @SuppressWarnings("unchecked")
  static <E extends Throwable> RuntimeException rethrow(Throwable error) throws E {
    throw (E) error;
  }
}
