package cacheshield.scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheshield.Codec;
import cacheshield.Filter;
import cacheshield.Invalidation;
import cacheshield.Policy;
import cacheshield.Shield;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.regex.Pattern;

/** Turns the scenarios' options, which are named as in Python, into this package's. */
final class Options {
  private static final Pattern DURATION = Pattern.compile("(-?\\d+)(ms|s|m|h|d)");
  private static final Map<String, Long> UNITS =
      Map.of("ms", 1L, "s", 1000L, "m", 60_000L, "h", 3_600_000L, "d", 86_400_000L);

  private final Map<String, Object> given;

  Options(Map<String, Object> given) {
    this.given = given;
  }

  Options with(Map<String, Object> more) {
    var all = new HashMap<>(given);
    all.put("shield tags", all.remove("tags"));
    all.putAll(more);
    return new Options(all);
  }

  private void on(String name, Consumer<Object> apply) {
    try {
      if (given.get(name) != null) {
        apply.accept(given.get(name));
      }
    } catch (IllegalArgumentException | ClassCastException e) {
      throw new IllegalArgumentException(name + ": " + e.getMessage(), e);
    }
  }

  private static Duration duration(Object value) {
    if (value instanceof Number seconds) {
      return Duration.ofMillis((long) (seconds.doubleValue() * 1000));
    }
    if ("forever".equals(value)) {
      return Policy.FOREVER;
    }
    var parts = DURATION.matcher(String.valueOf(value));
    if (!parts.matches()) {
      throw new IllegalArgumentException("not a duration: " + value);
    }
    return Duration.ofMillis(Long.parseLong(parts.group(1)) * UNITS.get(parts.group(2)));
  }

  @SuppressWarnings("unchecked")
  static Map<String, Object> map(Object value) {
    return value == null ? Map.of() : (Map<String, Object>) value;
  }

  static List<String> strings(Object value) {
    return ((List<?>) value).stream().map(String.class::cast).toList();
  }

  private static Object member(Object function, Object value) {
    Object name = map(function).get("member");
    if (!map(value).containsKey(name)) {
      throw new IllegalStateException("no member " + name);
    }
    return map(value).get(name);
  }

  Shield.Builder configure(Shield.Builder shield) {
    on("prefix", value -> shield.prefix((String) value));
    on("bridge", value -> shield.bridge((Boolean) value));
    on("wait_connections", value -> shield.inbox(!value.equals(0)));
    on("redis_timeout", value -> shield.redisTimeout(duration(value)));
    on("direct_loads", value -> shield.directLoads((Integer) value));
    on("background_loads", value -> shield.backgroundLoads((Integer) value));
    on("pending_invalidations", value -> shield.pendingInvalidations((Integer) value));
    return shield.breaker(
        (Integer) given.getOrDefault("breaker_failures", 3),
        duration(given.getOrDefault("breaker_cooldown", "2s")));
  }

  Policy<Object> policy() {
    Policy.Builder<Object> policy =
        Policy.builder(codec((String) given.getOrDefault("codec", "json")));
    on(
        "ttl",
        ttl -> {
          if (ttl instanceof Map) {
            policy.ttl((key, value) -> duration(member(ttl, value)));
          } else {
            policy.ttl(duration(ttl));
          }
        });
    on(
        "jitter",
        most -> {
          if (most.toString().endsWith("%")) {
            policy.jitterPercent(Integer.parseInt(most.toString().replace("%", "")));
          } else {
            policy.jitter(duration(most));
          }
        });
    Map.<String, Consumer<Duration>>of(
            "stale",
            policy::stale,
            "stale_if_error",
            policy::staleIfError,
            "delta",
            policy::delta,
            "null_ttl",
            policy::nullTtl,
            "null_jitter",
            policy::nullJitter,
            "timeout",
            policy::timeout,
            "backoff",
            policy::backoff,
            "pass_ttl",
            policy::passTtl,
            "lease",
            policy::lease)
        .forEach((name, set) -> on(name, value -> set.accept(duration(value))));
    on("background", value -> policy.background((Boolean) value));
    on("fresh", value -> policy.fresh((Boolean) value));
    on("beta", value -> policy.beta(((Number) value).doubleValue()));
    on(
        "limit",
        limit -> policy.limit((String) map(limit).get("name"), (Integer) map(limit).get("loads")));
    on(
        "guard",
        guard ->
            policy.guard(
                (String) map(guard).get("filter"),
                key ->
                    String.valueOf(
                        map(guard).getOrDefault("item", key.substring(key.indexOf(':') + 1)))));
    Consumer<Object> tagger =
        tags -> {
          if (tags instanceof Map) {
            policy.tags((key, value) -> strings(member(tags, value)));
          } else {
            policy.tags(strings(tags));
          }
        };
    on("shield tags", tagger);
    on("tags", tagger);
    on("store_if", test -> policy.storeIf(value -> (Boolean) member(test, value)));
    on("missing", any -> policy.missing(Script.NotFound.class::isInstance));
    return policy.build();
  }

  private static Codec<Object> codec(String name) {
    return switch (name) {
      case "shouting" ->
          Codec.of(
              value -> value.toString().toUpperCase(Locale.ROOT).getBytes(UTF_8),
              bytes -> new String(bytes, UTF_8).toLowerCase(Locale.ROOT));
      case "v1", "v2" -> versioned(name + ":", name + ":");
      case "one-way" -> versioned("v1:", "v2:");
      default -> Codec.json(Object.class);
    };
  }

  private static Codec<Object> versioned(String writes, String reads) {
    return Codec.of(
        value -> (writes + value).getBytes(UTF_8),
        bytes -> {
          String text = new String(bytes, UTF_8);
          if (!text.startsWith(reads)) {
            throw new IllegalStateException("unknown version in " + text);
          }
          return text.substring(reads.length());
        });
  }

  Invalidation invalidation() {
    return new Invalidation(
        duration(given.getOrDefault("stale", 0)), duration(given.getOrDefault("hold", 0)));
  }

  Filter filter(String name) {
    var filter = new Filter[] {Filter.of(name, (Integer) given.get("capacity"))};
    on("error_rate", value -> filter[0] = filter[0].withErrorRate((Double) value));
    on("every", value -> filter[0] = filter[0].withEvery(duration(value)));
    on("timeout", value -> filter[0] = filter[0].withTimeout(duration(value)));
    on("check", value -> filter[0] = filter[0].withCheck(duration(value)));
    return filter[0];
  }
}
