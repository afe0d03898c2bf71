package cacheshield;

import io.lettuce.core.AbstractRedisClient;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The parts that a shield's blocking and asynchronous calls share. */
final class Engine {
  final Settings settings;
  final Threads threads = new Threads();
  final Servers servers;
  final Invalidations invalidations;
  final Reads reads;
  final Writes writes;
  final Filters filters;
  final DirectLoads direct;
  final BackgroundLoads background;
  private final AtomicBoolean closing = new AtomicBoolean();
  private volatile boolean closed;

  Engine(AbstractRedisClient client, Settings settings) {
    this.settings = settings;
    servers = new Servers(client, settings, threads);
    invalidations = new Invalidations(settings, servers, threads);
    reads = new Reads(servers, invalidations);
    writes = new Writes(settings, servers, reads, invalidations);
    filters = new Filters(settings, servers, threads);
    direct = new DirectLoads(settings);
    background = new BackgroundLoads(this);
  }

  Engine open() {
    if (closed) {
      throw new IllegalStateException("the shield is closed");
    }
    return this;
  }

  <V> Call<V> call(List<Key> keys, Policy<V> policy, Source<V> source, boolean isRefresh) {
    return call(keys, policy, source, isRefresh, System.nanoTime());
  }

  <V> Call<V> call(
      List<Key> keys, Policy<V> policy, Source<V> source, boolean isRefresh, long began) {
    Check.given("policy", policy).requireTtl();
    return new Call<>(
        open(), keys, policy, source, isRefresh, Scope.current(), began, policy.timeout);
  }

  /** A loader never gets a stale value, which its own entry would keep for a whole ttl. */
  boolean isFresh(Policy<?> policy, @Nullable Scope outer) {
    return policy.fresh || outer != null || settings.bridge();
  }

  /** Reads a key with no lease. The supplier decodes it, on the thread that asks. */
  <V> CompletableFuture<Supplier<Optional<Cached<V>>>> peek(String name, Policy<V> policy) {
    long began = System.nanoTime();
    List<Key> keys = List.of(settings.key(name));
    return reads
        .peek(keys, policy, isFresh(policy, Scope.current()))
        .thenApply(
            tickets ->
                () -> {
                  Reply reply = tickets.get(0).reply;
                  if (reply.error != null && !(reply.error instanceof UnavailableException)) {
                    throw naming(keys, reply.error);
                  }
                  return reply.state == Reply.State.STALE && policy.isOnlyForErrors(reply.ms)
                      ? Optional.empty()
                      : cached(keys.get(0), reply, policy, began);
                });
  }

  <V> Optional<Cached<V>> cached(Key key, Reply reply, Policy<V> policy, long began) {
    if (reply.value == null && reply.state != Reply.State.NULL) {
      return Optional.empty();
    }
    try {
      var cached = new Cached<>(reply.value == null ? null : policy.codec.decode(reply.value));
      settings.report(policy, eventOf(reply), key, began, null);
      return Optional.of(cached);
    } catch (RuntimeException e) {
      settings.report(policy, Event.Type.UNREADABLE, key, began, e);
      return Optional.empty();
    }
  }

  static Event.Type eventOf(Reply served) {
    return served.value == null
        ? Event.Type.NULL
        : served.state == Reply.State.STALE ? Event.Type.STALE : Event.Type.HIT;
  }

  /** Adds the keys to a refusal, such as WRONGTYPE, which doesn't name them. */
  static RuntimeException naming(List<Key> keys, Throwable error) {
    if (!error.getClass().equals(ShieldException.class)) {
      throw Futures.rethrow(error);
    }
    String advice = Fault.code(error).equals("MOVED") ? "; a cluster needs a cluster client" : "";
    return new ShieldException(
        error.getMessage() + " (reading " + Key.describe(keys) + advice + ")", error.getCause());
  }

  /** Any answer but an error shows that a primary has the module and lets this user in. */
  CompletableFuture<?> verify() {
    var command = new Command("CACHE.WITHDRAW").add(UUID.randomUUID().toString()).add(0);
    return servers
        .primaries()
        .thenCompose(
            nodes ->
                Futures.all(
                    nodes.stream()
                        .map(node -> node.send(command, Node.Mode.FORCED, false))
                        .toList()));
  }

  void close() {
    if (!closing.getAndSet(true)) {
      filters.close();
      background.close();
      closed = true;
      invalidations.close();
      servers.close();
      threads.close();
    }
  }
}
