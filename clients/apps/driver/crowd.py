"""Threads that repeat requests to a shop until the run ends or one of them finds a fault."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from servers import HOST, PATIENCE

Step = Callable[[HTTPConnection], None]
_STEPS_PER_CONNECTION = 20


class Crowd:
    def __init__(self, port: int) -> None:
        self.faults: list[str] = []
        self.seen: Counter[str] = Counter()
        self.lock = threading.Lock()
        self._port = port
        self._over = threading.Event()

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection(HOST, self._port, timeout=PATIENCE))

    @contextmanager
    def repeating(self, steps: Iterable[Step]) -> Iterator[None]:
        """Gives each step a thread."""
        threads = [threading.Thread(target=self._repeat, args=[step]) for step in steps]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._over.set()
            for thread in threads:
                thread.join()

    def wait(self, seconds: float) -> bool:
        """True, and at once, if the run is over."""
        return self._over.wait(seconds)

    def meet(self, cases: Sequence[str]) -> None:
        """Waits until every case has been noted, which takes longer on a slow machine."""
        deadline = time.monotonic() + PATIENCE
        while (unmet := [case for case in cases if not self.seen[case]]) and not self.wait(0.1):
            if time.monotonic() > deadline:
                self.fail(f"the run never met these cases: {unmet}")

    def fail(self, fault: str) -> None:
        self.faults.append(fault)
        self._over.set()

    def note(self, case: str) -> None:
        with self.lock:
            self.seen[case] += 1

    def _repeat(self, step: Step) -> None:
        """A new connection now and then spreads the requests over the workers."""
        try:
            while not self._over.is_set():
                with self.connect() as connection:
                    for _ in range(_STEPS_PER_CONNECTION):
                        if not self._over.is_set():
                            step(connection)
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error}")


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
