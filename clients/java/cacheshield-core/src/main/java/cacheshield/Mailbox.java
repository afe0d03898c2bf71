package cacheshield;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/** Runs one call's steps in order: on the caller's own thread if it blocks, or else on a pool. */
final class Mailbox {
  private final BlockingQueue<Runnable> steps = new LinkedBlockingQueue<>();
  private final AtomicInteger waiting = new AtomicInteger();
  private final @Nullable Executor pool;

  Mailbox(@Nullable Executor pool) {
    this.pool = pool;
  }

  void post(Runnable step) {
    steps.add(step);
    if (pool != null && waiting.getAndIncrement() == 0) {
      pool.execute(
          () -> {
            do {
              steps.remove().run();
            } while (waiting.decrementAndGet() > 0);
          });
    }
  }

  void runNext() throws InterruptedException {
    steps.take().run();
  }
}
