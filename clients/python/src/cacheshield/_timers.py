"""Reports when a call's loads and waits begin and end."""

from collections.abc import Callable, Collection, Sequence

from ._call import Call
from ._events import Activity, LoadKind, Reporter


def _limit(call: Call) -> str | None:
    limit = call.policy.read.limit
    return None if limit is None else limit.name


class LoadTimer:
    def __init__(self, reporter: Reporter, call: Call, keys: Sequence[str], kind: LoadKind) -> None:
        self._reporter, self._clock, self._keys = reporter, call.clock, tuple(keys)
        for key in keys:
            reporter.report("direct_load" if kind == "direct" else "load", key)
        self._began = call.clock()
        self._end = reporter.begin(Activity("load", self._keys, _limit(call), kind))

    def end(self, error: BaseException | None = None) -> None:
        seconds = self._clock() - self._began
        self._end(error)
        for key in self._keys:
            if isinstance(error, Exception):
                self._reporter.report("load_failed", key, error, seconds)
            self._reporter.ended("load_ended", key, error, seconds)


class WaitTimer:
    """Each key's wait has its own events. Waits that overlap are one activity."""

    def __init__(self, reporter: Reporter, call: Call) -> None:
        self._reporter, self._call = reporter, call
        self._seen: set[str] = set()
        self._began: dict[str, float] = {}
        self._end: Callable[[BaseException | None], object] | None = None

    def note(
        self, answered: Collection[str], waiting: Collection[str], error: BaseException | None
    ) -> None:
        """Of the keys that were `answered`, those that aren't `waiting` have ended their wait."""
        now = self._call.clock()
        for key in answered:
            if key in waiting and key not in self._seen:
                self._seen.add(key)
                self._began[key] = now
                self._reporter.report("wait", key)
            elif key not in waiting and key in self._began:
                self._reporter.ended("wait_ended", key, error, now - self._began.pop(key))
        if self._began and self._end is None:
            activity = Activity("wait", tuple(self._began), _limit(self._call))
            self._end = self._reporter.begin(activity)
        elif not self._began and self._end is not None:
            self._end(error)
            self._end = None

    def fail(self, error: BaseException) -> None:
        self.note(list(self._began), (), error)
