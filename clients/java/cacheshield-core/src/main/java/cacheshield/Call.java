package cacheshield;

import io.netty.util.Timeout;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * One get-or-load call, of one key or many: its deadline, its values so far, and how it ends. Its
 * state is touched only by steps in its mailbox, which {@link Reading} begins.
 */
final class Call<V> {
  /** What the call is waiting for, which decides what its deadline means. */
  enum Phase {
    READ,
    INBOX,
    PLACE,
    LOAD,
    STORE
  }

  /** The server ends a wait at the deadline and says why, so it gets this long to do so. */
  private static final long GRACE = Duration.ofMillis(500).toNanos();

  final Engine engine;
  final Policy<V> policy;
  final Source<V> source;
  final List<Key> keys;
  final boolean isRefresh;
  final @Nullable Scope outer;
  final long began;
  final long deadline;
  final Map<Key, @Nullable V> values = new HashMap<>();

  /** What to serve if a reload fails. */
  final Map<Key, @Nullable V> oldValues = new HashMap<>();

  /** The tickets that may hold a wait or a lease. */
  final Set<Ticket> held = new LinkedHashSet<>();

  final CompletableFuture<Call<V>> ended = new CompletableFuture<>();
  Phase phase = Phase.READ;
  boolean hasLoaded;

  /** The error that the call ends with, once it is known. */
  @Nullable Throwable failure;

  private final Mailbox mailbox;
  private final List<Runnable> cleanups = new ArrayList<>(0);
  private @Nullable Timeout alarm;
  private boolean isOver;

  Call(
      Engine engine,
      List<Key> keys,
      Policy<V> policy,
      Source<V> source,
      boolean isRefresh,
      @Nullable Scope outer,
      long began,
      Duration timeout) {
    this.began = began;
    this.engine = engine;
    this.keys = keys;
    this.policy = policy;
    this.source = source;
    this.isRefresh = isRefresh;
    this.outer = outer;
    long wanted = began + timeout.toNanos();
    deadline = outer == null ? wanted : outer.bound(wanted);
    mailbox = new Mailbox(source.blocks() ? null : engine.threads.async);
  }

  /** Runs the call to its end on this thread. */
  Call<V> run(Runnable first) {
    attempt(() -> begin(first));
    while (!ended.isDone()) {
      try {
        mailbox.runNext();
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        stop();
        if (failure == null && values.size() < keys.size()) {
          failure = Futures.interrupted();
        }
        break;
      }
    }
    if (failure != null) {
      throw Futures.rethrow(failure);
    }
    return this;
  }

  /** Starts the call on the pool. Cancelling the future cancels the call. */
  <T> CompletableFuture<T> start(Runnable first, Function<Call<V>, T> outcome) {
    var result = new CompletableFuture<T>();
    // What the caller chains to the result is still inside its loader, if it is in one.
    Futures.then(
        ended,
        (call, none) ->
            Scope.run(
                outer,
                () -> {
                  if (failure == null) {
                    result.complete(outcome.apply(this));
                  } else {
                    result.completeExceptionally(failure);
                  }
                }));
    Futures.then(
        result,
        (value, error) -> {
          if (!ended.isDone()) {
            post(() -> fail(new CancellationException()));
          }
        });
    post(() -> begin(first));
    return result;
  }

  private void begin(Runnable first) {
    alarm = engine.threads.after(timeLeft(), () -> post(() -> expire(false)));
    first.run();
  }

  long timeLeft() {
    return deadline - System.nanoTime();
  }

  void post(Runnable step) {
    mailbox.post(() -> attempt(step));
  }

  private void attempt(Runnable step) {
    try {
      if (!isOver) {
        step.run();
      }
    } catch (Throwable e) {
      fail(e);
    }
  }

  <T> void await(CompletionStage<T> stage, BiConsumer<T, @Nullable Throwable> next) {
    Futures.then(stage, (value, error) -> post(() -> next.accept(value, error)));
  }

  /** Goes on with the stage's value, or fails the call with its error. */
  <T> void after(CompletionStage<T> stage, Consumer<T> next) {
    await(
        stage,
        (value, error) -> {
          if (error == null) {
            next.accept(value);
          } else {
            fail(error);
          }
        });
  }

  void atEnd(Runnable cleanup) {
    cleanups.add(cleanup);
  }

  void report(Event.Type type, Key key, @Nullable Throwable error) {
    engine.settings.report(policy, type, key, began, error);
  }

  private void expire(boolean hadGrace) {
    if (phase == Phase.STORE || (phase == Phase.INBOX && !hadGrace)) {
      alarm = engine.threads.after(GRACE, () -> post(() -> expire(true)));
    } else {
      fail(tooLate(phase == Phase.PLACE));
    }
  }

  ShieldException tooLate(boolean forAPlace) {
    String missing = Key.describe(unanswered());
    return forAPlace
        ? new LimitFullException("no place to load " + missing + " came free in time")
        : new ShieldTimeoutException("the deadline passed for " + missing);
  }

  List<Key> unanswered() {
    return keys.stream().filter(key -> !values.containsKey(key)).toList();
  }

  static boolean isCancellation(Throwable error) {
    return error instanceof CancellationException || error instanceof InterruptedException;
  }

  void finish() {
    stop();
    ended.complete(this);
  }

  /** Ends the call with old values if it may serve one for each key, and else with the error. */
  void fail(Throwable error) {
    failure = error;
    stop();
    if (isRefresh || isCancellation(error) || error instanceof Error) {
      ended.complete(this);
      return;
    }
    oldValues.forEach(values::putIfAbsent);
    List<Key> missing = unanswered();
    if (missing.isEmpty() || policy.staleIfError == null || engine.isFresh(policy, outer)) {
      conclude(error);
      return;
    }
    Futures.then(
        engine.reads.peek(missing, policy, false),
        (tickets, none) ->
            mailbox.post(
                () -> {
                  try {
                    tickets.forEach(
                        ticket ->
                            engine
                                .cached(ticket.key, ticket.reply, policy, began)
                                .ifPresent(old -> values.put(ticket.key, old.value())));
                  } finally {
                    conclude(error);
                  }
                }));
  }

  private void conclude(Throwable error) {
    if (values.size() == keys.size()) {
      failure = null;
      if (hasLoaded) {
        Settings.warn(
            "The load of " + Key.describe(keys) + " failed, so the old value is served", error);
      }
    }
    ended.complete(this);
  }

  private void stop() {
    isOver = true;
    if (alarm != null) {
      alarm.cancel();
    }
    if (!held.isEmpty()) {
      engine.reads.abandon(held);
      held.clear();
    }
    cleanups.forEach(Runnable::run);
    cleanups.clear();
  }

  @Nullable V value() {
    return values.get(keys.get(0));
  }

  Map<String, @Nullable V> valuesByName() {
    Map<String, @Nullable V> all = new LinkedHashMap<>();
    keys.forEach(key -> all.put(key.name, values.get(key)));
    return all;
  }
}
