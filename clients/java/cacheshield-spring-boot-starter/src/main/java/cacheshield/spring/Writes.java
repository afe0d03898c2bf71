package cacheshield.spring;

import static cacheshield.spring.Transaction.NOTHING;

import cacheshield.Cached;
import cacheshield.Shield;
import cacheshield.UnavailableException;
import io.netty.util.concurrent.FastThreadLocalThread;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import reactor.core.scheduler.Schedulers;

/**
 * A cache's writes, in step with the caller's transaction.
 *
 * <p>What is stored during a transaction gets a short ttl. A rollback drops it, and a commit gives
 * it the full ttl, so not even a crash in between leaves it in the cache.
 */
final class Writes {
  private static final Log LOG = LogFactory.getLog(Writes.class);

  private final Supplier<Shield> shield;
  private final Rules rules;
  private final boolean defers;

  Writes(Supplier<Shield> shield, Rules rules, boolean defers) {
    this.shield = shield;
    this.rules = rules;
    this.defers = defers;
  }

  /** Whether Spring's contract has a put, an evict or a clear wait for the commit. */
  boolean isDeferred() {
    return defers && Transaction.isActive();
  }

  /** Whether this thread may be one that would have to deliver Redis's answer. */
  static boolean mustNotBlock() {
    return Thread.currentThread() instanceof FastThreadLocalThread
        || Schedulers.isInNonBlockingThread();
  }

  void put(String key, Supplier<Entry> value) {
    if (isDeferred()) {
      Transaction.current().markChanged(key);
      Transaction.current().atEnd(() -> store(key, value.get(), false), NOTHING, () -> drop(key));
    } else if (Transaction.mayWrite()) {
      Entry entry = value.get();
      Transaction.current().markChanged(key);
      settleLater(key, entry);
      store(key, entry, true);
    } else {
      store(key, value.get(), false);
    }
  }

  boolean putIfAbsent(String key, Entry entry) {
    boolean uncommitted = Transaction.mayWrite();
    boolean stored =
        shield.get().putIfAbsent(key, entry, uncommitted ? rules.uncommitted : rules.usual);
    if (stored && uncommitted) {
      settleLater(key, entry);
    }
    return stored;
  }

  /**
   * Runs a removal now unless it is deferred, and also at the commit, since until then another
   * caller can load the old data again.
   */
  void remove(String name, Runnable removal, boolean deferred) {
    if (deferred || Transaction.mayWrite()) {
      Transaction.current().markChanged(name);
      Transaction.current().atEnd(removal, NOTHING, removal);
    }
    if (!deferred) {
      removal.run();
    }
  }

  void drop(String key) {
    if (mustNotBlock()) {
      forget(shield.get().async().invalidate(key));
    } else {
      shield.get().invalidate(key);
    }
  }

  /** Doesn't wait: if it is lost, the value only expires sooner. */
  void touch(String key, Duration ttl) {
    var unused = shield.get().async().touch(key, ttl);
  }

  void settleLater(String key, Entry entry) {
    Transaction.current().atEnd(() -> confirm(key, entry), () -> drop(key), () -> drop(key));
  }

  /** The lease makes sure that an eviction or a put by somebody else isn't undone. */
  private void confirm(String key, Entry entry) {
    if (holds(key, entry)) {
      shield.get().refresh(key, rules.commit, () -> holds(key, entry) ? entry : null);
    }
  }

  private boolean holds(String key, Entry entry) {
    return shield
        .get()
        .getIfPresent(key, rules.commit)
        .map(Cached::value)
        .filter(stored -> Arrays.equals(stored.bytes(), entry.bytes()))
        .isPresent();
  }

  /** An outage doesn't fail the caller. The shield drops the key's old value when it ends. */
  private void store(String key, Entry entry, boolean uncommitted) {
    var policy = uncommitted ? rules.uncommitted : rules.usual;
    if (mustNotBlock()) {
      forget(shield.get().async().put(key, entry, policy));
      return;
    }
    try {
      shield.get().put(key, entry, policy);
    } catch (UnavailableException e) {
      LOG.debug("A value was not cached", e);
    }
  }

  private static void forget(CompletableFuture<?> write) {
    var unused =
        write.exceptionally(
            error -> {
              LOG.warn("A cache write failed: " + error.getMessage());
              return null;
            });
  }
}
