package cacheshield;

import static java.util.concurrent.CompletableFuture.failedFuture;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** One primary: its connection, its breaker and its inbox. */
final class Node {
  /** How a command treats the breaker. */
  enum Mode {
    /** It fails at once while the breaker is open. */
    NORMAL,
    /** It is sent anyway, and the breaker doesn't hear of its failure. */
    FORCED
  }

  final String host;
  final String name;
  private final Settings settings;
  private final Threads threads;
  private final Supplier<Wire> connector;
  private final Link link;
  private final Breaker breaker;
  private volatile Inbox inbox;
  private volatile long restsUntil = System.nanoTime();
  private boolean inboxFails;
  private boolean closed;

  Node(String host, String name, Supplier<Wire> connector, Settings settings, Threads threads) {
    this.host = host;
    this.name = name;
    this.settings = settings;
    this.threads = threads;
    this.connector = connector;
    link = new Link(connector, threads);
    breaker = new Breaker(settings, name);
    inbox = newInbox();
  }

  /** Fails with a {@link ShieldException}. */
  CompletableFuture<Object> send(Command command, Mode mode, boolean asking) {
    boolean isProbe = mode == Mode.NORMAL && breaker.isOpen();
    if (isProbe && !breaker.takeProbe()) {
      return failedFuture(new UnavailableException(name + " is unavailable", null));
    }
    var answer = new CompletableFuture<Object>();
    Futures.then(
        link.send(command, asking, settings.redisTimeout().toNanos()),
        (reply, error) -> {
          if (error == null || Fault.of(error) != Fault.DOWN) {
            breaker.succeeded();
          } else if (mode == Mode.NORMAL) {
            breaker.failed(error, isProbe);
            // The peer may have vanished without closing the connection.
            if (isProbe && error instanceof TimeoutException) {
              link.abandonIfOpen();
            }
          }
          if (error == null) {
            answer.complete(reply);
          } else {
            answer.completeExceptionally(Fault.explain(error, name));
          }
        });
    return answer;
  }

  /** The inbox that reads should name, open or not, or null if they must do without. */
  @Nullable Inbox inbox() {
    return settings.inbox() && System.nanoTime() - restsUntil >= 0 ? inbox : null;
  }

  private Inbox newInbox() {
    return new Inbox(this, new Link(connector, threads), settings.redisTimeout());
  }

  synchronized void inboxOpened() {
    inboxFails = false;
  }

  /** Each inbox has a new id, so no read waits on one that only the server thinks is open. */
  void replaceInbox(@Nullable Throwable failureToOpen) {
    boolean isNews;
    synchronized (this) {
      if (closed) {
        restsUntil = System.nanoTime() + Check.LONGEST.toNanos();
        return;
      }
      isNews = failureToOpen != null && !inboxFails;
      if (failureToOpen != null) {
        inboxFails = true;
        restsUntil = System.nanoTime() + settings.breakerCooldown().toNanos();
      }
      inbox = newInbox();
    }
    if (isNews) {
      Settings.warn("No inbox can be opened on " + name + ", so waiters poll", failureToOpen);
      settings.report(Event.Type.REDIS_ERROR, failureToOpen);
    }
  }

  void reconnect() {
    link.abandonIfOpen();
  }

  void close() {
    synchronized (this) {
      closed = true;
    }
    link.close();
    inbox.close(null);
  }
}
