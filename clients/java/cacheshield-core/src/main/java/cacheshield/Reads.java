package cacheshield;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** Sends reads, and takes back what abandoned ones hold. */
final class Reads {
  private static final int MOST_KEYS = 500;

  /**
   * How to read.
   *
   * @param locks whether the read may take a lease
   * @param oneLoad the id under which a batch takes one place in the limit
   */
  record Plan(
      Policy<?> policy,
      long deadline,
      boolean locks,
      boolean fresh,
      boolean refresh,
      Policy.@Nullable Limit limit,
      @Nullable String oneLoad,
      @Nullable Guard guard) {
    static Plan peek(Policy<?> policy, boolean fresh) {
      return new Plan(policy, 0, false, fresh, false, null, null, null);
    }
  }

  /** A filter in the key's own slot, and the key's item. */
  record Guard(Key filter, String item) {}

  private static final Ticket.Owner NOBODY = replies -> {};

  private final Servers servers;
  private final Invalidations invalidations;
  private final AtomicLong numbers = new AtomicLong();

  Reads(Servers servers, Invalidations invalidations) {
    this.servers = servers;
    this.invalidations = invalidations;
  }

  /** The tickets that were sent, and a future that completes when each has its reply. */
  record Round(List<Ticket> tickets, CompletableFuture<?> answered) {}

  CompletableFuture<List<Ticket>> peek(Collection<Key> keys, Policy<?> policy, boolean fresh) {
    Round round = read(keys, Plan.peek(policy, fresh), NOBODY);
    return round.answered.thenApply(done -> round.tickets);
  }

  Round read(Collection<Key> keys, Plan plan, Ticket.Owner owner) {
    List<Ticket> tickets = new ArrayList<>(keys.size());
    Map<Integer, List<Key>> bySlot = new HashMap<>();
    for (Key key : keys) {
      if (invalidations.isOwed(key)) {
        var ticket = new Ticket(key, 0, owner);
        ticket.reply =
            Reply.of(
                new UnavailableException("an invalidation of " + key + " is being retried", null));
        tickets.add(ticket);
      } else {
        bySlot.computeIfAbsent(servers.slot(key), slot -> new ArrayList<>()).add(key);
      }
    }
    List<CompletableFuture<Void>> sent = new ArrayList<>();
    for (List<Key> slot : bySlot.values()) {
      for (List<Key> chunk : Futures.chunks(slot, plan.locks ? MOST_KEYS : 1)) {
        long number = numbers.getAndAdd(chunk.size());
        List<Ticket> group = new ArrayList<>(chunk.size());
        for (Key key : chunk) {
          group.add(new Ticket(key, number++, owner));
        }
        tickets.addAll(group);
        sent.add(send(group, plan));
      }
    }
    return new Round(tickets, sent.size() == 1 ? sent.get(0) : Futures.all(sent));
  }

  private CompletableFuture<Void> send(List<Ticket> group, Plan plan) {
    var attempt = new Attempt(group, plan);
    var answered = new CompletableFuture<Void>();
    Futures.then(
        servers.send(group.get(0).key, Node.Mode.NORMAL, attempt::command),
        (reply, error) -> {
          if (group.size() > 1 && Fault.code(error).equals("TRYAGAIN")) {
            // A slot move has split the keys.
            var singles = group.stream().map(ticket -> send(List.of(ticket), plan)).toList();
            Futures.then(Futures.all(singles), (done, none) -> answered.complete(null));
          } else {
            attempt.settle(reply, error);
            answered.complete(null);
          }
        });
    return answered;
  }

  /** One command, which may be redirected. */
  private final class Attempt {
    private final List<Ticket> group;
    private final Plan plan;
    private volatile Node node;
    private volatile boolean wasOpen;

    Attempt(List<Ticket> group, Plan plan) {
      this.group = group;
      this.plan = plan;
    }

    Command command(Node target) {
      node = target;
      Ticket head = group.get(0);
      if (!plan.locks) {
        return new Command("CACHE.GET").add(head.key.bytes).flag("FRESH", plan.fresh);
      }
      Command command =
          named()
              .flag("FRESH", plan.fresh)
              .flag("REFRESH", plan.refresh)
              .option("LEASE", plan.policy.lease);
      Inbox inbox = target.inbox();
      wasOpen = inbox != null && inbox.isOpen();
      for (Ticket ticket : group) {
        if (ticket.inbox != null) {
          ticket.inbox.forget(ticket);
        }
        ticket.inbox = inbox;
        if (inbox != null) {
          inbox.expect(ticket);
        }
      }
      if (plan.policy.beta > 0) {
        command.option("BETA", Double.toString(plan.policy.beta));
      }
      if (plan.limit != null) {
        command
            .add("LIMIT")
            .add(plan.limit.name().getBytes(UTF_8))
            .add(plan.limit.loads())
            .option("ONELOAD", plan.oneLoad)
            .flag("QUEUE", inbox != null && !plan.refresh);
      }
      if (inbox == null) {
        return command.add("AUTORELEASE").add("BRIEF");
      }
      long ms = Math.max(1, (plan.deadline - System.nanoTime() + 999_999) / 1_000_000);
      return command
          .add("DEADLINE")
          .add(ms + "ms")
          .option("WAIT", plan.refresh ? "0" : null)
          .add("INBOX")
          .add(inbox.id)
          .add(head.number)
          .add("BRIEF");
    }

    private Command named() {
      Key key = group.get(0).key;
      if (group.size() > 1) {
        Command command = new Command("CACHE.MGETLOCK").add(group.size());
        group.forEach(ticket -> command.add(ticket.key.bytes));
        return command;
      }
      return plan.guard == null
          ? new Command("CACHE.GETLOCK").add(key.bytes)
          : new Command("CACHE.GETGUARD")
              .add(key.bytes)
              .add(plan.guard.filter.bytes)
              .add(plan.guard.item.getBytes(UTF_8));
    }

    void settle(Object replies, @Nullable Throwable error) {
      List<Ticket> strays = new ArrayList<>(0);
      for (int at = 0; at < group.size(); at++) {
        Ticket ticket = group.get(at);
        Reply reply =
            error != null
                ? Reply.of(error)
                : Reply.parse(group.size() > 1 ? ((List<?>) replies).get(at) : replies, node);
        if (reply.state == Reply.State.HIT
            && reply.token == null
            && plan.policy.beta > 0
            && ticket.inbox != null
            && !wasOpen) {
          // A closed inbox is offered no early refresh, and hits alone would never open it.
          reply = Reply.NOINBOX;
        }
        ticket.reply = reply;
        boolean holds = reply.state == Reply.State.PENDING || reply.token != null;
        Inbox inbox = ticket.inbox;
        if (inbox != null) {
          if (reply.state != Reply.State.PENDING) {
            inbox.forget(ticket);
          }
          if (holds) {
            inbox.prove();
          } else if (reply.state == Reply.State.NOINBOX && wasOpen) {
            inbox.disown();
          }
        }
        // A read that got no answer may still be granted.
        boolean isLost = error != null && error.getCause() != null && Fault.code(error).isEmpty();
        if (isLost || (holds && ticket.isAbandoned)) {
          strays.add(ticket);
        }
      }
      if (!strays.isEmpty()) {
        abandon(strays);
      }
    }
  }

  /** Ends the tickets' waits and leases, with no backoff. */
  void abandon(Collection<Ticket> tickets) {
    List<Ticket> run = new ArrayList<>();
    for (Ticket ticket : tickets) {
      ticket.isAbandoned = true;
      Inbox inbox = ticket.inbox;
      byte[] token = ticket.token();
      if (inbox != null) {
        inbox.forget(ticket);
        if (!run.isEmpty()
            && (!inbox.equals(run.get(0).inbox)
                || ticket.number != run.get(0).number + run.size()
                || run.size() == MOST_KEYS)) {
          withdraw(run);
        }
        run.add(ticket);
      } else if (token != null) {
        Futures.detach(
            servers.send(
                ticket.key,
                Node.Mode.FORCED,
                node -> new Command("CACHE.RELEASE").add(ticket.key.bytes).add(token)));
      }
    }
    if (!run.isEmpty()) {
      withdraw(run);
    }
  }

  private static void withdraw(List<Ticket> run) {
    Inbox inbox = run.get(0).inbox;
    if (inbox != null && inbox.isOpen()) {
      var command =
          new Command("CACHE.WITHDRAW").add(inbox.id).add(run.get(0).number).add(run.size());
      // Closing the inbox is the other way to end a lease.
      Futures.then(
          inbox.node.send(command, Node.Mode.FORCED, false),
          (reply, error) -> {
            if (error != null) {
              inbox.close(null);
            }
          });
    }
    run.clear();
  }
}
