package cacheshield;

import java.util.Collection;
import java.util.Set;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** A running loader, as the calls made inside it see it. */
final class Scope {
  private static final ThreadLocal<@Nullable Scope> CURRENT = new ThreadLocal<>();

  final int depth;
  private final @Nullable Scope parent;
  private final Engine engine;
  private final Set<Key> keys;
  private final long deadline;
  private final Policy.@Nullable Limit limit;
  private final Gate place = new Gate(1);
  private volatile boolean hasEnded;

  Scope(
      @Nullable Scope parent,
      Engine engine,
      Collection<Key> keys,
      long deadline,
      Policy.@Nullable Limit limit) {
    this.parent = parent;
    this.engine = engine;
    this.keys = Set.copyOf(keys);
    this.deadline = deadline;
    this.limit = limit;
    depth = parent == null ? 1 : parent.depth + 1;
  }

  static @Nullable Scope current() {
    return CURRENT.get();
  }

  static void run(@Nullable Scope scope, Runnable task) {
    call(
        scope,
        () -> {
          task.run();
          return true;
        });
  }

  static <T> T call(@Nullable Scope scope, Supplier<T> task) {
    Scope outer = CURRENT.get();
    CURRENT.set(scope);
    try {
      return task.get();
    } finally {
      CURRENT.set(outer);
    }
  }

  void end() {
    hasEnded = true;
  }

  long bound(long wanted) {
    return hasEnded || wanted - deadline < 0 ? wanted : deadline;
  }

  boolean isLoading(Engine on, Key key) {
    return find(on, scope -> scope.keys.contains(key)) != null;
  }

  /** The place under this limit that an enclosing loader holds, in which its calls take turns. */
  @Nullable Gate place(Engine on, String limitName) {
    Scope holder = find(on, scope -> scope.limit != null && scope.limit.name().equals(limitName));
    return holder == null ? null : holder.place;
  }

  private @Nullable Scope find(Engine on, Predicate<Scope> test) {
    for (Scope scope = this; scope != null; scope = scope.parent) {
      if (!scope.hasEnded && scope.engine.equals(on) && test.test(scope)) {
        return scope;
      }
    }
    return null;
  }
}
