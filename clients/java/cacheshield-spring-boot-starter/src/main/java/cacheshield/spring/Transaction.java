package cacheshield.spring;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** What the caches must do when this thread's transaction ends. */
final class Transaction implements TransactionSynchronization {
  static final Runnable NOTHING = () -> {};

  /** {@code inDoubt} is for a write that may or may not have been committed. */
  private record Step(Runnable committed, Runnable rolledBack, Runnable inDoubt) {}

  private final List<Step> steps = new ArrayList<>();
  private final Set<String> changed = new HashSet<>();

  private final Set<String> missed = new HashSet<>();
  private final Map<String, Integer> lastSteps = new HashMap<>();
  private boolean hasInvalidatedTags;

  /** How many of the steps came before the last rollback to a savepoint. */
  private int doubtful;

  private Transaction() {}

  /** Whether this thread is in a transaction, even one that only reads. */
  static boolean isActive() {
    return TransactionSynchronizationManager.isSynchronizationActive();
  }

  /** Whether what this thread reads from its database may yet be rolled back. */
  static boolean mayWrite() {
    return TransactionSynchronizationManager.isActualTransactionActive()
        && isActive()
        && !TransactionSynchronizationManager.isCurrentTransactionReadOnly();
  }

  /** Null unless a cache has something to do at the end of this thread's transaction. */
  static @Nullable Transaction begun() {
    return (Transaction) TransactionSynchronizationManager.getResource(Transaction.class);
  }

  static Transaction current() {
    Transaction known = begun();
    if (known != null) {
      return known;
    }
    var transaction = new Transaction();
    TransactionSynchronizationManager.registerSynchronization(transaction);
    transaction.resume();
    return transaction;
  }

  void atEnd(Runnable committed, Runnable rolledBack, Runnable inDoubt) {
    steps.add(new Step(committed, rolledBack, inDoubt));
  }

  /** Adds the step for a value that has been stored, in place of that for the key's last one. */
  void atEnd(String key, Runnable committed, Runnable otherwise) {
    Integer last = lastSteps.put(key, steps.size());
    if (last != null) {
      steps.set(last, new Step(NOTHING, NOTHING, NOTHING));
    }
    atEnd(committed, otherwise, otherwise);
  }

  /** Records that the data behind a key, or behind a whole cache, has uncommitted changes. */
  void markChanged(String name) {
    changed.add(name);
  }

  boolean hasChanged(String name) {
    return changed.contains(name);
  }

  void markTagsInvalidated() {
    hasInvalidatedTags = true;
  }

  boolean hasInvalidatedTags() {
    return hasInvalidatedTags;
  }

  /** Records a miss, after which Spring puts what the method has read. */
  void markMissed(String name) {
    missed.add(name);
  }

  boolean takeMiss(String name) {
    return missed.remove(name);
  }

  @Override
  public void suspend() {
    if (equals(begun())) {
      TransactionSynchronizationManager.unbindResource(Transaction.class);
    }
  }

  @Override
  public void resume() {
    TransactionSynchronizationManager.bindResource(Transaction.class, this);
  }

  @Override
  public void savepointRollback(Object savepoint) {
    steps.subList(doubtful, steps.size()).forEach(step -> run(step.rolledBack()));
    doubtful = steps.size();
  }

  /** Under JTA, the calls after this one can come on another thread. */
  @Override
  public void beforeCompletion() {
    suspend();
  }

  @Override
  public void afterCommit() {
    settle(STATUS_COMMITTED);
  }

  /** One that began in an application's {@code afterCommit} hook hears only this. */
  @Override
  public void afterCompletion(int status) {
    suspend();
    settle(status);
  }

  private void settle(int status) {
    for (int at = 0; at < steps.size(); at++) {
      Step step = steps.get(at);
      if (status == STATUS_ROLLED_BACK) {
        run(step.rolledBack());
      } else {
        run(status == STATUS_COMMITTED && at >= doubtful ? step.committed() : step.inDoubt());
      }
    }
    steps.clear();
  }

  /** Goes before the application's listeners, so that they find the cache up to date. */
  @Override
  public int getOrder() {
    return HIGHEST_PRECEDENCE;
  }

  private static void run(Runnable action) {
    try {
      action.run();
    } catch (RuntimeException e) {
      LogFactory.getLog(Transaction.class)
          .error("A cache could not be updated at the end of a transaction", e);
    }
  }
}
