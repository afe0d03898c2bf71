package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Asks, extends and builds the filters behind guards. */
final class Filters {
  private static final int MOST_ITEMS = 1000;

  private final Settings settings;
  private final Servers servers;
  private final Threads threads;
  private final Map<String, Future<?>> keepers = new ConcurrentHashMap<>();

  Filters(Settings settings, Servers servers, Threads threads) {
    this.settings = settings;
    this.servers = servers;
    this.threads = threads;
  }

  static String itemOf(Key key, Policy<?> policy) {
    return Check.given("a guard's item", policy.guard.item().apply(key.name));
  }

  private static byte[] item(Object id) {
    Check.that(
        id instanceof CharSequence
            || id instanceof Integer
            || id instanceof Long
            || id instanceof java.math.BigInteger
            || id instanceof UUID,
        "a filter's ids must be strings, whole numbers or UUIDs");
    return Check.text("an id", id.toString());
  }

  /** The keys that the policy's guard rules out. An outage rules out none. */
  CompletableFuture<Set<Key>> rejected(List<Key> keys, Policy<?> policy) {
    Key filter = settings.filter(policy.guard.filter());
    Set<Key> rejected = ConcurrentHashMap.newKeySet();
    List<CompletableFuture<Void>> checks = new ArrayList<>();
    for (List<Key> chunk : Futures.chunks(keys, MOST_ITEMS)) {
      var command = new Command("CACHE.BF.CHECK").add(filter.bytes);
      chunk.forEach(key -> command.add(item(itemOf(key, policy))));
      checks.add(
          servers
              .send(filter, command)
              .thenAccept(
                  verdicts -> {
                    for (int at = 0; at < chunk.size(); at++) {
                      if (((List<?>) verdicts).get(at).equals(0L)) {
                        rejected.add(chunk.get(at));
                      }
                    }
                  })
              .exceptionallyCompose(
                  error ->
                      Futures.cause(error) instanceof UnavailableException
                          ? completedFuture(null)
                          : failedFuture(error)));
    }
    return Futures.all(checks).thenApply(done -> rejected);
  }

  CompletableFuture<Void> add(String name, Collection<?> ids) {
    Key filter = settings.filter(name);
    List<byte[]> items = Check.given("ids", ids).stream().map(Filters::item).toList();
    var adds =
        Futures.chunks(items, MOST_ITEMS).stream()
            .map(
                chunk ->
                    servers.send(
                        filter, new Command("CACHE.BF.MADD").add(filter.bytes).addAll(chunk)))
            .toList();
    return Futures.all(adds)
        .thenAccept(
            replies -> {
              for (Object reply : replies) {
                for (Object added : (List<?>) reply) {
                  if (added instanceof Throwable error) {
                    throw Fault.explain(error, "The filter " + filter);
                  }
                }
              }
            });
  }

  <E extends Exception> boolean rebuild(Filter filter, Loader<? extends Stream<?>, E> scan)
      throws E {
    Key key = settings.filter(filter.name());
    long deadline = System.nanoTime() + filter.timeout().toNanos();
    byte[] token = begin(key, filter);
    if (token == null) {
      return false;
    }
    boolean isCommitted = false;
    try (Stream<?> ids = Check.given("a scan's result", scan.load())) {
      List<Object> chunk = new ArrayList<>();
      for (Iterator<?> each = ids.iterator(); each.hasNext(); ) {
        chunk.add(each.next());
        if (chunk.size() == MOST_ITEMS || !each.hasNext()) {
          if (System.nanoTime() - deadline > 0) {
            throw new ShieldTimeoutException("the build of " + key + " passed its timeout");
          }
          Futures.join(add(filter.name(), chunk));
          chunk.clear();
        }
      }
      isCommitted =
          Futures.join(servers.send(key, new Command("CACHE.BF.COMMIT").add(key.bytes).add(token)))
              .equals(1L);
      if (!isCommitted) {
        throw new ShieldException(
            "the build of " + key + " became void, as after a timeout, a deletion or a failover",
            null);
      }
      return true;
    } finally {
      if (!isCommitted) {
        Futures.detach(servers.send(key, new Command("CACHE.BF.ABORT").add(key.bytes).add(token)));
      }
    }
  }

  /** The build belongs to the inbox, so it ends when this process does. */
  private byte @Nullable [] begin(Key key, Filter filter) {
    Futures.join(servers.primaries());
    Inbox unopened = servers.owner(key).inbox();
    if (unopened != null) {
      Futures.join(unopened.open());
    }
    return (byte[])
        Futures.join(
            servers.send(
                key,
                Node.Mode.NORMAL,
                node -> {
                  var command =
                      new Command("CACHE.BF.BEGIN")
                          .add(key.bytes)
                          .add(Double.toString(filter.errorRate()))
                          .add(filter.capacity())
                          .add("NX")
                          .option("TIMEOUT", filter.timeout())
                          .option("OLDER", filter.every());
                  Inbox inbox = node.inbox();
                  return inbox != null && inbox.isOpen()
                      ? command.add("INBOX").add(inbox.id)
                      : command;
                }));
  }

  void keep(Filter filter, Loader<? extends Stream<?>, ?> scan) {
    Runnable build =
        () -> {
          try {
            this.<Exception>rebuild(filter, scan::load);
          } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
          } catch (Exception e) {
            if (!Thread.currentThread().isInterrupted()) {
              Settings.warn("The filter '" + filter.name() + "' could not be built", e);
            }
          }
        };
    Runnable decorated = settings.taskDecorator().apply(build);
    Future<?> old =
        keepers.put(
            filter.name(),
            threads.blocking.submit(
                () -> {
                  while (true) {
                    decorated.run();
                    Thread.sleep(filter.check().toMillis());
                  }
                }));
    if (old != null) {
      old.cancel(true);
    }
  }

  void close() {
    keepers.values().forEach(keeper -> keeper.cancel(true));
  }
}
