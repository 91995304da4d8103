"""Watches what a playbook run reads for each host, as a compiler's dependency file does for a build.

This file says whom each read is for. The modules in `../watch` see the reads.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from ansible import constants, context
from ansible.executor.task_executor import TaskExecutor
from ansible.playbook import Playbook
from ansible.playbook.included_file import IncludedFile
from ansible.playbook.play import Play
from ansible.playbook.play_context import PlayContext
from ansible.playbook.role_include import IncludeRole
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase
from ansible.plugins.strategy import StrategyBase
from ansible.plugins.vars import host_group_vars
from ansible.vars import manager as vars_manager
from ansible.vars import plugins as vars_plugins
from ansible.vars.manager import VariableManager

sys.path.append(os.path.abspath(f"{__file__}/../../watch"))

from tfleet_batch import VERSION, Batch, names_of  # noqa: E402
from tfleet_first_values import FirstValues  # noqa: E402
from tfleet_gatherer import GATHERING, Gatherer  # noqa: E402
from tfleet_recorder import EVERYONE, Recorder, of_host, run_within, scope, within, wrap  # noqa: E402
from tfleet_tasks import action_of  # noqa: E402

# Taken out of the environment, so that a playbook which a task runs leaves it alone.
GIVEN = os.environ.pop("TFLEET_ANSIBLE_WATCH", None)
GATHERED_INTO = os.environ.pop(GATHERING, None)

# What is wrapped is Ansible's own, and may change in any release.
OLDEST, NEWEST = (2, 15), (2, 22)
STRATEGIES = re.compile(r"(ansible\.builtin\.|\w+\.mitogen\.)?(mitogen_)?(linear|free|host_pinned|debug|mitogen)")
LOGGING_IN = [
    (TaskExecutor, "_get_connection"),
    (TaskExecutor, "_set_connection_options"),
    (PlayContext, "set_task_and_variable_override"),
    (PlayContext, "post_validate"),
    (ActionBase, "_low_level_execute_command"),
]


def field(result: Any, name: str) -> Any:
    """ansible-core 2.19 dropped the underscore from a result's attributes."""
    return getattr(result, name if hasattr(result, name) else f"_{name}")


def groups_in(pattern: Any, inventory: Any) -> list[str]:
    words = re.findall(r"[^\s,:&!'\[\]]+", re.sub(r"\[[\d:-]+\]", "", str(pattern)))
    return [word if word in inventory.groups else "all" for word in words if word not in inventory.hosts]


class Watcher:
    def __init__(self, given: dict[str, Any], recorder: Recorder) -> None:
        from tfleet_files import FileWatcher
        from tfleet_peers import PeerWatcher

        self.recorder, self.batch = recorder, Batch(given, is_gathering=bool(GATHERED_INTO))
        self.files, self.peers = FileWatcher(recorder, given["repository"]), PeerWatcher(recorder, self.batch)
        self.first_values = FirstValues(given["first_values"])
        self.plays_to_load: list[str] = []
        self.including: tuple[str, ...] = EVERYONE
        self.batch.start()
        self.peers.start()
        self.files.start()
        for owner, name in LOGGING_IN:
            wrap(owner, name, run_within(is_muted=True))
        wrap(TaskExecutor, "run", self.on_task)
        wrap(VariableManager, "get_vars", self.on_vars)
        wrap(host_group_vars.VarsModule, "get_vars", self.on_vars_files)
        for module in [vars_plugins, vars_manager]:
            wrap(module, "get_vars_from_path", run_within(audience=EVERYONE, is_named=True, plugin="a vars plugin"))
        wrap(Play, "load", self.on_play)
        wrap(Play, "post_validate", run_within(audience=EVERYONE))
        wrap(IncludedFile, "process_include_results", run_within(is_named=True))
        wrap(StrategyBase, "_copy_included_file", self.on_include)
        wrap(StrategyBase, "_load_included_file", self.on_included_tasks)
        wrap(IncludeRole, "get_block_list", self.on_included_role)

    def begin_playbook(self, playbook: Any) -> None:
        """Ansible has read the playbook before it loaded this plugin, so it is made to read it again."""
        plays = playbook.get_plays()
        if not plays:
            return
        self.plays_to_load = [play._uuid for play in plays]
        manager = plays[0].get_variable_manager()
        with within(audience=EVERYONE, is_named=True, use="playbook"):
            Playbook.load(playbook._file_name, variable_manager=manager, loader=playbook.get_loader())
        sources = [source for source in manager._inventory._sources if os.path.lexists(source)]
        extra_vars = [os.path.expanduser(it[1:]) for it in context.CLIARGS["extra_vars"] if it.startswith("@")]
        for use, paths in [("inventory", sources), ("data", extra_vars), ("settings", [constants.CONFIG_FILE])]:
            for path in filter(None, paths):
                self.recorder.note_for(EVERYONE, use, os.path.abspath(path))

    def begin_play(self, play: Any) -> None:
        inventory = play.get_variable_manager()._inventory
        self.recorder.running = (play._uuid,)
        self.batch.begin_play(play, groups_in(play.hosts, inventory))
        for host in names_of(inventory, play.hosts, whole=False):
            self.recorder.note("member", host)
        # Which host `web[0]` is depends on the others in the group.
        for group in re.findall(r"(\w+)\[[\d:-]+\]", str(play.hosts)):
            for host in names_of(inventory, group, whole=False):
                self.recorder.note_for(of_host(host), "group", group)
        if not STRATEGIES.fullmatch(play.strategy):
            self.recorder.note("unknown", f"tfleet does not know the strategy `{play.strategy}`")

    def end_playbook(self) -> None:
        self.recorder.running = EVERYONE
        self.files.note_imports()
        for host in self.batch.inventory.get_hosts("all") if self.batch.inventory else []:
            for group in host.get_groups():
                self.recorder.note_for(of_host(host.name), "own_group", group.name)

    def on_play(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A later playbook's first reading is muted, since its plays are not known yet."""
        if not self.plays_to_load:
            return run_within(is_muted=True)(call, *args, **kwargs)
        with within(audience=(self.plays_to_load.pop(0),), use="bytes"):
            return call(*args, **kwargs)

    def on_task(self, call: Callable[..., Any], executor: Any, /) -> Any:
        task, action = executor._task, action_of(executor._task)
        audience = self.recorder.running if task.run_once or action == "add_host" else of_host(executor._host.name)
        # `fetch` reads only the file that it is about to write.
        with within(audience=audience, use="data" if action == "include_vars" else "bytes", is_muted=action == "fetch"):
            if task.run_once and action == "set_fact":
                self.first_values.begin_task(task)
                self.peers.set_once(task, executor._host)
            return call(executor)

    def on_vars(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        host, play = kwargs.get("host"), kwargs.get("play")
        own = of_host(host.name) if host else (play._uuid,) if play else ()
        with within(audience=scope.audience or own):
            return call(*args, **kwargs)

    def on_vars_files(self, call: Callable[..., Any], plugin: Any, loader: Any, path: str, /, *args: Any) -> Any:
        """Ansible looks for `group_vars` and `host_vars` once for all hosts. tfleet knows which each host gets."""
        self.recorder.note_for(EVERYONE, "vars", os.path.abspath(path))
        with within(is_muted=True):
            return call(plugin, loader, path, *args)

    def on_include(self, call: Callable[..., Any], strategy: Any, included: Any, /) -> Any:
        self.including = tuple(it for host in included._hosts for it in of_host(host.name))
        return call(strategy, included)

    def on_included_tasks(
        self, call: Callable[..., Any], strategy: Any, included: Any, /, *args: Any, **kw: Any
    ) -> Any:
        with within(audience=tuple(it for host in included._hosts for it in of_host(host.name)), is_named=True):
            return call(strategy, included, *args, **kw)

    def on_included_role(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with within(audience=scope.audience or self.including, is_named=True):
            return call(*args, **kwargs)


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "tfleet_watch"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.gatherer = Gatherer(GATHERED_INTO) if GATHERED_INTO else None
        self.watcher: Watcher | None = None
        if not GIVEN:
            return
        with open(GIVEN, encoding="utf-8") as file:
            given = json.load(file)
        self.recorder = Recorder(given["reads"])
        if not OLDEST <= VERSION <= NEWEST:
            self.give_up()
        try:
            self.watcher = Watcher(given, self.recorder)
        except (AttributeError, ImportError):
            self.give_up()

    def give_up(self) -> None:
        self.recorder.note_for(EVERYONE, "unknown", "tfleet does not know ansible-core {}.{}".format(*VERSION))

    def tell(self, event: Callable[..., None], *args: Any) -> None:
        """Ansible would only warn of an error here, and the reads would seem complete."""
        try:
            if self.watcher:
                event(self.watcher, *args)
        except Exception as error:
            self.recorder.note_for(EVERYONE, "unknown", f"watching it failed with {type(error).__name__}")

    def v2_playbook_on_start(self, playbook: Any) -> None:
        self.tell(Watcher.begin_playbook, playbook)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self.tell(Watcher.begin_play, play)
        if self.gatherer:
            self.gatherer.manager = play.get_variable_manager()

    def v2_runner_on_ok(self, result: Any) -> None:
        if self.gatherer:
            self.gatherer.note_result(field(result, "host").name, field(result, "task"), field(result, "result"))

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if self.gatherer:
            self.gatherer.note_failure(field(result, "host").name, field(result, "task"), bool(ignore_errors))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self.tell(Watcher.end_playbook)
        if self.gatherer:
            self.gatherer.end()
