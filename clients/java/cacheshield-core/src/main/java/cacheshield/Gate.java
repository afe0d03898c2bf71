package cacheshield;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

/** A semaphore that blocks no thread. The newest caller goes first, having the most time left. */
final class Gate {
  private final Deque<Pass> line = new ArrayDeque<>();
  private int free;

  Gate(int places) {
    free = places;
  }

  /** A request for a place. */
  final class Pass {
    final CompletableFuture<Void> granted = new CompletableFuture<>();
    private final AtomicBoolean closed = new AtomicBoolean();

    /** Gives up the place, or the wait for it. A second call does nothing. */
    void close() {
      if (closed.getAndSet(true)) {
        return;
      }
      if (granted.cancel(false)) {
        synchronized (Gate.this) {
          line.removeLastOccurrence(this);
        }
      } else {
        release();
      }
    }
  }

  synchronized Pass enter() {
    var pass = new Pass();
    if (free > 0) {
      free--;
      pass.granted.complete(null);
    } else {
      line.push(pass);
    }
    return pass;
  }

  private void release() {
    Pass next;
    do {
      synchronized (this) {
        next = line.poll();
        if (next == null) {
          free++;
          return;
        }
      }
    } while (!next.granted.complete(null));
  }
}
