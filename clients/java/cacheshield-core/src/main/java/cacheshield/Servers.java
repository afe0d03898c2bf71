package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Finds each key's primary. Lettuce's own cluster connection would hide which node answered, and a
 * read has to name that node's inbox.
 */
final class Servers {
  private static final int MOST_REDIRECTS = 5;
  private static final long REFRESH_PAUSE = Duration.ofMillis(500).toNanos();

  private final Settings settings;
  private final Threads threads;
  private final Node first;
  private final Map<String, Node> nodes = new ConcurrentHashMap<>();
  private final @Nullable ClusterWires cluster;
  private volatile Node @Nullable [] slots;
  private @Nullable CompletableFuture<Void> discovery;
  private long nextRefresh = System.nanoTime();

  Servers(AbstractRedisClient client, Settings settings, Threads threads) {
    this.settings = settings;
    this.threads = threads;
    if (client instanceof RedisClusterClient clusterClient) {
      cluster = new ClusterWires(clusterClient);
      first = new Node("", "Redis Cluster", cluster::openAny, settings, threads);
    } else {
      cluster = null;
      first = new Node("", "Redis", () -> Wire.open((RedisClient) client), settings, threads);
    }
  }

  boolean isCluster() {
    return cluster != null;
  }

  int slot(Key key) {
    return cluster == null ? 0 : SlotHash.getSlot(key.bytes);
  }

  /** The key's primary, as far as is known. */
  Node owner(Key key) {
    Node[] map = slots;
    Node node = map == null ? null : map[slot(key)];
    return node == null ? first : node;
  }

  /** The node at an address that {@code teller} gave. No host means the teller's own. */
  Node node(String host, long port, Node teller) {
    String known = !host.isEmpty() ? host : teller.host.isEmpty() ? cluster.anyHost() : teller.host;
    return nodes.computeIfAbsent(
        known + ":" + port,
        address ->
            new Node(
                known,
                "Redis at " + address,
                () -> cluster.open(known, (int) port),
                settings,
                threads));
  }

  CompletableFuture<Set<Node>> primaries() {
    return cluster == null
        ? completedFuture(Set.of(first))
        : discover().thenApply(done -> mapped());
  }

  private Set<Node> mapped() {
    Set<Node> all = new HashSet<>(Arrays.asList(slots));
    all.remove(null);
    return all.isEmpty() ? Set.of(first) : all;
  }

  private synchronized CompletableFuture<Void> discover() {
    if (discovery == null || discovery.isCompletedExceptionally()) {
      discovery = askForSlots(first, Node.Mode.NORMAL).thenRun(first::reconnect);
    }
    return discovery;
  }

  private CompletableFuture<Void> askForSlots(Node node, Node.Mode mode) {
    return node.send(new Command("CLUSTER").add("SLOTS"), mode, false)
        .thenAccept(
            reply -> {
              var map = new Node[SlotHash.SLOT_COUNT];
              for (Object element : (List<?>) reply) {
                List<?> range = (List<?>) element;
                List<?> primary = (List<?>) range.get(2);
                String host = primary.get(0) == null ? "" : AnyOutput.text(primary.get(0));
                Arrays.fill(
                    map,
                    ((Long) range.get(0)).intValue(),
                    ((Long) range.get(1)).intValue() + 1,
                    node(host, (Long) primary.get(1), node));
              }
              slots = map;
            });
  }

  /** Asks another node for the slots, since {@code suspect} may have been replaced. */
  void refresh(Node suspect) {
    synchronized (this) {
      if (slots == null || System.nanoTime() - nextRefresh < 0) {
        return;
      }
      nextRefresh = System.nanoTime() + REFRESH_PAUSE;
    }
    List<Node> others = new ArrayList<>(mapped());
    others.remove(suspect);
    Collections.shuffle(others);
    Futures.detach(
        (others.isEmpty()
                ? CompletableFuture.<Void>failedFuture(
                    new IllegalStateException("no other node is known"))
                : askForSlots(others.get(0), Node.Mode.FORCED))
            .exceptionallyCompose(error -> askForSlots(first, Node.Mode.FORCED)));
  }

  CompletableFuture<Object> send(Key key, Command command) {
    return send(key, Node.Mode.NORMAL, node -> command);
  }

  /** Sends a command to the key's primary. It is made again for each node that it is sent to. */
  CompletableFuture<Object> send(Key key, Node.Mode mode, Function<Node, Command> command) {
    if (cluster == null) {
      return first.send(command.apply(first), mode, false);
    }
    if (slots == null) {
      return discover().thenCompose(done -> send(key, mode, command));
    }
    return follow(owner(key), key, mode, command, false, MOST_REDIRECTS);
  }

  private CompletableFuture<Object> follow(
      Node node,
      Key key,
      Node.Mode mode,
      Function<Node, Command> command,
      boolean asking,
      int hops) {
    return node.send(command.apply(node), mode, asking)
        .exceptionallyCompose(
            thrown -> {
              Throwable error = Futures.cause(thrown);
              String code = Fault.code(error);
              if (error instanceof UnavailableException || code.equals("MOVED")) {
                refresh(node);
              }
              if (!code.equals("MOVED") && !code.equals("ASK")) {
                return failedFuture(error);
              }
              if (hops == 0) {
                return failedFuture(
                    new UnavailableException("the cluster keeps redirecting " + key, null));
              }
              String address = error.getCause().getMessage().split(" ", 3)[2];
              int colon = address.lastIndexOf(':');
              Node next =
                  node(
                      address.substring(0, colon),
                      Long.parseLong(address.substring(colon + 1)),
                      node);
              if (code.equals("MOVED")) {
                slots[slot(key)] = next;
              }
              return follow(next, key, mode, command, code.equals("ASK"), hops - 1);
            });
  }

  void close() {
    if (cluster == null) {
      closeNodes();
    } else {
      threads.finishBeforeClose(cluster.close(this::closeNodes));
    }
  }

  private void closeNodes() {
    first.close();
    nodes.values().forEach(Node::close);
  }
}
