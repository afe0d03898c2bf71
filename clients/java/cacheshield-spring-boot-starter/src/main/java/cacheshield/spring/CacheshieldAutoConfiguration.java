package cacheshield.spring;

import io.micrometer.core.instrument.binder.MeterBinder;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Shields the caches of every {@code RedisCacheManager} bean. */
@AutoConfiguration
@ConditionalOnBooleanProperty(name = "cacheshield.enabled", matchIfMissing = true)
@EnableConfigurationProperties(CacheshieldProperties.class)
public final class CacheshieldAutoConfiguration {
  @Bean
  static ManagerReplacer cacheshieldManagerReplacer(ConfigurableListableBeanFactory beans) {
    return new ManagerReplacer(beans);
  }

  @Bean
  Shields cacheshieldShields(CacheshieldProperties properties) {
    return new Shields(properties);
  }

  @Bean
  NameCheck cacheshieldNameCheck(ListableBeanFactory beans, CacheshieldProperties properties) {
    return new NameCheck(beans, properties.caches().keySet());
  }

  @Bean
  Figures cacheshieldFigures() {
    return new Figures();
  }

  @Bean
  CacheTags cacheTags(Shields shields) {
    return new CacheTags(shields);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(MeterBinder.class)
  static class Metrics {
    @Bean
    MeterBinder cacheshieldMeters(Figures figures) {
      return new Meters(figures);
    }
  }
}
