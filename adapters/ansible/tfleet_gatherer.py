"""The run that learns, for a batch, what the other hosts would have by now. It changes nothing on any host."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible.errors import AnsibleError
from ansible.playbook.block import Block
from ansible.playbook.play import Play
from tfleet_recorder import within, wrap
from tfleet_tasks import INCLUDES, action_of, names_set_by, names_used_by

GATHERING = "TFLEET_ANSIBLE_GATHERING"
# The folders of its two kinds of run. The second also runs the tasks that only work out vars and groups.
FACTS, RESULTS = "facts", "results"
GATHERING_ACTIONS = {"setup", "gather_facts"}
COMPUTING_ACTIONS = {"set_fact", "include_vars", "group_by"}
# Among the names that cannot be worked out, this stands for the groups of `group_by`.
MADE_GROUPS = "the groups"


def file_of(folder: Path, host: str) -> Path:
    return folder / (quote(host, safe="") + ".json")


def is_gathering(action: str) -> bool:
    return action in GATHERING_ACTIONS or action.endswith("_facts")


def made_by(task: Any) -> set[str]:
    return {MADE_GROUPS} if action_of(task) == "group_by" else names_set_by(task)


class Gatherer:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self.manager: Any = None
        self.facts: dict[str, dict[str, Any]] = {}
        self.failed: set[str] = set()
        self.kept: list[Any] = []
        # What a task that is left out would have registered, and all that follows from it.
        self.unknown: set[str] = set()
        # What each `set_fact` with `run_once` has set, by the task's place.
        self.set_once: dict[str, dict[str, Any]] = {}
        if self.folder.name == RESULTS:
            wrap(Block, "filter_tagged_tasks", self.without_work)
        else:
            wrap(Play, "compile", self.without_tasks)

    def without_tasks(self, call: Callable[..., Any], play: Any, /) -> list[Any]:
        if any(action_of(task) in GATHERING_ACTIONS for block in call(play) for task in block.get_tasks()):
            play.gather_facts = True
        return []

    def without_work(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Every task passes through here before it runs, also one that is included later."""
        block = call(*args, **kwargs)
        self.keeps(block)
        return block

    def keeps(self, task: Any) -> bool:
        if isinstance(task, Block):
            task.block, task.always = list(filter(self.keeps, task.block)), list(filter(self.keeps, task.always))
            task.rescue = []
            return bool(task.has_tasks())
        action = action_of(task)
        task.notify = None
        if action in INCLUDES:
            return not names_used_by(task) & self.unknown
        if action in COMPUTING_ACTIONS or is_gathering(action):
            task.ignore_errors = action not in GATHERING_ACTIONS
            self.kept.append(task)
            return True
        self.unknown |= names_set_by(task)
        return False

    def note_result(self, host: str, task: Any, result: dict[str, Any]) -> None:
        parts = [result, *result.get("results", [])]
        found = {name: value for part in parts for name, value in part.get("ansible_facts", {}).items()}
        if is_gathering(action_of(task)):
            self.facts.setdefault(host, {}).update(found)
        elif task.run_once and action_of(task) == "set_fact":
            self.set_once[task.get_path()] = found

    def note_failure(self, host: str, task: Any, is_ignored: bool) -> None:
        if is_ignored:
            self.unknown |= made_by(task)
        else:
            self.failed.add(host)

    def end(self) -> None:
        while more := {it for task in self.kept if names_used_by(task) & self.unknown for it in made_by(task)}:
            if more <= self.unknown:
                break
            self.unknown |= more
        for host in self.manager._inventory.get_hosts("all", ignore_restrictions=True) if self.manager else []:
            found = None if host.name in self.failed else self.found_of(host)
            file_of(self.folder, host.name).write_text(json.dumps(found, default=str))
        (self.folder / "ended").touch()

    def found_of(self, host: Any) -> dict[str, Any]:
        caches = [self.manager._nonpersistent_fact_cache, self.manager._vars_cache]
        names = {name for cache in caches for name in cache.get(host.name, {})}
        variables, unknown = {}, set(self.unknown)
        with within(is_muted=True):
            filled_in = self.manager._hostvars[host.name] if names else {}
            for name in names - unknown:
                try:
                    variables[name] = filled_in[name]
                except AnsibleError:
                    unknown.add(name)
        return {
            "facts": self.facts.get(host.name, {}),
            "vars": variables,
            "groups": [group.name for group in host.get_groups()],
            "unknown": sorted(unknown),
            "set_once": self.set_once,
        }
