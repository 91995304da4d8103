"""Puts tfleet's mark into the arguments of each command on a host, so that a later run can wait for it."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase

# Taken out of the environment, so that a playbook which a task runs leaves it alone.
MARKS = os.environ.pop("TFLEET_ANSIBLE_MARKS", None)
STILL_AT_WORK = 3
STARTS_ASYNC_JOB = re.compile(r"async_wrapper\.py'? j?[\d.]+ ")


def with_mark(action: Any, command: str, mark: str, is_raw: bool) -> str:
    if is_raw:
        # The login shell may be any, and it would hand its process over to the command.
        escaped = re.sub(r"['!\\\n]", lambda found: f"\\0{ord(found[0]):03o}", command)
        shell = "/bin/sh" if action._connection.become else "${SHELL:-sh}"
        return f"""sh -c '"{shell}" -c "$(printf %b "$1")"; exit' {mark} '{escaped}'"""
    if action._task.poll and STARTS_ASYNC_JOB.search(command):
        # The job leaves its shell, and ignores one more argument. One that nobody polls is meant to go on.
        return f"{command} {mark}"
    return f": {mark}; {command}"


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "tfleet_marks"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.host = ""
        self.awaited: set[str] = set()
        if not MARKS:
            return
        with open(MARKS, encoding="utf-8") as file:
            self.given = json.load(file)
        self.execute = ActionBase._low_level_execute_command

        def execute_marked(action: Any, cmd: str, *args: Any, **kwargs: Any) -> Any:
            connection, is_raw = action._connection, kwargs.get("executable") is False
            has_sh = connection.transport == "ssh" and connection._shell.SHELL_FAMILY == "sh"
            if has_sh and (mark := self.mark_for(action, is_raw)):
                cmd = with_mark(action, cmd, mark, is_raw)
            return self.execute(action, cmd, *args, **kwargs)

        ActionBase._low_level_execute_command = execute_marked

    def mark_for(self, action: Any, is_raw: bool) -> str | None:
        target = action._task.delegate_to or self.host
        own: str | None = self.given["marks"].get(self.host)
        targets = self.given["marks"].get(target)
        # `raw` may be meant for a host that has no `sh`.
        if not own or is_raw and not targets:
            return None
        if target == self.host:
            return own
        self.await_earlier_runs(action, target, own)
        return f"{own}-by-{self.given['run']}-{targets or ''}"

    def await_earlier_runs(self, action: Any, target: str, own: str) -> None:
        """A run need not be for the host that a task is delegated to, so tfleet itself has not looked there."""
        if target in self.awaited:
            return
        self.awaited.add(target)
        result = self.execute(action, self.given["await"].replace("MARK", f"[t]{own[1:]}-by-"), sudoable=False)
        if result["rc"] == STILL_AT_WORK:
            raise AnsibleError(f"an earlier run is still at work on {target}, as process {result['stdout'].strip()}")

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        # The worker for this host is forked next, and so keeps the value.
        self.host = host.name
