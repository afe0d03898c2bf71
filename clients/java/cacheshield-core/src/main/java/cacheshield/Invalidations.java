package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Invalidates keys and tags, and retries those that Redis didn't answer until they land. */
final class Invalidations {
  private static final Duration LONGEST_PAUSE = Duration.ofSeconds(1);

  /** An invalidation that is owed. A new one replaces it, so that a retry clears only its own. */
  private static final class Debt {
    final Invalidation how;
    volatile Set<Node> reached;

    Debt(Invalidation how, Set<Node> reached) {
      this.how = how;
      this.reached = reached;
    }
  }

  private final Settings settings;
  private final Servers servers;
  private final Threads threads;
  private final Map<Key, Debt> keys = new ConcurrentHashMap<>();
  private final Map<String, Debt> tags = new ConcurrentHashMap<>();
  private boolean isRetrying;
  private boolean closed;

  Invalidations(Settings settings, Servers servers, Threads threads) {
    this.settings = settings;
    this.servers = servers;
    this.threads = threads;
  }

  /** Whether the server may hold a value for the key that this process has tried to invalidate. */
  boolean isOwed(Key key) {
    if (keys.containsKey(key)) {
      return true;
    }
    if (tags.isEmpty()) {
      return false;
    }
    Node owner = servers.owner(key);
    return tags.values().stream().anyMatch(debt -> !debt.reached.contains(owner));
  }

  CompletableFuture<Long> keys(List<Key> all, Invalidation asked) {
    // A stale value or a hold would leave an entry, on which GET fails.
    Invalidation how = settings.bridge() ? Invalidation.NOW : Check.given("how", asked);
    var sent = all.stream().map(key -> owing(key, how, send(key, how, Node.Mode.NORMAL))).toList();
    return Futures.all(sent)
        .thenApply(replies -> replies.stream().mapToLong(Long.class::cast).sum());
  }

  private CompletableFuture<Object> send(Key key, Invalidation how, Node.Mode mode) {
    return servers.send(
        key, mode, node -> how.addTo(new Command("CACHE.INVALIDATE").add(key.bytes)));
  }

  /** Owes the key an invalidation if this write finds Redis unavailable. */
  CompletableFuture<Object> owing(Key key, Invalidation how, CompletableFuture<Object> write) {
    return write.exceptionallyCompose(
        error -> failedFuture(owe(keys, List.of(key), how, Set.of(), Futures.cause(error))));
  }

  CompletableFuture<Void> tags(Collection<String> given, Invalidation how) {
    List<String> names = Check.given("tags", given).stream().distinct().toList();
    var broadcast = broadcast(names, Check.given("how", how), Node.Mode.NORMAL);
    return names.isEmpty()
        ? completedFuture(null)
        : broadcast
            .run()
            .exceptionallyCompose(
                error ->
                    failedFuture(owe(tags, names, how, broadcast.reached(), Futures.cause(error))));
  }

  private Broadcast broadcast(List<String> names, Invalidation how, Node.Mode mode) {
    return new Broadcast(servers, names.stream().map(settings::tag).toList(), how, mode);
  }

  private synchronized <T> Throwable owe(
      Map<T, Debt> debts, List<T> names, Invalidation how, Set<Node> reached, Throwable error) {
    if (!(error instanceof UnavailableException) || closed) {
      return error;
    }
    boolean isFull = false;
    for (T name : names) {
      Debt old = debts.get(name);
      if (old == null && keys.size() + tags.size() >= settings.pendingInvalidations()) {
        isFull = true;
      } else {
        // A primary that missed the older one may be owed a stricter invalidation than it just got.
        debts.put(
            name, old == null ? new Debt(how, reached) : new Debt(how.stricter(old.how), Set.of()));
      }
    }
    if (!isRetrying) {
      scheduleRetry();
    }
    String fate =
        isFull
            ? "The queue of pendingInvalidations is full, so the old value may be served later."
            : "It is retried as an invalidation until that lands.";
    return new UnavailableException(error.getMessage() + ". " + fate, error);
  }

  private synchronized void scheduleRetry() {
    isRetrying = !closed && !(keys.isEmpty() && tags.isEmpty());
    if (isRetrying) {
      long pause = Math.min(settings.breakerCooldown().toNanos(), LONGEST_PAUSE.toNanos());
      threads.after(
          pause,
          () ->
              threads.async.execute(
                  () -> Futures.then(retry(Node.Mode.NORMAL), (done, error) -> scheduleRetry())));
    }
  }

  private CompletableFuture<?> retry(Node.Mode mode) {
    List<CompletableFuture<Void>> tries = new ArrayList<>();
    keys.forEach(
        (key, debt) ->
            tries.add(
                send(key, debt.how, mode)
                    .handle(
                        (reply, error) -> {
                          settle(keys, key, debt, error);
                          return null;
                        })));
    Map<Invalidation, Map<String, Debt>> alike = new HashMap<>();
    tags.forEach(
        (tag, debt) -> alike.computeIfAbsent(debt.how, how -> new HashMap<>()).put(tag, debt));
    alike.forEach((how, debts) -> tries.add(retryTags(debts, how, mode)));
    return Futures.all(tries);
  }

  private CompletableFuture<Void> retryTags(
      Map<String, Debt> debts, Invalidation how, Node.Mode mode) {
    var broadcast = broadcast(List.copyOf(debts.keySet()), how, mode);
    return broadcast
        .run()
        .handle((done, error) -> error)
        .thenCompose(
            error -> {
              if (error != null
                  && debts.size() > 1
                  && !(Futures.cause(error) instanceof UnavailableException)) {
                // One forbidden tag must not take the others with it.
                var singles =
                    debts.entrySet().stream()
                        .map(each -> retryTags(Map.ofEntries(each), how, mode))
                        .toList();
                return Futures.all(singles).thenAccept(done -> {});
              }
              debts.forEach(
                  (tag, debt) -> {
                    debt.reached =
                        Stream.concat(debt.reached.stream(), broadcast.reached().stream())
                            .collect(Collectors.toSet());
                    settle(tags, tag, debt, error);
                  });
              return completedFuture(null);
            });
  }

  private static <T> void settle(Map<T, Debt> debts, T name, Debt debt, @Nullable Throwable error) {
    if (error != null) {
      if (Futures.cause(error) instanceof UnavailableException) {
        return;
      }
      Settings.warn(
          "Redis refuses the invalidation of " + name + ", so it is dropped", Futures.cause(error));
    }
    debts.remove(name, debt);
  }

  /** Tries once more, and logs what is left. */
  void close() {
    synchronized (this) {
      closed = true;
    }
    retry(Node.Mode.FORCED).join();
    if (!keys.isEmpty() || !tags.isEmpty()) {
      Settings.warn(
          "These invalidations never landed: keys " + keys.keySet() + ", tags " + tags.keySet(),
          null);
    }
  }
}
