package cacheshield;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** One invalidation of tags, which must reach every primary twice. See docs/tags.md. */
final class Broadcast {
  private static final int MOST_TAGS = 10_000;

  private final Servers servers;
  private final List<Command> commands;
  private final Node.Mode mode;
  private final Map<Node, Throwable> failures = new ConcurrentHashMap<>();
  private final Set<Node> reached = ConcurrentHashMap.newKeySet();
  private final Set<String> answeredIds = ConcurrentHashMap.newKeySet();
  private final Map<String, Node> listed = new ConcurrentHashMap<>();

  Broadcast(Servers servers, List<byte[]> tags, Invalidation how, Node.Mode mode) {
    this.servers = servers;
    this.mode = mode;
    commands =
        Futures.chunks(tags, MOST_TAGS).stream()
            .map(
                chunk ->
                    how.addTo(new Command("CACHE.INVALIDATETAGS").add(chunk.size()).addAll(chunk)))
            .toList();
  }

  /** The primaries that answered the last round. */
  Set<Node> reached() {
    return reached;
  }

  CompletableFuture<Void> run() {
    CompletableFuture<Void> first = round();
    return (servers.isCluster() ? first.thenCompose(done -> round()) : first).thenRun(this::check);
  }

  private CompletableFuture<Void> round() {
    reached.clear();
    answeredIds.clear();
    listed.clear();
    return servers.primaries().thenCompose(this::visit);
  }

  private CompletableFuture<Void> visit(Collection<Node> nodes) {
    var visits =
        nodes.stream()
            .distinct()
            .filter(node -> !reached.contains(node) && !failures.containsKey(node))
            .map(this::send)
            .toList();
    return visits.isEmpty()
        ? completedFuture(null)
        : Futures.all(visits).thenCompose(done -> visit(missed()));
  }

  private List<Node> missed() {
    return listed.entrySet().stream()
        .filter(each -> !answeredIds.contains(each.getKey()))
        .map(Map.Entry::getValue)
        .toList();
  }

  private CompletableFuture<Void> send(Node node) {
    return Futures.all(commands.stream().map(command -> node.send(command, mode, false)).toList())
        .thenAccept(replies -> note(node, (List<?>) replies.get(0)))
        .exceptionally(
            error -> {
              failures.put(node, Futures.cause(error));
              servers.refresh(node);
              return null;
            });
  }

  private void note(Node node, List<?> reply) {
    for (Object element : (List<?>) reply.get(1)) {
      if (!servers.isCluster()) {
        throw new ShieldException(
            "tags must reach every primary of a cluster, so use a cluster client (RedisClusterClient)",
            null);
      }
      List<?> other = (List<?>) element;
      listed.put(
          AnyOutput.text(other.get(0)),
          servers.node(AnyOutput.text(other.get(1)), (Long) other.get(2), node));
    }
    if (reply.get(0) != null) {
      answeredIds.add(AnyOutput.text(reply.get(0)));
    }
    reached.add(node);
  }

  /** A node that failed doesn't count if no primary lists it: it has been replaced. */
  private void check() {
    for (Node node : reached.isEmpty() ? failures.keySet() : missed()) {
      Throwable failure = failures.get(node);
      throw failure != null
          ? Futures.rethrow(failure)
          : new UnavailableException(node.name + " answered as another node", null);
    }
  }
}
