package cacheshield;

import io.netty.util.Timeout;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;

/** Reloads values after the calls that were served the old ones. */
final class BackgroundLoads {
  private static final Duration LEAST_TIMEOUT = Duration.ofSeconds(30);

  private final Engine engine;
  private final Semaphore places;

  BackgroundLoads(Engine engine) {
    this.engine = engine;
    places = new Semaphore(engine.settings.backgroundLoads());
  }

  /** Takes the tickets' leases over from the caller. */
  <V> void reload(List<Ticket> tickets, Call<V> caller) {
    if (!places.tryAcquire()) {
      engine.reads.abandon(tickets);
      return;
    }
    boolean isShort = caller.policy.timeout.compareTo(LEAST_TIMEOUT) < 0;
    Duration timeout = isShort ? LEAST_TIMEOUT : caller.policy.timeout;
    List<Key> keys = tickets.stream().map(ticket -> ticket.key).toList();
    var call =
        new Call<>(
            engine, keys, caller.policy, caller.source, true, null, System.nanoTime(), timeout);
    var done = new CompletableFuture<Void>();
    Futures.then(
        done,
        (none, error) -> {
          places.release();
          if (error != null) {
            Settings.warn("The background load of " + Key.describe(keys) + " failed", error);
          }
        });
    try {
      Timeout overdue = engine.threads.after(timeout.toNanos(), () -> done.complete(null));
      Futures.then(done, (none, error) -> overdue.cancel());
      if (isShort) {
        tickets.forEach(ticket -> engine.writes.extend(ticket, timeout));
      }
      call.held.addAll(tickets);
      start(call, tickets, done);
    } catch (RuntimeException e) {
      engine.reads.abandon(tickets);
      done.completeExceptionally(e);
    }
  }

  private <V> void start(Call<V> call, List<Ticket> tickets, CompletableFuture<Void> done) {
    Runnable load = () -> new Loading<>(call).loadAndFill(tickets, false, call::finish);
    CompletableFuture<?> ended =
        call.source.blocks()
            ? CompletableFuture.runAsync(
                engine.settings.taskDecorator().apply(() -> call.run(load)),
                engine.threads.blocking)
            : call.start(load, Call::value);
    Futures.then(
        ended,
        (value, error) -> {
          // The decorator may have failed, or never have run its task.
          if (!call.ended.isDone()) {
            engine.reads.abandon(tickets);
          }
          if (error == null) {
            done.complete(null);
          } else {
            done.completeExceptionally(error);
          }
        });
  }

  /** Waits for the loads under way, each until its deadline at most. */
  void close() {
    try {
      places.acquire(engine.settings.backgroundLoads());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
