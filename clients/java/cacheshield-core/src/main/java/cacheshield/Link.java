package cacheshield;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.protocol.AsyncCommand;
import io.netty.util.Timeout;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** One connection, which is opened on demand and replaced when it is lost. */
final class Link {
  /** A JVM's first connection loads Netty and Lettuce, which can take seconds on a busy machine. */
  private static final long COLD_PATIENCE = TimeUnit.SECONDS.toNanos(15);

  private static final int HANDSHAKES = 4;

  private static final AtomicBoolean WARM = new AtomicBoolean();

  private final Supplier<Wire> connector;
  private final Threads threads;
  private volatile @Nullable CompletableFuture<Wire> current;
  private volatile long lastReply = System.nanoTime();
  private final Set<Sent> underWay = ConcurrentHashMap.newKeySet();
  private boolean closed;

  Link(Supplier<Wire> connector, Threads threads) {
    this.connector = connector;
    this.threads = threads;
  }

  /** Fails with Lettuce's error, or when the server has been silent for {@code patience}. */
  CompletableFuture<Object> send(Command command, boolean asking, long patience) {
    var sent = new Sent(command);
    var answer = new CompletableFuture<Object>();
    try {
      var connection = connection();
      watch(sent, patience, patience, false);
      sent.connection = connection;
      underWay.add(sent);
      Futures.then(
          sent,
          (reply, error) -> {
            sent.alarm.cancel();
            underWay.remove(sent);
            if (error == null || error instanceof RedisCommandExecutionException) {
              lastReply = System.nanoTime();
            }
            if (error != null && endsConnection(error)) {
              drop(connection);
            }
            if (error == null) {
              answer.complete(reply);
            } else {
              answer.completeExceptionally(error);
            }
          });
      Futures.then(
          connection,
          (open, error) -> {
            if (error != null) {
              drop(connection);
              sent.completeExceptionally(error);
            } else if (!sent.isDone()) {
              dispatch(open, sent, asking);
            }
          });
    } catch (IllegalStateException e) {
      answer.completeExceptionally(e);
    }
    return answer;
  }

  private static boolean endsConnection(Throwable error) {
    // After READONLY, a new connection asks Sentinel for the new primary.
    return error instanceof RedisCommandExecutionException
        ? Fault.code(error).equals("READONLY") || Fault.says(error, "Protocol error")
        : !(error instanceof TimeoutException);
  }

  private static void dispatch(Wire open, Sent sent, boolean asking) {
    try {
      if (asking) {
        open.connection().dispatch(List.of(new Sent(new Command("ASKING")), sent));
      } else {
        open.connection().dispatch(sent);
      }
    } catch (RuntimeException e) {
      sent.completeExceptionally(e);
    }
  }

  /** A backlog isn't silence. A second look lets replies be read after this process has paused. */
  private void watch(Sent sent, long delay, long patience, boolean isLastLook) {
    sent.alarm =
        threads.after(
            delay,
            () -> {
              long now = System.nanoTime();
              long left = patience - (now - lastReply);
              if (!WARM.get() && now - sent.began < COLD_PATIENCE) {
                left = Math.max(left, 1);
              }
              if (sent.isDone()) {
                return;
              }
              if (isClosed() || (left <= 0 && isLastLook)) {
                sent.completeExceptionally(
                    new TimeoutException("no answer in " + patience / 1_000_000 + " ms"));
              } else {
                watch(sent, Math.max(left, 20_000_000), patience, left <= 0);
              }
            });
  }

  private synchronized boolean isClosed() {
    return closed;
  }

  private CompletableFuture<Wire> connection() {
    var connection = current;
    return connection != null ? connection : connect();
  }

  private synchronized CompletableFuture<Wire> connect() {
    if (closed) {
      throw new IllegalStateException("the connection is closed");
    }
    var connection = current;
    if (connection == null) {
      var opening = CompletableFuture.supplyAsync(this::open, threads.blocking);
      connection = opening;
      current = opening;
      // Lettuce would reconnect with a long backoff, replay old writes, and reopen a lost inbox.
      var listener =
          new RedisConnectionStateListener() {
            @Override
            public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
              drop(opening);
            }
          };
      Futures.detach(opening.thenAccept(open -> open.connection().addListener(listener)));
    }
    return connection;
  }

  private Wire open() {
    try {
      var connection = handshake(HANDSHAKES);
      lastReply = System.nanoTime();
      return connection;
    } finally {
      WARM.set(true);
    }
  }

  private Wire handshake(int tries) {
    try {
      return connector.get();
    } catch (RuntimeException e) {
      if (tries > 1 && Fault.hidesItsCause(e)) {
        return handshake(tries - 1);
      }
      throw e;
    }
  }

  private void drop(@Nullable CompletableFuture<Wire> connection) {
    synchronized (this) {
      if (connection == null || connection != current) {
        return;
      }
      current = null;
    }
    // Failed first, since Lettuce would hand a cluster node's commands to another node.
    var lost = new IOException("the connection was closed");
    if (connection.isDone() && !connection.isCompletedExceptionally()) {
      underWay.stream()
          .filter(sent -> sent.connection == connection)
          .forEach(sent -> sent.completeExceptionally(lost));
      threads.finishBeforeClose(connection.join().closer().get());
    } else {
      Futures.detach(connection.thenCompose(wire -> wire.closer().get()));
    }
  }

  /** Fails the commands under way, so that the next one connects again. */
  void abandonIfOpen() {
    var connection = current;
    if (connection != null && connection.isDone()) {
      drop(connection);
    }
  }

  void close() {
    synchronized (this) {
      closed = true;
    }
    drop(current);
  }

  private static final class Sent extends AsyncCommand<byte[], byte[], Object> {
    final long began = System.nanoTime();
    volatile Timeout alarm;
    CompletableFuture<Wire> connection;

    Sent(Command command) {
      super(new io.lettuce.core.protocol.Command<>(command.name, new AnyOutput(), command.args));
    }

    /** Ignores the client's own timeout, which may be shorter than an inbox blocks. */
    @Override
    public boolean completeExceptionally(Throwable error) {
      return !(error instanceof RedisCommandTimeoutException) && super.completeExceptionally(error);
    }
  }
}
