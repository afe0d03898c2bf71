package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Opens connections to single nodes with a cluster client's credentials and TLS settings.
 *
 * <p>Lettuce gives those only through a cluster connection, here a parent, which has one for each
 * node and never replaces it. So there are two parents, for commands and inboxes, until one of
 * their connections is lost.
 */
final class ClusterWires {
  private static final class Parent {
    final StatefulRedisClusterConnection<byte[], byte[]> connection;
    final Set<String> given = new HashSet<>();
    int open;

    Parent(StatefulRedisClusterConnection<byte[], byte[]> connection) {
      this.connection = connection;
    }
  }

  private final RedisClusterClient client;
  private final List<Parent> parents = new ArrayList<>();
  private volatile String anyHost = "";
  private boolean closed;

  ClusterWires(RedisClusterClient client) {
    this.client = client;
  }

  /** Connects to a node that answers, and makes the parents ready for the others. */
  Wire openAny() {
    RuntimeException failure = new IllegalStateException("the client knows no node");
    for (var node : client.getPartitions()) {
      try {
        // One for this connection, which is soon closed, and two for those that stay.
        while (count() < 3) {
          addParent();
        }
        anyHost = node.getUri().getHost();
        return open(anyHost, node.getUri().getPort());
      } catch (RuntimeException e) {
        failure = e;
      }
    }
    throw failure;
  }

  /** The host that {@link #openAny} reached. */
  String anyHost() {
    return anyHost;
  }

  Wire open(String host, int port) {
    if (client.getPartitions().getPartition(host, port) == null) {
      // The client refuses to connect to a node that it hasn't heard of.
      client.refreshPartitions();
    }
    String address = host + ":" + port;
    Parent free = reserve(address);
    while (free == null) {
      addParent();
      free = reserve(address);
    }
    Parent parent = free;
    try {
      var connection = parent.connection.getConnection(host, port);
      return new Wire(connection, () -> release(parent, connection));
    } catch (RuntimeException e) {
      synchronized (this) {
        parent.given.remove(address);
        parent.open--;
      }
      throw e;
    }
  }

  private synchronized int count() {
    return parents.size();
  }

  private void addParent() {
    var connection = client.connect(ByteArrayCodec.INSTANCE);
    synchronized (this) {
      if (!closed) {
        parents.add(new Parent(connection));
        return;
      }
    }
    connection.close();
    throw new IllegalStateException("the shield is closed");
  }

  private synchronized @Nullable Parent reserve(String address) {
    for (Parent parent : parents) {
      if (parent.given.add(address)) {
        parent.open++;
        return parent;
      }
    }
    return null;
  }

  private CompletableFuture<Void> release(Parent parent, StatefulRedisConnection<?, ?> connection) {
    boolean isLast;
    synchronized (this) {
      if (closed) {
        return completedFuture(null);
      }
      isLast = --parent.open == 0;
      if (isLast) {
        parents.remove(parent);
      }
    }
    return isLast ? parent.connection.closeAsync() : connection.closeAsync();
  }

  /** Closes every connection, after {@code first} has failed the commands that they carry. */
  CompletableFuture<?> close(Runnable first) {
    List<Parent> all;
    synchronized (this) {
      closed = true;
      all = List.copyOf(parents);
    }
    first.run();
    return Futures.all(all.stream().map(parent -> parent.connection.closeAsync()).toList());
  }
}
