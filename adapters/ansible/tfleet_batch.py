"""Gives a batch what a whole run has: all hosts of each play, and the facts, vars and groups of those outside it."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.release import __version__
from ansible.vars.manager import VariableManager
from tfleet_gatherer import FACTS, GATHERING, MADE_GROUPS, RESULTS, file_of
from tfleet_recorder import within, wrap
from tfleet_tasks import PlayOutline

VERSION = tuple(int(part) for part in __version__.split(".")[:2])

Found = dict[str, Any]


def names_of(inventory: Any, pattern: Any, *, whole: bool) -> list[str]:
    return [host.name for host in inventory.get_hosts(pattern, ignore_limits=whole, ignore_restrictions=True)]


class Batch:
    def __init__(self, given: dict[str, Any], is_gathering: bool) -> None:
        self.folder = Path(given["gathered"])
        self.other_batches = set(given["other_batches"])
        self.own_limit: str | None = given["own_limit"]
        self.plugins_environment: dict[str, str] = given["environment"]
        self.is_gathering = is_gathering
        self.manager: Any = None
        self.inventory: Any = None
        self.first_groups: set[str] = set()
        self.outside: set[str] = set()
        # The plays so far. The last is running.
        self.plays: list[PlayOutline] = []
        self.hosts_of_plays: dict[str, list[str]] = {}

    def start(self) -> None:
        wrap(VariableManager, "_get_magic_variables", self.with_other_batches)

    def begin_play(self, play: Any, groups: list[str]) -> None:
        self.manager = play.get_variable_manager()
        self.inventory = inventory = self.manager._inventory
        self.first_groups = self.first_groups or set(inventory.groups)
        if not self.is_gathering:
            self.outside = {*names_of(inventory, "all", whole=True)} - {*names_of(inventory, "all", whole=False)}
        hosts = names_of(inventory, play.hosts, whole=True)
        self.plays.append(PlayOutline(play, hosts, groups))
        left_out = self.outside - self.other_batches
        if self.own_limit and not self.own_limit.startswith("@"):
            left_out |= self.outside - {*names_of(inventory, self.own_limit, whole=True)}
        self.hosts_of_plays[play._uuid] = [host for host in hosts if host not in left_out]

    def with_other_batches(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As under `serial`, where only `ansible_play_batch` is the batch."""
        variables, play = call(*args, **kwargs), kwargs.get("play")
        if play and self.outside and (hosts := self.hosts_of_plays.get(play._uuid)):
            variables["ansible_play_hosts_all"] = list(hosts)
            variables["ansible_play_hosts"] = [host for host in hosts if host not in play._removed_hosts]
        return variables

    def supply_facts(self, peer: str, groups_read: set[str]) -> bool:
        """Like the next two, it is for a host outside the batch, and returns False if that did not answer."""
        # A loop over a group will ask for the others next.
        groups = [hosts for name, hosts in self.inventory.get_groups_dict().items() if name in groups_read]
        found = self.look_up(FACTS, peer, {host for hosts in groups if peer in hosts for host in hosts} & self.outside)
        if found and found["facts"]:
            self.manager.set_host_facts(peer, as_text(found["facts"]))
        return found is not None

    def supply_vars(self, peer: str, names: set[str]) -> bool:
        if not (found := self.results_of(peer)):
            return False
        for name in names.intersection(found["unknown"]):
            raise AnsibleError(
                f"`{name}` follows from a task's result on {peer}, which is outside this batch. "
                "Work it out from facts and vars, or delegate that task with `delegate_facts`"
            )
        self.join_groups(peer, found)
        self.manager.set_host_facts(peer, as_text(found["facts"]))
        self.manager.set_nonpersistent_facts(peer, as_text(found["vars"]))
        return True

    def supply_groups(self, peer: str) -> bool:
        if not (found := self.results_of(peer)):
            return False
        if MADE_GROUPS in found["unknown"]:
            raise AnsibleError(
                f"`group_by` uses a task's result on {peer}, which is outside this batch. "
                "Work its key out from facts and vars, or declare the group in the fleet"
            )
        self.join_groups(peer, found)
        return True

    def join_groups(self, peer: str, found: Found) -> None:
        for group in found["groups"]:
            self.inventory.add_group(group)
            if group != "all":
                self.inventory.add_host(peer, group=group)

    def set_once_by(self, task: Any, first_host: str) -> dict[str, Any]:
        """What a `set_fact` with `run_once` sets in a whole run, as far as that can be worked out."""
        found = self.results_of(first_host) or {"set_once": {}}
        values = found["set_once"].get(task.get_path(), {})
        known: dict[str, Any] = as_text({name: it for name, it in values.items() if name not in found["unknown"]})
        return known

    def results_of(self, peer: str) -> Found | None:
        """A peer's vars may follow from those of any other host."""
        return self.look_up(RESULTS, peer, {host for play in self.plays for host in play.hosts})

    def look_up(self, kind: str, peer: str, together_with: set[str]) -> Found | None:
        folder = self.folder / kind
        with within(is_muted=True), open(self.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not file_of(folder, peer).exists():
                self.gather(folder, {peer, *together_with})
            found: Found | None = json.loads(file_of(folder, peer).read_text())
        return found

    def gather(self, folder: Path, hosts: set[str]) -> None:
        """The same command runs once more without its work, so each play logs in and gathers in its own way."""
        folder.mkdir(exist_ok=True)
        (folder / "limit").write_text("".join(f"{host}\n" for host in hosts))
        command = [sys.executable, *sys.argv, "--check", f"--limit=@{os.path.relpath(folder)}/limit"]
        environment = {**os.environ, **(self.plugins_environment if folder.name == RESULTS else {})}
        environment[GATHERING] = str(folder)
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True
        )
        if not (folder / "ended").exists():
            raise AnsibleError(
                f"the facts of the hosts outside this batch could not be gathered (exit {done.returncode}). "
                "If the playbook prompts, give the answer in a file or a var"
            )
        (folder / "ended").unlink()


def as_text(facts: Any) -> Any:
    """Before ansible-core 2.19, any text that is not marked may be taken for a template."""
    if VERSION >= (2, 19):
        return facts
    from ansible.utils.unsafe_proxy import wrap_var

    return wrap_var(facts)
