"""Gives every batch the first one's value of a `set_fact` with `run_once`, where that is a token, a time or the like.

Any other value is worked out anew, since it may follow from a machine that a batch has replaced.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase
from tfleet_batch import as_text
from tfleet_recorder import wrap
from tfleet_tasks import with_those_they_use, words_in_templates

# The filters, functions, lookups and facts that give another value each time.
VOLATILE = {"ansible_date_time", "date_time", "now", "password", "pipe", "shuffle", "strftime"}


def is_volatile(word: str) -> bool:
    return word in VOLATILE or word.startswith("random")


class FirstValues:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        # Each task has a process of its own. These are its arguments, before Ansible has filled them in.
        self.templates: dict[str, Any] = {}
        self.items_done = 0
        wrap(ActionBase, "run", self.on_action)

    def begin_task(self, task: Any) -> None:
        self.templates = dict(task.args)

    def on_action(self, call: Callable[..., Any], action: Any, /, tmp: Any = None, task_vars: Any = None) -> Any:
        """The task has worked its values out by now, so what they read is watched in every batch."""
        task = action._task
        self.items_done += 1
        for name, template in self.templates.items():
            words = with_those_they_use(words_in_templates(template), task_vars)
            if name in task.args and any(map(is_volatile, words)):
                place = f"{task.get_play().get_name()} {task.get_path()} {name} {self.items_done}"
                task.args[name] = self.first_value(place, task.args[name])
        return call(action, tmp, task_vars)

    def first_value(self, place: str, own: Any) -> Any:
        with open(self.folder / hashlib.sha256(place.encode()).hexdigest(), "a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if first := file.read():
                return as_text(json.loads(first))
            json.dump(own, file, default=str)
        return own
