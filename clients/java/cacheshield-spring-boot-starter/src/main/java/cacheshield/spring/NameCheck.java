package cacheshield.spring;

import java.util.Set;
import java.util.TreeSet;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.Advised;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Warns of a cache name in the properties that may be mistyped. Code can use any name. */
record NameCheck(ListableBeanFactory beans, Set<String> configured)
    implements SmartInitializingSingleton {
  @Override
  public void afterSingletonsInstantiated() {
    if (configured.isEmpty()) {
      return;
    }
    Set<String> annotated = new TreeSet<>();
    beans.getBeanProvider(CacheOperationSource.class).forEach(source -> collect(source, annotated));
    Set<String> unused = new TreeSet<>(configured);
    unused.removeAll(annotated);
    annotated.removeAll(configured);
    if (!unused.isEmpty() && !annotated.isEmpty()) {
      LogFactory.getLog(NameCheck.class)
          .warn(
              "cacheshield.caches sets up %s, which no annotation names, and not %s. Is a name mistyped?"
                  .formatted(unused, annotated));
    }
  }

  private void collect(CacheOperationSource source, Set<String> names) {
    for (String bean : beans.getBeanDefinitionNames()) {
      Class<?> proxy = beans.getType(bean, false);
      if (proxy == null || !Advised.class.isAssignableFrom(proxy)) {
        continue;
      }
      Class<?> type = ClassUtils.getUserClass(proxy);
      ReflectionUtils.doWithMethods(
          type,
          method -> {
            var operations = source.getCacheOperations(method, type);
            if (operations != null) {
              operations.forEach(operation -> names.addAll(operation.getCacheNames()));
            }
          });
    }
  }
}
