package cacheshield.spring;

import static cacheshield.spring.CacheshieldProperties.apply;
import static java.nio.charset.StandardCharsets.ISO_8859_1;

import cacheshield.Shield;
import cacheshield.UnavailableException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.apache.commons.logging.LogFactory;
import org.springframework.context.SmartLifecycle;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** A shield for each connection factory in use. A factory that restarts gets a new one. */
final class Shields implements SmartLifecycle, AutoCloseable {
  private final CacheshieldProperties properties;
  private final Map<LettuceConnectionFactory, Supplier<Shield>> known = new ConcurrentHashMap<>();
  private final Map<LettuceConnectionFactory, Shield> open = new ConcurrentHashMap<>();
  private volatile boolean running;
  private volatile boolean wasStopped;

  Shields(CacheshieldProperties properties) {
    this.properties = properties;
  }

  /** Checks the server first. One that is down doesn't keep the application from starting. */
  Supplier<Shield> on(LettuceConnectionFactory factory) {
    Supplier<Shield> shield = () -> open.computeIfAbsent(factory, this::build);
    if (known.putIfAbsent(factory, shield) == null) {
      factory.start();
      try {
        shield.get().verify();
      } catch (UnavailableException e) {
        LogFactory.getLog(Shields.class)
            .warn("Cached methods run directly until Redis answers: " + e.getMessage());
      }
    }
    return shield;
  }

  List<Shield> all() {
    return known.values().stream().map(Supplier::get).toList();
  }

  private Shield build(LettuceConnectionFactory factory) {
    // Spring's keys are bytes, and this charset carries any bytes unchanged.
    var shield =
        Shield.builder(factory.getRequiredNativeClient())
            .keyCharset(ISO_8859_1)
            .bridge(properties.bridge());
    apply("cacheshield.redis-timeout", properties.redisTimeout(), shield::redisTimeout);
    apply("cacheshield.direct-loads", properties.directLoads(), shield::directLoads);
    return shield.build();
  }

  @Override
  public void start() {
    if (known.isEmpty()) {
      LogFactory.getLog(Shields.class)
          .warn(
              "Cacheshield protects nothing, since the application has no RedisCacheManager bean");
    }
    // A call that came during the stop has made a shield on a client that is now shut down.
    if (wasStopped) {
      close();
    }
    running = true;
  }

  @Override
  public void stop() {
    running = false;
    wasStopped = true;
    close();
  }

  @Override
  public boolean isRunning() {
    return running;
  }

  /** Stops after the web server and message listeners, and just before the connection factory. */
  @Override
  public int getPhase() {
    return 1;
  }

  @Override
  public void close() {
    open.values().forEach(Shield::close);
    open.clear();
  }
}
