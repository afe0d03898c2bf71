package cacheshield;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.protocol.AsyncCommand;
import io.netty.util.Timeout;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** One connection, which is opened on demand and replaced when it is lost. */
final class Link {
  private final Supplier<StatefulRedisConnection<byte[], byte[]>> connector;
  private final Threads threads;
  private volatile @Nullable CompletableFuture<StatefulRedisConnection<byte[], byte[]>> current;
  private volatile long lastReply = System.nanoTime();
  private boolean closed;

  Link(Supplier<StatefulRedisConnection<byte[], byte[]>> connector, Threads threads) {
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
      Futures.then(
          sent,
          (reply, error) -> {
            sent.alarm.cancel();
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

  private static void dispatch(
      StatefulRedisConnection<byte[], byte[]> open, Sent sent, boolean asking) {
    try {
      if (asking) {
        open.dispatch(List.of(new Sent(new Command("ASKING")), sent));
      } else {
        open.dispatch(sent);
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
              long left = patience - (System.nanoTime() - lastReply);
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

  private CompletableFuture<StatefulRedisConnection<byte[], byte[]>> connection() {
    var connection = current;
    return connection != null ? connection : connect();
  }

  private synchronized CompletableFuture<StatefulRedisConnection<byte[], byte[]>> connect() {
    if (closed) {
      throw new IllegalStateException("the connection is closed");
    }
    var connection = current;
    if (connection == null) {
      var opening = CompletableFuture.supplyAsync(connector, threads.blocking);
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
      Futures.detach(opening.thenAccept(open -> open.addListener(listener)));
    }
    return connection;
  }

  private void drop(
      @Nullable CompletableFuture<StatefulRedisConnection<byte[], byte[]>> connection) {
    synchronized (this) {
      if (connection == null || !connection.equals(current)) {
        return;
      }
      current = null;
    }
    Futures.detach(connection.thenCompose(StatefulRedisConnection::closeAsync));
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
    volatile Timeout alarm;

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
