"""Writes down for tfleet what a playbook run did, one line of JSON for each event.

It also holds each host to the step's timeout, which only a plugin inside Ansible can do for one host alone.
"""

import fnmatch
import json
import math
import os
import sys
import time
from typing import Any

from ansible import context
from ansible.playbook.task import Task
from ansible.plugins.callback import CallbackBase

# Taken out of the environment, so that a playbook which a task runs does not write there too.
EVENTS_FILE = os.environ.pop("TFLEET_ANSIBLE_EVENTS", None)
TIMEOUT = float(os.environ.pop("TFLEET_ANSIBLE_TIMEOUT", "inf"))

OWN_TASK = "Notify the handlers that an earlier run left"
# They prepare for work, and are none.
PREPARATIONS = {"gather_facts", "setup", "meta", "validate_argument_spec"}
INCLUDES = {"include_tasks", "include_role"}


def tell(notice: str) -> None:
    """tfleet takes such a line out of the output. Unlike an event, it has its place among the other lines."""
    if EVENTS_FILE:
        print(f"tfleet-notice: {notice}", flush=True)


def record(event: str, **fields: Any) -> None:
    if not EVENTS_FILE:
        return
    try:
        with open(EVENTS_FILE, "a", encoding="utf-8") as events:
            events.write(json.dumps({"event": event, **fields}) + "\n")
    except OSError as error:
        tell(f"unrecorded {error.strerror}")


def action_of(task: Any) -> str:
    return str(task.action).rsplit(".", 1)[-1]


def is_work(task: Any, play: Any) -> bool:
    """A task that runs whatever `--tags` says is none of the work that those ask for."""
    is_asked_for = "always" not in task.tags or not {"all", "tagged", *task.tags}.isdisjoint(play.only_tags)
    return is_asked_for and action_of(task) not in PREPARATIONS | INCLUDES and task.get_name() != OWN_TASK


def may_have_work(play: Any) -> bool:
    """For any of its hosts. A play that only gathers facts was written so."""
    tasks = [task for block in play.compile() for task in block.get_tasks() if action_of(task) not in PREPARATIONS]
    variables = play.get_variable_manager().get_vars(play=play)
    chosen = [task for task in tasks if task.evaluate_tags(play.only_tags, play.skip_tags, variables)]
    return not tasks or any(is_work(task, play) or action_of(task) in INCLUDES for task in chosen)


def lacks_first_task(plays: list[Any]) -> bool:
    """Whether `--start-at-task` names none. Ansible then skips them all, and exits 0."""
    start = context.CLIARGS.get("start_at_task")
    tasks = (task for play in plays for block in play.compile() for task in block.get_tasks())
    names = (str(name) for task in tasks for name in (task.name, task.get_name()))
    return bool(start) and not any(name == start or fnmatch.fnmatch(name, start) for name in names)


def hosts_matching(play: Any, pattern: Any, **options: bool) -> list[str]:
    return [host.name for host in play.get_variable_manager()._inventory.get_hosts(pattern, **options)]


def field(result: Any, name: str) -> Any:
    """ansible-core 2.19 dropped the underscore from a result's attributes."""
    return getattr(result, name if hasattr(result, name) else f"_{name}")


def message_of(returned: Any) -> str:
    """What a task said. Ansible has already taken out what `no_log` hides."""
    items = returned.get("results")
    failed = [item for item in items if hasattr(item, "get") and item.get("failed")] if isinstance(items, list) else []
    if failed:
        return message_of(failed[0])
    message = str(returned.get("msg") or returned.get("reason") or "")
    # Either stream may have the cause, and the other only a warning.
    printed = [str(returned.get(name) or "").strip() for name in ["stdout", "stderr"] if returned.get("rc")]
    last_lines = "; ".join(text.splitlines()[-1].strip() for text in printed if text)
    return f"{message}: {last_lines}" if last_lines else message


def record_failure(result: Any) -> None:
    task = field(result, "task")
    record(
        "failure",
        host=field(result, "host").name,
        task=str(task.get_name()),
        message=message_of(field(result, "result")),
        stops_play=bool(task.any_errors_fatal or task.run_once) or task.action.endswith(("add_host", "pause")),
    )


class Clock:
    """The time that each host has spent in its own tasks. Waiting for the others does not count."""

    def __init__(self) -> None:
        self.spent: dict[str, float] = {}
        self.started: dict[str, float] = {}
        self.deadline = math.inf
        if math.isfinite(TIMEOUT):
            self.hold_tasks_to_deadline()

    def hold_tasks_to_deadline(self) -> None:
        """A task's own timeout may be a template, which has a value only once its worker has validated the task."""
        validate, main_process = Task.post_validate, os.getpid()

        def validate_and_limit(task: Any, *args: Any, **kwargs: Any) -> None:
            validate(task, *args, **kwargs)
            if os.getpid() != main_process:
                left = max(1, math.ceil(self.deadline - time.monotonic()))
                task.timeout = min(task.timeout or left, left)

        Task.post_validate = validate_and_limit

    def start(self, host: str) -> None:
        self.started[host] = time.monotonic()
        # The worker for this host is forked next, and so keeps the value.
        self.deadline = self.started[host] + TIMEOUT - self.spent.get(host, 0)

    def stop(self, host: str, task: str) -> None:
        now = time.monotonic()
        self.spent[host] = self.spent.get(host, 0) + now - self.started.pop(host, now)
        if self.spent[host] >= TIMEOUT:
            record("timeout", host=host, task=task)


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "tfleet_results"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.current_play: Any = None
        self.plays_with_hosts: list[Any] = []
        self.has_seen_work = self.shows_contents = False
        # With `ignore_unreachable` the stats count a task that never ran as ok.
        self.cut_off: set[str] = set()
        self.clock = Clock()

    def task_ended(self, result: Any, status: str) -> None:
        host, task = field(result, "host").name, field(result, "task")
        self.clock.stop(host, str(task.get_name()))
        effect = "nothing"
        if is_work(task, self.current_play):
            self.has_seen_work = True
            effect = "dry_run" if task.check_mode or context.CLIARGS.get("check") else "done"
        record(
            "task",
            host=host,
            task=str(task.get_name()),
            status=status,
            effect=effect,
            message=message_of(field(result, "result")),
            unix_milliseconds=int(time.time() * 1000),
        )

    def v2_playbook_on_start(self, playbook: Any) -> None:
        plays = playbook.get_plays()
        record("playbook", playbooks=len(context.CLIARGS["args"]), plays=len(plays))
        if plays:
            known = hosts_matching(plays[0], "all", ignore_limits=True, ignore_restrictions=True)
            record("inventory", hosts=known, within_limit=hosts_matching(plays[0], "all", ignore_restrictions=True))

    def v2_playbook_on_play_start(self, play: Any) -> None:
        # With `serial`, this is called for each batch.
        if self.current_play is None or play._uuid != self.current_play._uuid:
            self.current_play = play
            addressed = hosts_matching(play, play.hosts, ignore_limits=True, ignore_restrictions=True)
            record("pattern", hosts=addressed)
            if addressed:
                self.plays_with_hosts.append(play)
            record("play", name=str(play.get_name()), hosts=hosts_matching(play, play.hosts, ignore_restrictions=True))
        record("batch", hosts=hosts_matching(play, play.hosts))

    def v2_playbook_on_vars_prompt(self, varname: str, *args: Any, **kwargs: Any) -> None:
        # Without a terminal Ansible would go on, with the text "None" for the answer.
        default = args[6] if len(args) > 6 else kwargs.get("default")
        if EVENTS_FILE and default is None and not os.isatty(0):
            record("unanswered", name=str(varname))
            sys.exit(1)

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        self.clock.start(host.name)
        if not self.shows_contents and (task.diff or self._display.verbosity > 2):
            self.shows_contents = True
            tell("contents")

    def v2_runner_on_ok(self, result: Any) -> None:
        self.task_ended(result, "changed" if field(result, "result").get("changed") else "ok")
        self.cut_off.discard(field(result, "host").name)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self.task_ended(result, "ignored" if ignore_errors else "failed")
        self.cut_off.discard(field(result, "host").name)
        if not ignore_errors:
            record_failure(result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.task_ended(result, "unreachable")
        self.cut_off.add(field(result, "host").name)
        record_failure(result)

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        record("halt")

    def v2_playbook_on_stats(self, stats: Any) -> None:
        plays = self.plays_with_hosts
        if not self.has_seen_work and (lacks_first_task(plays) or not any(may_have_work(play) for play in plays)):
            record("idle")
        hosts = {name: stats.summarize(name) for name in stats.processed}
        record("stats", hosts=hosts, cut_off=sorted(self.cut_off), is_dry_run=bool(context.CLIARGS.get("check")))
