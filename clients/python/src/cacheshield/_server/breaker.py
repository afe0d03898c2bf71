"""A circuit breaker for each primary, so that one dead shard sends only its keys to the origin."""

import math
import threading
from dataclasses import dataclass

from .._call import Clock

# A primary that was replaced never answers again, so its record has to lapse.
_FORGET_AFTER = 60.0


@dataclass(slots=True)
class _Trouble:
    failures: int = 0
    retry_at: float = 0
    silent_since: float = math.inf


class Breaker:
    """Opens after `failures` failures in a row, then admits one probe every `cooldown` seconds."""

    def __init__(self, failures: int, cooldown: float, clock: Clock) -> None:
        self._clock = clock
        self._failures = failures
        self._cooldown = cooldown
        self._lock = threading.Lock()
        self.troubled: dict[str, _Trouble] = {}

    def admits(self, primary: str) -> bool:
        with self._lock:
            trouble = self.troubled.get(primary)
            if trouble is None or trouble.failures < self._failures:
                return True
            if self._clock() < trouble.retry_at:
                return False
            trouble.retry_at = self._clock() + self._cooldown
            return True

    def failed(self, primary: str) -> bool:
        """True if this failure opened it."""
        with self._lock:
            trouble = self.troubled.setdefault(primary, _Trouble())
            trouble.failures += 1
            trouble.retry_at = self._clock() + self._cooldown
            return trouble.failures == self._failures

    def silence(self, primary: str, waited: float) -> float:
        """Notes a command that its caller gave up on. Returns the length of the silence."""
        with self._lock:
            trouble = self.troubled.setdefault(primary, _Trouble())
            trouble.silent_since = min(trouble.silent_since, self._clock() - waited)
            return self._clock() - trouble.silent_since

    def succeeded(self, primary: str) -> bool:
        """True if this success closed it."""
        with self._lock:
            trouble = self.troubled.pop(primary, None)
            lapsed = self._clock() - _FORGET_AFTER
            self.troubled = {name: t for name, t in self.troubled.items() if t.retry_at > lapsed}
            return trouble is not None and trouble.failures >= self._failures
