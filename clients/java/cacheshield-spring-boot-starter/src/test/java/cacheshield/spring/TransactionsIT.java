package cacheshield.spring;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.UUID;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.cache.autoconfigure.RedisCacheManagerBuilderCustomizer;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

class TransactionsIT extends Apps {
  private final DriverManagerDataSource source =
      new DriverManagerDataSource("jdbc:h2:mem:" + UUID.randomUUID() + ";DB_CLOSE_DELAY=-1");
  private final JdbcTemplate db = new JdbcTemplate(source);
  private final TransactionTemplate transaction =
      new TransactionTemplate(new DataSourceTransactionManager(source));
  private ConfigurableApplicationContext app;
  private Shop shop;

  static class Aware {
    @Bean
    RedisCacheManagerBuilderCustomizer customizer() {
      return RedisCacheManager.RedisCacheManagerBuilder::transactionAware;
    }
  }

  private void begin(boolean aware) {
    db.execute("create table item as select cast('old' as varchar) as name");
    app = start(aware ? Aware.class : Shop.class, "cacheshield.defaults.tags=" + prefix);
    shop = app.getBean(Shop.class);
  }

  private Object row() {
    return db.queryForObject("select name from item", String.class);
  }

  private String rename(String name) {
    db.update("update item set name = ?", name);
    return name;
  }

  private void readAndPut() {
    shop.put(1, rename("rolled back"));
    assertThat(shop.sync(2, this::row)).isEqualTo("rolled back");
    assertThat(shop.plain(3, this::row)).isEqualTo("rolled back");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aRolledBackRowIsNotLeft(boolean aware) {
    begin(aware);
    transaction.executeWithoutResult(
        status -> {
          readAndPut();
          assertThat(List.of(1, 2, 3))
              .allSatisfy(id -> assertThat(life(app, id)).isLessThanOrEqualTo(10_000));
          status.setRollbackOnly();
        });
    assertThat(List.of(1, 2, 3)).allSatisfy(id -> assertThat(life(app, id)).isEqualTo(-2));

    transaction.executeWithoutResult(
        status -> {
          Object savepoint = status.createSavepoint();
          readAndPut();
          status.rollbackToSavepoint(savepoint);
        });
    assertThat(List.of(1, 2, 3))
        .allSatisfy(id -> assertThat(shop.sync(id, this::row)).isEqualTo("old"));
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aCommitKeepsWhatWasNotEvictedMeanwhile(boolean aware) {
    begin(aware);
    transaction.executeWithoutResult(
        status -> {
          shop.put(1, rename("new"));
          assertThat(life(app, 1) > 0).isEqualTo(!aware);
          shop.sync(2, this::row);
          shop.sync(3, this::row);
          assertThat(inThread(() -> shop.sync(2, NEVER)).join()).isEqualTo("new");
          inThread(() -> app.getBean(CacheManager.class).getCache("items").evictIfPresent(3))
              .join();
        });
    assertThat(List.of(1, 2)).allSatisfy(id -> assertThat(life(app, id)).isGreaterThan(3_000_000));
    assertThat(life(app, 3)).isEqualTo(-2);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void anEvictionOutlastsReadsDuringItsTransaction(boolean aware) {
    begin(aware);
    Runnable byTag = () -> app.getBean(CacheTags.class).invalidate(prefix);
    for (Runnable eviction : List.<Runnable>of(() -> shop.evict(1), shop::clear, byTag)) {
      Object before = shop.sync(1, this::row);
      transaction.executeWithoutResult(
          status -> {
            rename(before + "+");
            eviction.run();
            for (int round = 0; round < 2; round++) {
              assertThat(shop.sync(1, this::row)).isEqualTo(before + "+");
              assertThat(shop.plain(1, this::row)).isEqualTo(before + "+");
              assertThat(inThread(() -> shop.sync(1, this::row)).join()).isEqualTo(before);
            }
          });
      assertThat(shop.sync(1, this::row)).isEqualTo(before + "+");
    }
  }

  @Test
  void aPutOutlastsItsShortTtlAndAnEarlierClear() {
    begin(false);
    transaction.executeWithoutResult(
        status -> {
          shop.put(1, rename("new"));
          // As when the transaction takes longer than an uncommitted value lives.
          inThread(() -> app.getBean(CacheManager.class).getCache("items").evictIfPresent(1))
              .join();
          assertThat(inThread(() -> shop.sync(1, this::row)).join()).isEqualTo("old");
        });
    assertThat(shop.sync(1, this::row)).isEqualTo("new");

    transaction.executeWithoutResult(
        status -> {
          shop.clear();
          shop.put(1, "warm");
        });
    assertThat(shop.sync(1, NEVER)).isEqualTo("warm");

    transaction.executeWithoutResult(
        status -> {
          shop.plain(2, this::row);
          shop.put(2, rename("newer"));
        });
    assertThat(shop.sync(2, NEVER)).isEqualTo("newer");
  }

  @Test
  void theCacheIsUpToDateBeforeAnAfterCommitHook() {
    begin(true);
    shop.sync(1, this::row);
    shop.sync(2, this::row);
    transaction.executeWithoutResult(
        status -> {
          rename("new");
          shop.evict(1);
          shop.put(2, new Object());
          TransactionSynchronizationManager.registerSynchronization(
              new TransactionSynchronization() {
                @Override
                public void afterCommit() {
                  assertThat(
                          inThread(
                                  () ->
                                      List.of(
                                          shop.sync(1, TransactionsIT.this::row),
                                          shop.sync(2, TransactionsIT.this::row)))
                              .join())
                      .containsExactly("new", "new");
                  shop.evict(1);
                }
              });
        });
    assertThat(life(app, 1)).isEqualTo(-2);
  }

  @Test
  void anInnerTransactionEndsByItself() {
    begin(true);
    var inner = new TransactionTemplate(transaction.getTransactionManager());
    inner.setPropagationBehavior(TransactionDefinition.PROPAGATION_REQUIRES_NEW);
    transaction.executeWithoutResult(
        status -> {
          shop.put(1, "outer");
          inner.executeWithoutResult(unused -> shop.put(2, "inner"));
          shop.put(3, "outer");
          status.setRollbackOnly();
        });
    assertThat(List.of(1, 2, 3).stream().map(id -> shop.sync(id, this::row)))
        .containsExactly("old", "inner", "old");
  }
}
