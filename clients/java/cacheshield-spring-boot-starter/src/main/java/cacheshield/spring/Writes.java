package cacheshield.spring;

import static cacheshield.spring.Transaction.NOTHING;

import cacheshield.Cached;
import cacheshield.LimitFullException;
import cacheshield.Shield;
import cacheshield.ShieldTimeoutException;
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

  /**
   * @param isChanged whether the transaction keeps this key out of the cache until its commit
   */
  void put(String key, Supplier<Entry> value, boolean isChanged) {
    Runnable drop = () -> drop(key);
    if (isChanged && !isDeferred() && Transaction.current().takeMiss(key)) {
      // A put has no lease, so at the commit it could undo another caller's eviction.
      Transaction.current().atEnd(drop, NOTHING, drop);
    } else if (isChanged || isDeferred()) {
      Transaction.current().markChanged(key);
      Transaction.current().atEnd(() -> storeOrDrop(key, value), NOTHING, drop);
    } else if (Transaction.mayWrite()) {
      Entry entry = value.get();
      Transaction.current().atEnd(key, () -> confirmOrDrop(key, entry), drop);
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

  /** Nobody hears that the value can't be stored, so the old one must go. */
  private void storeOrDrop(String key, Supplier<Entry> value) {
    try {
      store(key, value.get(), false);
    } catch (RuntimeException e) {
      drop(key);
      throw e;
    }
  }

  /** If the put has expired or gone, the key may hold the row as it was before the commit. */
  private void confirmOrDrop(String key, Entry entry) {
    try {
      if (!confirm(key, entry)) {
        drop(key);
      }
    } catch (LimitFullException | ShieldTimeoutException e) {
      drop(key);
    } catch (UnavailableException e) {
      LOG.debug("A value was not cached", e);
    }
  }

  /** The lease makes sure that an eviction or a put by somebody else isn't undone. */
  private boolean confirm(String key, Entry entry) {
    return holds(key, entry)
        && shield.get().refresh(key, rules.commit, () -> holds(key, entry) ? entry : null);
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

  static void forget(CompletableFuture<?> write) {
    var unused =
        write.exceptionally(
            error -> {
              LOG.warn("A cache write failed: " + error.getMessage());
              return null;
            });
  }
}
