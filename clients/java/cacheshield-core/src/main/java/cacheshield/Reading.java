package cacheshield;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * The read loop of a call: it sorts each key by its reply, and then loads, waits or reads again.
 */
final class Reading<V> implements Ticket.Owner {
  private final Call<V> call;
  private final Engine engine;
  private final Policy<V> policy;
  private final Queue<Map<Ticket, Reply>> deliveries = new ConcurrentLinkedQueue<>();
  private final Set<Ticket> waiting = new LinkedHashSet<>();
  private final List<Ticket> granted = new ArrayList<>();
  private final List<Ticket> reloads = new ArrayList<>();
  private final List<Key> direct = new ArrayList<>();
  private final List<Key> again = new ArrayList<>();

  /** What must end before the keys in {@code again} are read. */
  private final List<CompletableFuture<?>> pauses = new ArrayList<>();

  private final Set<Key> waited = new HashSet<>();
  private final Set<Key> unreadable = new HashSet<>();
  private long hint;
  private boolean isBusy;
  private boolean isFresh;
  private Policy.@Nullable Limit limit;

  /** An enclosing loader's place under the limit, until this call has its turn there. */
  private @Nullable Gate place;

  private @Nullable String oneLoad;
  private @Nullable Key filter;

  Reading(Call<V> call) {
    this.call = call;
    engine = call.engine;
    policy = call.policy;
  }

  void begin() {
    isFresh =
        engine.isFresh(policy, call.outer)
            || (policy.staleIfError != null && policy.stale == null && !call.isRefresh);
    limit = policy.limit;
    if (call.outer != null) {
      enterOuter(call.outer);
    }
    if (limit != null && call.keys.size() > 1) {
      oneLoad = UUID.randomUUID().toString();
    }
    if (policy.guard != null
        && call.keys.size() == 1
        && !call.source.isBatch()
        && !engine.settings.bridge()) {
      Key named = engine.settings.filter(policy.guard.filter());
      filter = engine.servers.slot(named) == engine.servers.slot(call.keys.get(0)) ? named : null;
    }
    read(call.keys);
  }

  /** Begins after a {@link Glance} that served nothing. */
  void beginAfter(Reply glance) {
    policy.isHitting = false;
    if (call.timeLeft() <= 0) {
      throw call.tooLate(false);
    }
    if (glance.error instanceof UnavailableException) {
      engine.direct.load(call, call.keys, call::finish);
    } else {
      begin();
    }
  }

  private void enterOuter(Scope outer) {
    for (Key key : call.keys) {
      if (outer.isLoading(engine, key)) {
        throw new RecursiveLoadException("the loader of " + key + " asked for that key");
      }
    }
    place = limit == null || engine.settings.bridge() ? null : outer.place(engine, limit.name());
    if (place != null) {
      limit = null;
    }
  }

  private void read(List<Key> keys) {
    call.phase = isBusy ? Call.Phase.PLACE : Call.Phase.READ;
    boolean locks = place == null && !engine.settings.bridge();
    var guard =
        filter == null ? null : new Reads.Guard(filter, Filters.itemOf(keys.get(0), policy));
    var plan =
        new Reads.Plan(
            policy, call.deadline, locks, isFresh, call.isRefresh, limit, oneLoad, guard);
    Reads.Round round = engine.reads.read(keys, plan, this);
    call.held.addAll(round.tickets());
    call.after(
        round.answered(),
        done -> {
          round.tickets().forEach(ticket -> sort(ticket, ticket.reply, false));
          proceed();
        });
  }

  @Override
  public void deliver(Map<Ticket, Reply> replies) {
    deliveries.add(replies);
    call.post(
        () -> {
          if (call.phase == Call.Phase.INBOX) {
            proceed();
          }
        });
  }

  private void sort(Ticket ticket, Reply reply, boolean wasDelivered) {
    Key key = ticket.key;
    if (reply.token == null && reply.state != Reply.State.PENDING) {
      call.held.remove(ticket);
    }
    switch (reply.state) {
      case HIT, STALE, NULL, MISS -> sortAnswer(ticket, reply);
      case PENDING -> {
        waiting.add(ticket);
        noteWait(key);
      }
      case WAIT, BUSY -> sortRefusal(ticket, reply, wasDelivered);
      case NOINBOX -> {
        again.add(key);
        pauses.add(ticket.inbox.open());
      }
      case FAILED ->
          throw new OriginFailedException(
              "the last load of " + key + " failed, and the next may begin in " + reply.ms + " ms");
      case ERROR -> {
        if (call.isRefresh || !(reply.error instanceof UnavailableException)) {
          throw Engine.naming(call.keys, reply.error);
        }
        direct.add(key);
      }
    }
  }

  private void sortAnswer(Ticket ticket, Reply reply) {
    if (reply.state != Reply.State.MISS && !call.isRefresh) {
      serve(ticket, reply);
    } else if (place != null) {
      again.add(ticket.key);
    } else if (reply.token != null || engine.settings.bridge()) {
      granted.add(ticket);
    } else {
      call.values.put(ticket.key, null);
    }
  }

  private void sortRefusal(Ticket ticket, Reply reply, boolean wasDelivered) {
    isBusy = reply.state == Reply.State.BUSY;
    if (isBusy && (call.isRefresh || (ticket.inbox != null && !wasDelivered))) {
      String why =
          call.isRefresh ? "" : ", and by recent load times its line is too long for the timeout";
      throw new LimitFullException(
          "the limit '" + limit.name() + "' has no place for " + ticket.key + why);
    }
    if (call.isRefresh) {
      call.values.put(ticket.key, null);
      return;
    }
    noteWait(ticket.key);
    again.add(ticket.key);
    hint = Math.max(hint, reply.ms);
  }

  private void noteWait(Key key) {
    if (waited.add(key)) {
      call.report(Event.Type.WAIT, key, null);
    }
  }

  private void serve(Ticket ticket, Reply reply) {
    Key key = ticket.key;
    if (reply.state == Reply.State.STALE && policy.isOnlyForErrors(reply.ms)) {
      if (reply.token != null) {
        granted.add(ticket);
      } else {
        isFresh = true;
        again.add(key);
      }
      return;
    }
    V value;
    try {
      value = reply.value == null ? null : policy.codec.decode(reply.value);
    } catch (RuntimeException e) {
      replaceUnreadable(ticket, reply.value, e);
      return;
    }
    if (reply.token != null && !policy.background) {
      call.oldValues.put(key, value);
      granted.add(ticket);
      return;
    }
    call.values.put(key, value);
    call.report(Engine.eventOf(reply), key, null);
    if (!policy.isHitting && reply.state == Reply.State.HIT && waited.isEmpty()) {
      policy.isHitting = true;
    }
    if (reply.token != null) {
      reloads.add(ticket);
    }
  }

  private void replaceUnreadable(Ticket ticket, byte[] bytes, RuntimeException error) {
    call.report(Event.Type.UNREADABLE, ticket.key, error);
    if (call.held.remove(ticket)) {
      engine.reads.abandon(List.of(ticket));
    }
    // A second one means that another codec is in use, and the two would take turns for ever.
    if (unreadable.add(ticket.key)) {
      again.add(ticket.key);
      pauses.add(engine.writes.discard(ticket.key, bytes));
    } else {
      direct.add(ticket.key);
    }
  }

  private void proceed() {
    for (var replies = deliveries.poll(); replies != null; replies = deliveries.poll()) {
      replies.forEach(
          (ticket, reply) -> {
            if (waiting.remove(ticket)) {
              ticket.reply = reply;
              sort(ticket, reply, true);
            }
          });
    }
    if (!reloads.isEmpty()) {
      reloads.forEach(call.held::remove);
      engine.background.reload(take(reloads), call);
    }
    if (call.values.size() == call.keys.size()) {
      call.finish();
    } else if (call.timeLeft() <= 0) {
      throw call.tooLate(isBusy);
    } else if (!pauses.isEmpty()) {
      // These keys are about to be decided, and can join the same load.
      hint = 0;
      readAgain();
    } else if (!granted.isEmpty()) {
      stopWaiting();
      new Loading<>(call)
          .loadAndFill(take(granted), policy.guard != null && filter == null, this::proceed);
    } else if (!direct.isEmpty()) {
      stopWaiting();
      engine.direct.load(call, take(direct), this::proceed);
    } else if (!again.isEmpty()) {
      readAgain();
    } else {
      call.phase = Call.Phase.INBOX;
    }
  }

  /** A lease that came during a load would sit idle, and the loader might itself wait for it. */
  private void stopWaiting() {
    engine.reads.abandon(waiting);
    for (Ticket ticket : waiting) {
      call.held.remove(ticket);
      again.add(ticket.key);
    }
    waiting.clear();
  }

  private void readAgain() {
    call.phase = isBusy ? Call.Phase.PLACE : Call.Phase.READ;
    if (place != null) {
      call.phase = Call.Phase.PLACE;
      Gate.Pass turn = place.enter();
      call.atEnd(turn::close);
      pauses.add(turn.granted);
      place = null;
    }
    if (hint > 0) {
      pauses.add(engine.threads.sleep(TimeUnit.MILLISECONDS.toNanos(hint)));
    }
    hint = 0;
    call.await(
        CompletableFuture.allOf(take(pauses).toArray(CompletableFuture<?>[]::new)),
        (done, error) -> {
          if (call.timeLeft() <= 0) {
            throw call.tooLate(call.phase == Call.Phase.PLACE);
          }
          read(take(again));
        });
  }

  private static <T> List<T> take(List<T> items) {
    List<T> taken = List.copyOf(items);
    items.clear();
    return taken;
  }
}
