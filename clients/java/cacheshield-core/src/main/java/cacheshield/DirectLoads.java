package cacheshield;

import io.netty.util.Timeout;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Bounds the loads that run without Redis. Callers of the same keys share the next load that
 * begins, never the running one, which may have read its row before a write that they know of.
 */
final class DirectLoads {
  private record Route(int depth, List<Key> keys) {}

  /** What a load leaves for its followers: encoded values, an error, or neither. */
  private record Outcome(@Nullable Map<Key, Optional<byte[]>> values, @Nullable Throwable error) {
    static final Outcome PRIVATE = new Outcome(null, null);
  }

  private static final class Lane {
    final Gate gate = new Gate(1);
    volatile CompletableFuture<Outcome> next = new CompletableFuture<>();
    int callers;
  }

  private final Settings settings;
  private final Map<Route, Lane> lanes = new HashMap<>();
  // Each depth has its own places, so that no loader waits behind its own caller.
  private final Map<Integer, Gate> places = new ConcurrentHashMap<>();

  DirectLoads(Settings settings) {
    this.settings = settings;
  }

  <V> void load(Call<V> call, List<Key> keys, Runnable next) {
    new Trip<>(call, keys, next).begin();
  }

  private synchronized Lane join(Route route) {
    Lane lane = lanes.computeIfAbsent(route, unused -> new Lane());
    lane.callers++;
    return lane;
  }

  private synchronized void leave(Route route, Lane lane) {
    if (--lane.callers == 0) {
      lanes.remove(route);
    }
  }

  private final class Trip<V> {
    private final Call<V> call;
    private final Route route;
    private final Runnable next;

    Trip(Call<V> call, List<Key> keys, Runnable next) {
      this.call = call;
      this.next = next;
      route = new Route(call.outer == null ? 0 : call.outer.depth, keys);
    }

    void begin() {
      call.phase = Call.Phase.PLACE;
      Lane lane = join(route);
      call.atEnd(() -> leave(route, lane));
      CompletableFuture<Outcome> shared = lane.next;
      Gate.Pass turn = lane.gate.enter();
      call.atEnd(turn::close);
      call.after(
          CompletableFuture.anyOf(shared, turn.granted),
          first -> {
            if (shared.isDone()) {
              turn.close();
              follow(shared.join());
            } else {
              inPlace(place -> lead(lane, turn, place));
            }
          });
    }

    private void inPlace(Consumer<Gate.Pass> load) {
      Gate.Pass place =
          places.computeIfAbsent(route.depth, depth -> new Gate(settings.directLoads())).enter();
      call.atEnd(place::close);
      call.after(place.granted, granted -> load.accept(place));
    }

    private void lead(Lane lane, Gate.Pass turn, Gate.Pass place) {
      CompletableFuture<Outcome> shared = lane.next;
      lane.next = new CompletableFuture<>();
      run(
          outcome -> {
            shared.complete(outcome);
            turn.close();
            place.close();
          });
    }

    private void run(Consumer<Outcome> end) {
      // A blocking loader can't be stopped, but at its deadline it stops holding others up.
      Timeout overdue =
          call.engine.threads.after(call.timeLeft(), () -> end.accept(Outcome.PRIVATE));
      call.atEnd(
          () -> {
            overdue.cancel();
            end.accept(Outcome.PRIVATE);
          });
      new Loading<>(call)
          .run(
              route.keys,
              Event.Type.DIRECT_LOAD,
              (entries, error) -> {
                if (error != null) {
                  end.accept(
                      Call.isCancellation(error) || Thread.currentThread().isInterrupted()
                          ? Outcome.PRIVATE
                          : new Outcome(null, error));
                  call.fail(error);
                  return;
                }
                Map<Key, Optional<byte[]>> encoded = new HashMap<>();
                entries.forEach(
                    (key, entry) -> {
                      call.values.put(key, entry.value);
                      encoded.put(key, Optional.ofNullable(entry.bytes));
                    });
                end.accept(
                    entries.values().stream().allMatch(entry -> entry.isStorable)
                        ? new Outcome(encoded, null)
                        : Outcome.PRIVATE);
                next.run();
              });
    }

    private void follow(Outcome outcome) {
      if (outcome.error != null) {
        throw new OriginFailedException(
            "another caller's load of " + Key.describe(route.keys) + " failed: " + outcome.error);
      }
      if (outcome.values != null && decode(outcome.values)) {
        next.run();
      } else {
        inPlace(place -> run(unshared -> place.close()));
      }
    }

    private boolean decode(Map<Key, Optional<byte[]>> encoded) {
      Map<Key, @Nullable V> values = new HashMap<>();
      try {
        encoded.forEach(
            (key, bytes) -> values.put(key, bytes.map(call.policy.codec::decode).orElse(null)));
      } catch (RuntimeException anotherCodec) {
        return false;
      }
      call.values.putAll(values);
      return true;
    }
  }
}
