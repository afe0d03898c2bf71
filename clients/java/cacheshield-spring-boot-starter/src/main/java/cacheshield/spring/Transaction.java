package cacheshield.spring;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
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

  static Transaction current() {
    @Nullable Object known = TransactionSynchronizationManager.getResource(Transaction.class);
    if (known instanceof Transaction transaction) {
      return transaction;
    }
    var transaction = new Transaction();
    TransactionSynchronizationManager.registerSynchronization(transaction);
    transaction.resume();
    return transaction;
  }

  void atEnd(Runnable committed, Runnable rolledBack, Runnable inDoubt) {
    steps.add(new Step(committed, rolledBack, inDoubt));
  }

  /** Records that the data behind a key, or behind a whole cache, has uncommitted changes. */
  void markChanged(String name) {
    changed.add(name);
  }

  boolean hasChanged(String name) {
    return changed.contains(name);
  }

  @Override
  public void suspend() {
    TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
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

  @Override
  public void afterCompletion(int status) {
    suspend();
    for (int at = 0; at < steps.size(); at++) {
      Step step = steps.get(at);
      if (status == STATUS_ROLLED_BACK) {
        run(step.rolledBack());
      } else {
        run(status == STATUS_COMMITTED && at >= doubtful ? step.committed() : step.inDoubt());
      }
    }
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
