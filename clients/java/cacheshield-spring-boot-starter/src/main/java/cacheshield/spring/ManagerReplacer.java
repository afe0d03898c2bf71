package cacheshield.spring;

import java.util.Arrays;
import java.util.List;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Puts a shielded manager in the place of each Redis cache manager, Boot's or the user's own. */
final class ManagerReplacer implements BeanPostProcessor {
  private final ConfigurableListableBeanFactory beans;

  ManagerReplacer(ConfigurableListableBeanFactory beans) {
    this.beans = beans;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (!(bean instanceof RedisCacheManager manager) || bean instanceof ShieldCacheManager) {
      return bean;
    }
    var properties = beans.getBean(CacheshieldProperties.class);
    Rules.check("defaults", "cacheshield.defaults", properties.defaults());
    var factory = factoryOf(name);
    var shielded =
        new ShieldCacheManager(
            manager,
            factory,
            beans.getBean(Shields.class).on(factory),
            properties,
            beans.getBean(Figures.class));
    // Making the caches now checks their properties.
    List.copyOf(manager.getCacheNames()).forEach(shielded::getCache);
    properties.caches().keySet().forEach(shielded::getCache);
    return shielded;
  }

  /** A manager doesn't show its factory. It is the one injected into it, or the only one. */
  private LettuceConnectionFactory factoryOf(String manager) {
    List<String> all = List.of(beans.getBeanNamesForType(RedisConnectionFactory.class));
    List<String> injected =
        Arrays.stream(beans.getDependenciesForBean(manager)).filter(all::contains).toList();
    List<String> names = injected.isEmpty() ? all : injected;
    if (names.size() != 1) {
      throw new IllegalStateException(
          "Cacheshield can't tell which of the connection factories %s the cache manager '%s' uses. Make it a parameter of the manager's @Bean method."
              .formatted(names, manager));
    }
    Object factory = beans.getBean(names.get(0));
    if (factory instanceof LettuceConnectionFactory lettuce) {
      return lettuce;
    }
    throw new IllegalStateException(
        "Cacheshield needs Lettuce, but the cache manager '%s' uses a %s"
            .formatted(manager, factory.getClass().getSimpleName()));
  }
}
