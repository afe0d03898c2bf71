"""What a product has been, and so what a read of it may return."""

import math
from dataclasses import dataclass, field
from typing import Any

LANGUAGES = ("en", "de")
_NOUN = {"en": "Chair", "de": "Küchenstuhl"}
_YES = {"en": "Yes", "de": "Ja"}


@dataclass
class State:
    version: int | None
    """None while the product doesn't exist."""
    written: float = -math.inf
    """When its write was sent."""
    replaced: float = math.inf
    """When the next write was answered."""
    banned: float = math.inf
    """A read that begins after this must not return it."""


@dataclass
class Product:
    """One thread writes a product, while any number judge reads of it."""

    id: str
    states: list[State] = field(default_factory=lambda: [State(None)])

    def row(self, version: int) -> dict[str, Any]:
        names = {f"name_{code}": f"{_NOUN[code]} {self.id} {version}" for code in LANGUAGES}
        return {"version": version, **names}

    def shown(self, version: int | None, view: str, language: str) -> dict[str, Any] | None:
        if version is None:
            return None
        teaser = {"id": self.id, "version": version, "name": self.row(version)[f"name_{language}"]}
        return teaser if view == "teasers" else teaser | {"available": _YES[language]}

    def written(self, now: float, stale: float) -> None:
        """The last state's write was answered. Absence is never served stale."""
        self.states[-2].replaced = now
        for state in reversed(self.states[:-1]):
            if state.banned <= now:
                break
            state.banned = min(state.banned, now if state.version is None else now + stale)

    def allowed(self, began: float, ended: float) -> list[State]:
        """Newest first."""
        return [s for s in self.states[::-1] if s.written <= ended and began <= s.banned]
