"""Keeps the notifications of handlers until those have run, and repeats the ones that an earlier run left.

Ansible forgets them when a host fails, and a task that has made its change never notifies again. Each is repeated
after the task that first gave it, so the handler runs at the same place in the play as it would have.
"""

import json
import os
import re
from collections import defaultdict
from typing import Any

from ansible import context
from ansible.executor.play_iterator import PlayIterator
from ansible.playbook.block import Block
from ansible.playbook.handler import Handler
from ansible.playbook.task import Task
from ansible.plugins.callback import CallbackBase
from ansible.plugins.strategy import StrategyBase

# Taken out of the environment, so that a playbook which a task runs does not write there too.
FILES = os.environ.pop("TFLEET_ANSIBLE_NOTIFIED", None)
LAST_TASK = "Notify the handlers that an earlier run left"

Notification = dict[str, str]


class Store:
    """Each host's notifications, in a file that is never half written."""

    def __init__(self, index: str) -> None:
        self.given_up = f"{index}.lost"
        with open(index, encoding="utf-8") as file:
            self.files: dict[str, str] = json.load(file)
        self.held: dict[str, list[Notification]] = defaultdict(list)
        for host, path in self.files.items():
            if os.path.exists(path):
                with open(path, encoding="utf-8") as file:
                    self.held[host] = json.load(file)

    def set(self, host: str, notifications: list[Notification]) -> None:
        if host not in self.files or notifications == self.held[host]:
            return
        self.held[host] = notifications
        if not context.CLIARGS.get("check"):
            with open(self.files[host] + ".new", "w", encoding="utf-8") as file:
                json.dump(notifications, file)
            os.replace(self.files[host] + ".new", self.files[host])

    def give_up(self, host: str, notification: Notification) -> None:
        """tfleet fails the host for it, once."""
        self.set(host, [it for it in self.held[host] if it != notification])
        with open(self.given_up, "a", encoding="utf-8") as file:
            file.write(json.dumps([host, notification["handler"]]) + "\n")


def is_whole_run() -> bool:
    options = context.CLIARGS
    is_partial = options.get("skip_tags") or options.get("start_at_task") or options.get("check")
    return "all" in (options.get("tags") or ["all"]) and not is_partial


def field(result: Any, name: str) -> Any:
    """ansible-core 2.19 dropped the underscore from a result's attributes."""
    return getattr(result, name if hasattr(result, name) else f"_{name}")


def answers_to(handler: Any, name: str) -> bool:
    return name in [handler.name, handler.get_name(), handler.get_name(include_role_fqcn=False), *handler.listen]


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "tfleet_handlers"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Before 2.15 Ansible had no list of notifications to add to.
        self.disabled = not FILES or not hasattr(PlayIterator, "add_notification")
        if not FILES or self.disabled:
            return
        self.store = Store(FILES)
        # Those of earlier runs that this one has not repeated yet.
        self.owed = defaultdict(list, {host: list(held) for host, held in self.store.held.items()})
        self.play_names: dict[str, str] = {}
        self.play = ""
        self.iterator: Any = None
        self.strategy: Any = None
        self.must_report_change = False
        # What the task that is ending has notified, what the play has, and what a flush has handed to the handlers.
        self.fresh: dict[str, list[str]] = defaultdict(list)
        self.raised: dict[str, list[Notification]] = defaultdict(list)
        self.flushed: dict[str, list[Notification]] = defaultdict(list)
        self.watch_iterator()
        self.watch_strategy_and_tasks()

    def watch_iterator(self) -> None:
        start, add, clear = PlayIterator.__init__, PlayIterator.add_notification, PlayIterator.clear_notification

        def started(iterator: Any, *args: Any, **kwargs: Any) -> None:
            start(iterator, *args, **kwargs)
            self.iterator = iterator

        def added(iterator: Any, host: str, handler: str) -> None:
            add(iterator, host, handler)
            self.fresh[host].append(str(handler))

        def cleared(iterator: Any, host: str, handler: str) -> None:
            clear(iterator, host, handler)
            self.flushed[host] += [it for it in self.raised[host] if it["handler"] == handler]
            self.raised[host] = [it for it in self.raised[host] if it["handler"] != handler]

        PlayIterator.__init__, PlayIterator.add_notification, PlayIterator.clear_notification = started, added, cleared

    def watch_strategy_and_tasks(self) -> None:
        start, validate, main_process = StrategyBase.__init__, Task.post_validate, os.getpid()

        def started(strategy: Any, *args: Any, **kwargs: Any) -> None:
            start(strategy, *args, **kwargs)
            self.strategy = strategy

        def validated(task: Any, *args: Any, **kwargs: Any) -> None:
            validate(task, *args, **kwargs)
            if self.must_report_change and os.getpid() != main_process:
                task.changed_when = [True]

        StrategyBase.__init__, Task.post_validate = started, validated

    def v2_playbook_on_start(self, playbook: Any) -> None:
        self.play_names = {}
        for play in playbook.get_plays():
            name = f"{os.path.basename(playbook._file_name)}: {play.get_name()}"
            while name in self.play_names.values():
                name += "+"
            self.play_names[play._uuid] = name

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self.forget_all_handled()
        self.raised.clear()
        self.play = self.play_names.get(play._uuid, "")
        if any(self.is_for_this_play(it, play) for owed in self.owed.values() for it in owed):
            self.add_last_task(play)

    def is_for_this_play(self, notification: Notification, play: Any) -> bool:
        """One whose play has been renamed goes to the first play that has its handler."""
        if notification["play"] in self.play_names.values():
            return notification["play"] == self.play
        blocks = play.compile_roles_handlers() + play.handlers
        return any(answers_to(handler, notification["handler"]) for block in blocks for handler in block.get_tasks())

    def add_last_task(self, play: Any) -> None:
        """For a notification whose own task is gone, or is not reached this time."""
        task = {"name": LAST_TASK, "ansible.builtin.debug": {"verbosity": 9}, "tags": ["always"]}
        block = Block.load(
            {"block": [task]}, play=play, variable_manager=play.get_variable_manager(), loader=play.get_loader()
        )
        play.post_tasks = [*play.post_tasks, block]

    def task_ended(self, result: Any) -> None:
        host, task = field(result, "host").name, field(result, "task")
        self.raised[host] += self.keep(host, task, self.fresh.pop(host, []))
        for owed in list(self.owed[host]):
            if self.comes_from(owed, task):
                # The task may call its handlers by other names now.
                self.repeat(host, owed, [owed["handler"]] if self.exists(owed["handler"]) else task.notify or [])
            elif task.get_name() == LAST_TASK and self.is_for_this_play(owed, self.iterator._play):
                self.repeat(host, owed, [owed["handler"]])
                if owed in self.owed[host] and is_whole_run():
                    self.owed[host].remove(owed)
                    self.store.give_up(host, owed)

    def keep(self, host: str, task: Any, handlers: list[str]) -> list[Notification]:
        new = [{"play": self.play, "task": str(task.get_name()), "handler": str(handler)} for handler in handlers]
        held = self.store.held[host]
        self.store.set(host, held + [it for it in new if it not in held])
        return new

    def comes_from(self, notification: Notification, task: Any) -> bool:
        return (notification["play"], notification["task"]) == (self.play, task.get_name())

    def exists(self, handler: str) -> bool:
        return any(True for _ in self.strategy.search_handlers_by_notification(handler, self.iterator))

    def repeat(self, host: str, owed: Notification, handlers: list[str]) -> None:
        known = [str(handler) for handler in handlers if self.exists(handler)]
        if not known:
            return
        for handler in known:
            self.iterator.add_notification(host, handler)
        self.fresh.pop(host)
        self.owed[host].remove(owed)
        renewed = [{**owed, "handler": handler} for handler in known]
        self.store.set(host, [it for it in self.store.held[host] if it != owed] + renewed)
        self.raised[host] += renewed

    def is_read_by_handler(self, task: Any) -> bool:
        handlers = (handler for block in self.iterator._play.handlers for handler in block.get_tasks())
        return bool(task.register) and any(re.search(rf"\b{task.register}\b", str(it._ds)) for it in handlers)

    def forget_handled(self, host: str) -> None:
        handled = [it for it in self.flushed.pop(host, []) if it not in self.raised[host]]
        self.store.set(host, [it for it in self.store.held[host] if it not in handled])

    def forget_all_handled(self) -> None:
        for host in list(self.flushed):
            self.forget_handled(host)

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        if not isinstance(task, Handler):
            self.forget_handled(host.name)
        # A handler may ask whether the task's result has changed. The worker is forked next, and so keeps the value.
        is_owed = any(self.comes_from(owed, task) for owed in self.owed[host.name])
        self.must_report_change = is_owed and self.is_read_by_handler(task)

    def v2_runner_on_ok(self, result: Any) -> None:
        self.task_ended(result)

    def v2_runner_on_skipped(self, result: Any) -> None:
        self.task_ended(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        task, returned = field(result, "task"), field(result, "result")
        # The items of a loop before the one that failed have made their changes.
        if returned.get("changed") and "results" in returned and not ignore_errors:
            self.keep(field(result, "host").name, task, [it for it in task.notify or [] if "{{" not in it])
        if ignore_errors or not isinstance(task, Handler):
            return
        self.flushed.pop(field(result, "host").name, None)
        if task.any_errors_fatal or task.run_once:
            self.flushed.clear()

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result)

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        self.flushed.clear()

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self.forget_all_handled()
