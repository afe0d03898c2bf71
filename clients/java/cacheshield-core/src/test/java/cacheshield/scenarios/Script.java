package cacheshield.scenarios;

import cacheshield.Shield;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;

/** A loader that has begun, and ends as its call's script or a later order says. */
final class Script {
  static final class LoaderError extends Exception {
    private static final long serialVersionUID = 1;
  }

  static final class NotFound extends Exception {
    private static final long serialVersionUID = 1;
  }

  static final Map<Integer, Script> RUNNING = new ConcurrentHashMap<>();
  static final ThreadLocal<String> TENANT = new ThreadLocal<>();
  private static final AtomicInteger IDS = new AtomicInteger();

  final Object app;
  final Executor inside = Shield.inThisLoader(Worker.THREADS);
  final CompletableFuture<Object> result = new CompletableFuture<>();

  private Script(Object app) {
    this.app = app;
  }

  static CompletableFuture<Object> begin(Map<String, Object> call, List<String> keys) {
    var script = new Script(call.get("app"));
    int id = IDS.incrementAndGet();
    RUNNING.put(id, script);
    Worker.say("load", id, "app", script.app, "keys", keys, "tenant", TENANT.get());
    long ms = (long) (((Number) call.getOrDefault("takes", 0)).doubleValue() * 1000);
    Executor later =
        ms == 0
            ? Runnable::run
            : CompletableFuture.delayedExecutor(ms, TimeUnit.MILLISECONDS, Runnable::run);
    Object value = call.get("returns");
    if (call.containsKey("raises")) {
      later.execute(
          () ->
              script.result.completeExceptionally(
                  call.get("raises").equals("NotFound") ? new NotFound() : new LoaderError()));
    } else if (call.containsKey("returns")) {
      later.execute(
          () ->
              script.result.complete(
                  keys == null
                      ? value
                      : keys.stream().collect(Collectors.toMap(key -> key, key -> value + key))));
    }
    return script.result;
  }

  static Object run(Map<String, Object> call, List<String> keys) throws Exception {
    return await(begin(call, keys));
  }

  static <T> T await(Future<T> future) throws Exception {
    try {
      return future.get();
    } catch (ExecutionException e) {
      throw (Exception) e.getCause();
    }
  }

  void finish(Map<String, Object> order) {
    if (order.containsKey("fail")) {
      result.completeExceptionally(new LoaderError());
    } else {
      result.complete(order.get("value"));
    }
  }
}
