package cacheshield;

/** Spares calls the wait for a server that keeps failing, and lets a probe through now and then. */
final class Breaker {
  private final Settings settings;
  private final String server;
  private volatile int failures;
  private long nextProbe;

  Breaker(Settings settings, String server) {
    this.settings = settings;
    this.server = server;
  }

  boolean isOpen() {
    return failures >= settings.breakerFailures();
  }

  synchronized boolean takeProbe() {
    boolean isDue = System.nanoTime() - nextProbe >= 0;
    if (isDue) {
      postponeProbe();
    }
    return isDue;
  }

  private void postponeProbe() {
    nextProbe = System.nanoTime() + settings.breakerCooldown().toNanos();
  }

  void succeeded() {
    if (failures > 0 && reset()) {
      Settings.LOG.log(System.Logger.Level.INFO, server + " answers again");
      settings.report(Event.Type.BREAKER_CLOSED, null);
    }
  }

  private synchronized boolean reset() {
    boolean wasOpen = isOpen();
    failures = 0;
    return wasOpen;
  }

  void failed(Throwable error, boolean isProbe) {
    boolean wasOpen;
    boolean opens;
    synchronized (this) {
      wasOpen = isOpen();
      if (!wasOpen) {
        failures = failures + 1;
        postponeProbe();
      }
      opens = !wasOpen && isOpen();
    }
    if (!wasOpen || isProbe) {
      settings.report(Event.Type.REDIS_ERROR, error);
    }
    if (opens) {
      Settings.warn(server + " is down, so its keys are loaded directly", error);
      settings.report(Event.Type.BREAKER_OPEN, error);
    }
  }
}
