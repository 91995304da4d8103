"""What can be told of tasks before they run: which vars they use, and which vars and groups they make."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from ansible import constants

ALL = "*"
INCLUDES = {"include_tasks", "include_role"}
LOGIN_VARS = {name for names in constants.MAGIC_VARIABLE_MAPPING.values() for name in names}
TEMPLATE = re.compile(r"\{\{.*\}\}|\{%.*%\}", re.DOTALL)


def action_of(task: Any) -> str:
    return str(task.action).rsplit(".", 1)[-1]


def is_fact(name: str) -> bool:
    return name.startswith(("ansible_", "facter_", "ohai_")) and name not in LOGIN_VARS


def words_in_templates(value: Any) -> set[str]:
    if isinstance(value, str):
        return set(re.findall(r"[A-Za-z_]\w*", value)) if "{{" in value or "{%" in value else set()
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return {word for member in members for word in words_in_templates(member)}


def with_those_they_use(names: set[str], variables: Mapping[str, Any]) -> set[str]:
    """A var may be a template, which Ansible fills in from other vars."""
    found, unread = set(), names
    while unread:
        found |= unread
        words = {word for it in unread for word in words_in_templates(variables.get(it))}
        unread = {ALL if word == "vars" else word for word in words} - found
    return found


def names_used_by(task: Any) -> set[str]:
    conditions = [f"{{{{ {condition} }}}}" for condition in task.when or []]
    return words_in_templates([task.args, task.loop, task.vars, conditions])


def names_set_by(task: Any) -> set[str]:
    facts = task.args if action_of(task) == "set_fact" else []
    # From ansible-core 2.21 on, a task can register several.
    registered = task.register if isinstance(task.register, dict) else [task.register]
    return {str(name) for name in [*registered, *facts] if name}


class PlayOutline:
    """What a play's tasks may leave behind for other hosts to read."""

    def __init__(self, play: Any, hosts: list[str], groups: list[str]) -> None:
        # All that the play is for, within the limit or not, and the groups that it names.
        self.hosts, self.groups = hosts, groups
        tasks = [task for block in play.compile() for task in block.get_tasks()]
        actions = {action_of(task) for task in tasks}
        self.names = {name for task in tasks for name in names_set_by(task)}
        keys = [str(task.args.get("key")) for task in tasks if action_of(task) == "group_by"]
        self.group_patterns = [TEMPLATE.sub("*", key) for key in keys]
        self.has_includes = bool(actions & INCLUDES)
        self.loads_vars = "include_vars" in actions

    def may_set(self, name: str) -> bool:
        is_of_inventory = is_fact(name) or name in LOGIN_VARS or name.startswith(("inventory_", "tfleet_"))
        may_set_any = self.has_includes or self.loads_vars or self.group_patterns or any("{" in it for it in self.names)
        return name in self.names or (bool(may_set_any) and not is_of_inventory) or (name == ALL and bool(self.names))

    def may_make(self, group: str, is_in_inventory: bool) -> bool:
        if group == ALL:
            return bool(self.group_patterns)
        for pattern in self.group_patterns:
            # A key that is all template names a group of its own, and not just any.
            if fnmatchcase(group, pattern) and not (pattern == "*" and is_in_inventory):
                return True
        return self.has_includes and not is_in_inventory
