"""Puts tfleet's mark into the arguments of each command on a host, so that a later run can wait for it."""

import json
import os
import re
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase

# Taken out of the environment, so that a playbook which a task runs leaves it alone.
MARKS = os.environ.pop("TFLEET_ANSIBLE_MARKS", None)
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
        if not MARKS:
            return
        with open(MARKS, encoding="utf-8") as file:
            marks = json.load(file)
        execute = ActionBase._low_level_execute_command

        def execute_marked(action: Any, cmd: str, *args: Any, **kwargs: Any) -> Any:
            connection = action._connection
            mark = marks.get(action._task.delegate_to or self.host)
            if mark and connection.transport == "ssh" and connection._shell.SHELL_FAMILY == "sh":
                cmd = with_mark(action, cmd, mark, is_raw=kwargs.get("executable") is False)
            return execute(action, cmd, *args, **kwargs)

        ActionBase._low_level_execute_command = execute_marked

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        # The worker for this host is forked next, and so keeps the value.
        self.host = host.name
