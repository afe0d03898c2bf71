package cacheshield.spring;

import cacheshield.Shield;
import java.util.Collection;
import java.util.List;

/** Invalidates the entries that the {@code tags} property has tagged, in every cache. */
public final class CacheTags {
  private final Shields shields;

  CacheTags(Shields shields) {
    this.shields = shields;
  }

  /** Drops every entry that has any of the tags. In a transaction, it does so at the commit. */
  public void invalidate(String... tags) {
    invalidate(List.of(tags));
  }

  /** Drops every entry that has any of the tags. In a transaction, it does so at the commit. */
  public void invalidate(Collection<String> tags) {
    List<String> copy = List.copyOf(tags);
    for (Shield shield : shields.all()) {
      Runnable drop =
          () -> {
            if (Writes.mustNotBlock()) {
              Writes.forget(shield.async().invalidateTags(copy));
            } else {
              shield.invalidateTags(copy);
            }
          };
      if (Transaction.mayWrite()) {
        Transaction.current().markTagsInvalidated();
        Transaction.current().atEnd(drop, Transaction.NOTHING, drop);
      } else {
        drop.run();
      }
    }
  }
}
