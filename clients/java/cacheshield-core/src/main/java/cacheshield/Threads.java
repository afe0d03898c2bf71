package cacheshield;

import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.TimeUnit;

/** A shield's threads. All are daemons, and start when they are first needed. */
final class Threads {
  private final ClassLoader classes = Thread.currentThread().getContextClassLoader();

  /**
   * For what may block: connecting, blocking background loaders and filter scans. The threads
   * outlive the caller that starts them, so they inherit none of its thread-locals.
   */
  final ExecutorService blocking =
      Executors.newCachedThreadPool(task -> adopt(new Thread(null, task, "cacheshield", 0, false)));

  /** For asynchronous calls, so that no code of the user's runs on Lettuce's event loop. */
  final Executor async =
      new ForkJoinPool(
          Math.max(4, Runtime.getRuntime().availableProcessors()),
          pool -> adopt(ForkJoinPool.defaultForkJoinWorkerThreadFactory.newThread(pool)),
          null,
          true);

  // Unlike a scheduled executor, a wheel wakes no thread when a hit sets and cancels a timer.
  private final HashedWheelTimer timer =
      new HashedWheelTimer(
          new DefaultThreadFactory("cacheshield-timer", true), 20, TimeUnit.MILLISECONDS);

  private final Queue<CompletableFuture<?>> closing = new ConcurrentLinkedQueue<>();

  /** In a Spring Boot jar, the system's class loader has none of the application's classes. */
  private <T extends Thread> T adopt(T thread) {
    thread.setDaemon(true);
    thread.setContextClassLoader(classes);
    return thread;
  }

  /** Runs a quick task later, or throws {@link IllegalStateException} if the shield is closed. */
  Timeout after(long nanos, Runnable task) {
    return timer.newTimeout(timeout -> task.run(), nanos, TimeUnit.NANOSECONDS);
  }

  CompletableFuture<Void> sleep(long nanos) {
    var slept = new CompletableFuture<Void>();
    after(nanos, () -> slept.complete(null));
    return slept;
  }

  /**
   * Has {@link #close} wait for a connection to close, so that the client doesn't close it again.
   */
  void finishBeforeClose(CompletableFuture<?> future) {
    closing.add(future);
    Futures.then(future, (value, error) -> closing.removeIf(CompletableFuture::isDone));
  }

  /** Runs the timers that are left, so that no call waits for ever. */
  void close() {
    CompletableFuture.allOf(closing.toArray(CompletableFuture<?>[]::new))
        .exceptionally(error -> null)
        .completeOnTimeout(null, 2, TimeUnit.SECONDS)
        .join();
    blocking.shutdownNow();
    for (Timeout timeout : timer.stop()) {
      try {
        timeout.task().run(timeout);
      } catch (Exception e) {
        Settings.LOG.log(System.Logger.Level.DEBUG, "A timer failed while the shield closed", e);
      }
    }
  }
}
