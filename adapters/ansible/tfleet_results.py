"""Writes down for tfleet what a playbook run did, one line of JSON for each event. It prints nothing."""

import json
import os
import sys
from typing import Any

from ansible import context
from ansible.plugins.callback import CallbackBase

# Taken out of the environment, so that a playbook which a task runs does not write there too.
EVENTS_FILE = os.environ.pop("TFLEET_ANSIBLE_EVENTS", None)


def record(event: str, **fields: Any) -> None:
    if EVENTS_FILE:
        with open(EVENTS_FILE, "a", encoding="utf-8") as events:
            events.write(json.dumps({"event": event, **fields}) + "\n")


def hosts_matching(play: Any, pattern: Any, **options: bool) -> list[str]:
    return [host.name for host in play.get_variable_manager()._inventory.get_hosts(pattern, **options)]


def field(result: Any, name: str) -> Any:
    """ansible-core 2.19 dropped the underscore from a result's attributes."""
    return getattr(result, name if hasattr(result, name) else f"_{name}")


def record_failure(result: Any) -> None:
    task = field(result, "task")
    returned = field(result, "result")
    record(
        "failure",
        host=field(result, "host").name,
        task=str(task.get_name()),
        message=str(returned.get("msg") or returned.get("reason") or ""),
        stops_play=bool(task.any_errors_fatal or task.run_once) or task.action.endswith(("add_host", "pause")),
    )


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "tfleet_results"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.current_play = None
        # With `ignore_unreachable` the stats count a task that never ran as ok.
        self.cut_off: set[str] = set()

    def v2_playbook_on_start(self, playbook: Any) -> None:
        plays = playbook.get_plays()
        record("playbook", playbooks=len(context.CLIARGS["args"]), plays=len(plays))
        if plays:
            known = hosts_matching(plays[0], "all", ignore_limits=True, ignore_restrictions=True)
            record("inventory", hosts=known, within_limit=hosts_matching(plays[0], "all", ignore_restrictions=True))

    def v2_playbook_on_play_start(self, play: Any) -> None:
        # With `serial`, this is called for each batch.
        if play._uuid != self.current_play:
            self.current_play = play._uuid
            record("play", name=str(play.get_name()), hosts=hosts_matching(play, play.hosts, ignore_restrictions=True))
        record("batch", hosts=hosts_matching(play, play.hosts))

    def v2_playbook_on_vars_prompt(self, varname: str, *args: Any, **kwargs: Any) -> None:
        # Without a terminal Ansible would go on, with the text "None" for the answer.
        default = args[6] if len(args) > 6 else kwargs.get("default")
        if EVENTS_FILE and default is None and not os.isatty(0):
            record("unanswered", name=str(varname))
            sys.exit(1)

    def v2_runner_on_ok(self, result: Any) -> None:
        self.cut_off.discard(field(result, "host").name)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self.cut_off.discard(field(result, "host").name)
        if not ignore_errors:
            record_failure(result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.cut_off.add(field(result, "host").name)
        record_failure(result)

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        record("halt")

    def v2_playbook_on_stats(self, stats: Any) -> None:
        hosts = {name: stats.summarize(name) for name in stats.processed}
        record("stats", hosts=hosts, cut_off=sorted(self.cut_off), is_dry_run=bool(context.CLIARGS.get("check")))
