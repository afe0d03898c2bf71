package cacheshield;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** One opening of an inbox: a connection that collects the answers to waiting reads. */
final class Inbox {
  private static final Duration LONGEST_BLOCK = Duration.ofSeconds(2);

  final Node node;
  final byte[] id = UUID.randomUUID().toString().getBytes(US_ASCII);
  private final Link link;
  private final Duration redisTimeout;
  private final Map<Long, Ticket> tickets = new ConcurrentHashMap<>();
  private final CompletableFuture<Void> opened = new CompletableFuture<>();
  private final AtomicBoolean begun = new AtomicBoolean();
  private final AtomicBoolean closed = new AtomicBoolean();
  private volatile boolean isProven;

  Inbox(Node node, Link link, Duration redisTimeout) {
    this.node = node;
    this.link = link;
    this.redisTimeout = redisTimeout;
  }

  boolean isOpen() {
    return opened.isDone() && !closed.get();
  }

  /** Completes normally when the attempt has ended, however it went. */
  CompletableFuture<Void> open() {
    if (!begun.getAndSet(true)) {
      poll(redisTimeout);
    }
    return opened;
  }

  private void poll(Duration patience) {
    Futures.then(
        link.send(new Command("CACHE.INBOX").add(id), false, patience.toNanos()),
        (reply, error) -> {
          if (error != null) {
            close(opened.isDone() ? null : error);
            return;
          }
          poll(redisTimeout.plus(LONGEST_BLOCK));
          if (opened.isDone()) {
            deliver((List<?>) reply);
          } else {
            node.inboxOpened();
            opened.complete(null);
          }
        });
  }

  private void deliver(List<?> answers) {
    Map<Ticket.Owner, Map<Ticket, Reply>> mail = new HashMap<>();
    for (Object element : answers) {
      List<?> answer = (List<?>) element;
      Reply reply = Reply.parse(answer.get(0), node);
      for (Object number : (List<?>) answer.get(1)) {
        address((Long) number, reply, mail);
      }
    }
    mail.forEach(Ticket.Owner::deliver);
  }

  private void address(Long number, Reply reply, Map<Ticket.Owner, Map<Ticket, Reply>> mail) {
    Ticket ticket = tickets.remove(number);
    if (ticket != null) {
      mail.computeIfAbsent(ticket.owner, owner -> new LinkedHashMap<>()).put(ticket, reply);
    }
  }

  void expect(Ticket ticket) {
    tickets.put(ticket.number, ticket);
    if (closed.get()) {
      dismiss();
    }
  }

  void forget(Ticket ticket) {
    tickets.remove(ticket.number);
  }

  /** A read has shown that the command connection leads to this inbox's server. */
  void prove() {
    isProven = true;
  }

  /** The server that answers reads doesn't know this inbox, though it was open. */
  void disown() {
    // After a failover, the command connection may still lead to the old primary.
    if (close(null) && !isProven) {
      node.reconnect();
    }
  }

  /** Ends the inbox's waits and leases, and has its callers read again. */
  boolean close(@Nullable Throwable failureToOpen) {
    if (closed.getAndSet(true)) {
      return false;
    }
    node.replaceInbox(failureToOpen);
    link.close();
    opened.complete(null);
    dismiss();
    return true;
  }

  private void dismiss() {
    Map<Ticket.Owner, Map<Ticket, Reply>> mail = new HashMap<>();
    tickets.keySet().forEach(number -> address(number, Reply.AGAIN, mail));
    mail.forEach(Ticket.Owner::deliver);
  }
}
