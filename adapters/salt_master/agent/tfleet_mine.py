"""Keeps the mine up to date around a step. A minion itself fills it only once an hour."""

from __future__ import annotations

import re
from typing import Any

from tfleet_jobs import Minions
from tfleet_talk import say


class Mine:
    def __init__(self, minions: Minions) -> None:
        import salt.cache

        self.minions, self.cache = minions, salt.cache.factory(minions.client.opts)
        self.definitions: dict[str, Any] = {}
        self.filled: dict[str, set[str]] = {}

    def update(self, names: list[str]) -> None:
        self.minions.ask_each([(names, "mine.update", [], None)])
        # A minion sends its values after it has answered, and before it takes the next job.
        self.definitions.update(self.minions.ask_each([(names, "mine.valid", [], None)]))

    def functions_with_values(self, name: str) -> set[str]:
        # Salt 3006 has a bank for each minion.
        values = self.cache.fetch("mine", name) or self.cache.fetch(f"minions/{name}", "mine") or {}
        return {function for function, value in values.items() if value}

    def before_step(self, ready: list[str], peers: dict[str, float]) -> None:
        """`peers` are the other minions, each with the seconds that it has to answer."""
        markers = self.minions.wait_for(peers, is_quiet=True)
        self.minions.refresh(markers)
        self.update([*ready, *markers])
        self.filled = {name: self.functions_with_values(name) for name in [*ready, *peers]}

    def after_step(self, ready: list[str]) -> None:
        self.update(ready)
        now = {name: self.functions_with_values(name) for name in self.filled}
        reads_pillar = re.compile(r"\b(pillar|config)\.")
        report = {
            "fillers": {name: bool(reads_pillar.search(str(self.definitions.get(name)))) for name in now if now[name]},
            "heard": [name for name in now if name in self.definitions or now[name]],
            "late": [name for name in ready if now[name] - self.filled[name]],
        }
        say("mine", report)
