package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Stores values, and gives up leases. */
final class Writes {
  private final Settings settings;
  private final Servers servers;
  private final Reads reads;
  private final Invalidations invalidations;

  Writes(Settings settings, Servers servers, Reads reads, Invalidations invalidations) {
    this.settings = settings;
    this.servers = servers;
    this.reads = reads;
    this.invalidations = invalidations;
  }

  <V> CompletableFuture<Void> put(String name, @Nullable V value, Policy<V> policy) {
    Key key = settings.key(name);
    if (value != null) {
      policy.requireTtl();
    }
    return put(key, new Entry<>(key, value, policy, settings));
  }

  CompletableFuture<Void> put(Key key, Entry<?> entry) {
    if (!entry.fits(settings)) {
      return invalidations.keys(List.of(key), Invalidation.NOW).thenAccept(count -> {});
    }
    // Stored late, the value could replace a newer one, so what is retried is an invalidation.
    return invalidations
        .owing(key, Invalidation.NOW, servers.send(key, entry.command(key, settings)))
        .thenAccept(reply -> {});
  }

  <V> CompletableFuture<Boolean> putIfAbsent(String name, V value, Policy<V> policy) {
    Key key = settings.key(name);
    policy.requireTtl();
    var entry = new Entry<>(key, Check.given("value", value), policy, settings);
    return entry.fits(settings)
        ? stored(servers.send(key, entry.command(key, settings).add("NX")))
        : completedFuture(false);
  }

  CompletableFuture<Boolean> touch(String name, Duration ttl) {
    Key key = settings.key(name);
    String life = Command.text(Check.orForever("ttl", ttl, Check.MILLISECOND));
    return stored(servers.send(key, new Command("CACHE.EXPIRE").add(key.bytes).add(life)));
  }

  private static CompletableFuture<Boolean> stored(CompletableFuture<Object> reply) {
    return reply.thenApply(ms -> (Long) ms != 0);
  }

  /** Ends a load. Answers false if the server refused what should have been stored. */
  CompletableFuture<Boolean> fill(Ticket ticket, Entry<?> entry, Duration passTtl) {
    byte[] token = ticket.token();
    if (!entry.fits(settings)) {
      return release(ticket, "PASS", passTtl).thenApply(done -> true);
    }
    Command command = entry.command(ticket.key, settings);
    if (token == null) {
      return servers.send(ticket.key, command.add("NX")).thenApply(reply -> true);
    }
    return stored(servers.send(ticket.key, command.add("TOKEN").add(token)))
        .whenComplete(
            (isStored, error) -> {
              if (error != null) {
                Futures.detach(release(ticket, "PASS", passTtl));
              }
            });
  }

  /** Gives up a lease with BACKOFF or PASS. It never fails. */
  CompletableFuture<Void> release(Ticket ticket, String option, Duration duration) {
    byte[] token = ticket.token();
    if (token == null) {
      return completedFuture(null);
    }
    var command =
        new Command("CACHE.RELEASE").add(ticket.key.bytes).add(token).option(option, duration);
    return servers
        .send(ticket.key, Node.Mode.FORCED, node -> command)
        .handle(
            (reply, error) -> {
              if (error != null) {
                reads.abandon(List.of(ticket));
              }
              return null;
            });
  }

  void extend(Ticket ticket, Duration duration) {
    Futures.detach(
        servers.send(
            ticket.key,
            new Command("CACHE.EXTEND")
                .add(ticket.key.bytes)
                .add(ticket.token())
                .add(Command.text(duration))));
  }

  /** Drops bytes that can't be decoded, unless somebody has replaced them. */
  CompletableFuture<Object> discard(Key key, byte[] unreadable) {
    return servers.send(
        key, new Command("CACHE.INVALIDATE").add(key.bytes).add("IFEQ").add(unreadable));
  }
}
