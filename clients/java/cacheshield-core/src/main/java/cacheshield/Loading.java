package cacheshield;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** One run of a call's loader, and the fills that follow it. */
final class Loading<V> {
  private final Call<V> call;
  private final Engine engine;
  private final Policy<V> policy;
  private boolean isRunning;
  private long began;

  Loading(Call<V> call) {
    this.call = call;
    engine = call.engine;
    policy = call.policy;
  }

  void loadAndFill(List<Ticket> tickets, boolean asksGuard, Runnable next) {
    if (!asksGuard) {
      load(tickets, next);
      return;
    }
    call.phase = Call.Phase.READ;
    List<Key> misses =
        tickets.stream()
            .filter(ticket -> ticket.reply.state == Reply.State.MISS)
            .map(ticket -> ticket.key)
            .toList();
    call.after(
        engine.filters.rejected(misses, policy),
        rejected -> {
          var split =
              tickets.stream()
                  .collect(Collectors.partitioningBy(ticket -> rejected.contains(ticket.key)));
          Map<Key, Entry<V>> absent = new HashMap<>();
          for (Key key : rejected) {
            absent.put(key, new Entry<>(key, null, policy, engine.settings));
            call.report(Event.Type.NULL, key, null);
          }
          fill(
              split.get(true),
              absent,
              split.get(false).isEmpty() ? next : () -> load(split.get(false), next));
        });
  }

  private void load(List<Ticket> tickets, Runnable next) {
    run(
        tickets.stream().map(ticket -> ticket.key).toList(),
        Event.Type.LOAD,
        (entries, error) -> {
          if (error == null) {
            fill(tickets, entries, next);
          } else if (Call.isCancellation(error) || Thread.currentThread().isInterrupted()) {
            call.fail(error);
          } else {
            backOff(tickets, error);
          }
        });
  }

  private void backOff(List<Ticket> tickets, Throwable error) {
    call.phase = Call.Phase.STORE;
    call.failure = error;
    tickets.forEach(call.held::remove);
    var releases =
        tickets.stream()
            .map(ticket -> engine.writes.release(ticket, "BACKOFF", policy.backoff))
            .toList();
    call.after(Futures.all(releases), done -> call.fail(error));
  }

  private void fill(List<Ticket> tickets, Map<Key, Entry<V>> entries, Runnable next) {
    call.phase = Call.Phase.STORE;
    List<CompletableFuture<Runnable>> fills = new ArrayList<>();
    for (Ticket ticket : tickets) {
      Entry<V> entry = entries.get(ticket.key);
      CompletableFuture<Boolean> fill =
          call.isRefresh && engine.settings.bridge()
              ? engine.writes.put(ticket.key, entry).thenApply(done -> true)
              : engine.writes.fill(ticket, entry, policy.passTtl);
      call.held.remove(ticket);
      call.values.put(ticket.key, entry.value);
      fills.add(
          fill.handle(
              (isStored, error) ->
                  () -> {
                    if (error != null || !isStored) {
                      reportRefusal(ticket.key, error == null ? null : Futures.cause(error));
                    }
                  }));
    }
    call.after(
        Futures.all(fills),
        reports -> {
          reports.forEach(Runnable::run);
          next.run();
        });
  }

  private void reportRefusal(Key key, @Nullable Throwable error) {
    call.report(Event.Type.FILL_REFUSED, key, error);
    if (error != null && !(error instanceof UnavailableException)) {
      Settings.warn("The value of " + key + " was not stored", error);
    }
  }

  /** Runs the loader. A blocking one runs in this step, so no deadline can end it. */
  void run(
      List<Key> keys, Event.Type kind, BiConsumer<Map<Key, Entry<V>>, @Nullable Throwable> next) {
    call.phase = Call.Phase.LOAD;
    call.hasLoaded = true;
    keys.forEach(key -> call.report(kind, key, null));
    List<String> names = keys.stream().map(key -> key.name).toList();
    var scope = new Scope(call.outer, engine, keys, call.deadline, policy.limit);
    BiConsumer<@Nullable Object, @Nullable Throwable> end =
        (result, error) -> {
          scope.end();
          isRunning = false;
          Map<Key, Entry<V>> entries = new HashMap<>();
          Throwable failure = prepare(keys, names, result, error, entries);
          report(keys, failure);
          next.accept(entries, failure);
        };
    began = System.nanoTime();
    isRunning = true;
    CompletableFuture<?> result;
    try {
      result =
          Scope.call(
              scope,
              () ->
                  Check.given("a loader's future", call.source.start().apply(names))
                      .toCompletableFuture());
    } catch (Throwable e) {
      end.accept(null, e);
      return;
    }
    if (call.source.blocks()) {
      end.accept(result.join(), null);
      return;
    }
    call.atEnd(
        () -> {
          if (isRunning) {
            scope.end();
            result.cancel(true);
            report(keys, call.failure);
          }
        });
    call.await(result, end::accept);
  }

  private @Nullable Throwable prepare(
      List<Key> keys,
      List<String> names,
      @Nullable Object result,
      @Nullable Throwable error,
      Map<Key, Entry<V>> entries) {
    try {
      // Of several keys, the others may well exist.
      if (error != null
          && (keys.size() > 1 || Call.isCancellation(error) || !policy.missing.test(error))) {
        return error;
      }
      Map<String, ? extends V> values =
          error == null ? call.source.values(names, result) : Map.of();
      keys.forEach(
          key -> entries.put(key, new Entry<>(key, values.get(key.name), policy, engine.settings)));
      return null;
    } catch (Throwable e) {
      return e;
    }
  }

  private void report(List<Key> keys, @Nullable Throwable error) {
    if (error == null || !Call.isCancellation(error)) {
      keys.forEach(
          key ->
              engine.settings.report(
                  policy,
                  error == null ? Event.Type.LOADED : Event.Type.LOAD_FAILED,
                  key,
                  began,
                  error));
    }
  }
}
