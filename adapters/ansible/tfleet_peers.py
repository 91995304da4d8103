"""Sees which groups a host looks into, and which vars of which peers it reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.vars.hostvars import HostVars, HostVarsVars
from jinja2 import Environment, nodes
from tfleet_batch import Batch
from tfleet_recorder import Recorder, scope, within, wrap
from tfleet_tasks import ALL, is_fact, names_used_by, with_those_they_use

try:
    from ansible._internal._templating._jinja_bits import AnsibleEnvironment
except ImportError:
    from ansible.template import AnsibleEnvironment

HOSTS_OF_PLAY = {"ansible_play_hosts", "ansible_play_hosts_all"}
WHOLE_DICT = {"keys", "values", "items", "copy"}


def is_groups(value: Any) -> bool:
    return isinstance(value, dict) and "ungrouped" in value and "all" in value


def is_one_member(parent: Any, child: Any) -> bool:
    is_subscript = isinstance(parent, (nodes.Getitem, nodes.Getattr)) and parent.node is child
    return is_subscript and getattr(parent, "attr", None) not in WHOLE_DICT


class PeerWatcher:
    def __init__(self, recorder: Recorder, batch: Batch) -> None:
        self.recorder, self.batch = recorder, batch
        self.groups_read: set[str] = set()
        self.made_groups: dict[str, list[str]] = {}

    def start(self) -> None:
        wrap(HostVars, "__getitem__", self.on_peer)
        wrap(HostVars, "__contains__", self.on_peer)
        wrap(HostVars, "__iter__", self.on_all_peers)
        wrap(HostVarsVars, "__getitem__", self.on_var)
        wrap(HostVarsVars, "__contains__", self.on_var)
        wrap(HostVarsVars, "__iter__", self.on_var)
        wrap(AnsibleEnvironment, "getitem", self.on_member)
        wrap(AnsibleEnvironment, "getattr", self.on_member)
        wrap(Environment, "_generate", self.on_template)

    def note_group(self, name: Any) -> None:
        self.groups_read.add(str(name))
        self.recorder.note("group", name)

    def read_group(self, name: str) -> dict[str, list[str]]:
        """Returns the groups that `group_by` may have changed, with the members that a whole run would have."""
        self.note_group(name)
        plays = [it for it in self.batch.plays if it.may_make(name, name in self.batch.first_groups)]
        if scope.is_muted or not plays:
            return {}
        # The task has this very dict, which the inventory drops when a group changes.
        shown = self.batch.inventory.get_groups_dict()
        for play in plays:
            for group in play.groups:
                self.note_group(group)
            for peer in play.hosts:
                self.recorder.note("work", peer)
                if peer in self.batch.outside and not self.batch.supply_groups(peer):
                    self.recorder.note("lacking", peer)
        order = {host: place for play in plays for place, host in enumerate(play.hosts)}
        changed = {}
        for group, hosts in self.batch.inventory.get_groups_dict().items():
            if hosts != shown.get(group):
                changed[group] = sorted(hosts, key=lambda host: order.get(host, -1))
        self.made_groups.update(changed)
        shown.update(changed)
        return self.made_groups

    def on_template(self, call: Callable[..., Any], environment: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`groups` is a plain dict. Only a subscript can be seen as it happens, so any other use reads it all."""
        for parent in [source, *source.find_all(nodes.Node)]:
            for child in parent.iter_child_nodes():
                name = child.name if isinstance(child, nodes.Name) and child.ctx == "load" else None
                if name == "groups" and not is_one_member(parent, child):
                    self.read_group(ALL)
                elif name in HOSTS_OF_PLAY:
                    self.note_groups_of_play()
        return call(environment, source, *args, **kwargs)

    def note_groups_of_play(self) -> None:
        for play in self.batch.plays[-1:]:
            for group in play.groups:
                self.note_group(group)

    def on_member(self, call: Callable[..., Any], environment: Any, value: Any, key: Any, /) -> Any:
        if not is_groups(value):
            return call(environment, value, key)
        if key != "get":
            made = self.read_group(ALL if key in WHOLE_DICT else str(key))
            return list(made[key]) if key in made else call(environment, value, key)

        def get(name: Any, default: Any = None) -> Any:
            return self.read_group(str(name)).get(name) or value.get(name, default)

        return get

    def on_all_peers(self, call: Callable[..., Any], hostvars: Any, /) -> Any:
        self.note_group("all")
        return call(hostvars)

    def on_peer(self, call: Callable[..., Any], hostvars: Any, peer: Any, /) -> Any:
        found = call(hostvars, peer)
        if isinstance(peer, str):
            self.recorder.note("var", peer, "inventory_hostname")
        if isinstance(found, HostVarsVars):
            found.tfleet_source = (hostvars, str(peer))
        return found

    def on_var(self, call: Callable[..., Any], variables: Any, /, *key: Any) -> Any:
        if source := vars(variables).get("tfleet_source"):
            if not scope.is_muted:
                hostvars, peer = source
                self.read(hostvars, peer, variables._vars, str(key[0]) if key else ALL)
        return call(variables, *key)

    def read(self, hostvars: Any, peer: str, variables: dict[str, Any], name: str) -> None:
        names = with_those_they_use({name}, variables)
        plays = [play for play in self.batch.plays if peer in play.hosts]
        reads_facts = ALL in names or any(map(is_fact, names))
        if peer in self.batch.outside:
            has_answered = True
            if any(play.may_set(it) for play in plays for it in names):
                has_answered = self.batch.supply_vars(peer, names)
                variables.update(hostvars.raw_get(peer))
            elif reads_facts and not variables.get("ansible_facts", {}).get("gather_subset"):
                has_answered = self.batch.supply_facts(peer, self.groups_read)
                variables.update(hostvars.raw_get(peer))
            if not has_answered and (reads_facts or name not in variables):
                self.recorder.note("lacking", peer)

        for it in names:
            self.recorder.note("var", peer, it)
        if reads_facts:
            self.recorder.note("machine", peer)
        manager = hostvars._variable_manager
        set_by_tasks = {*manager._nonpersistent_fact_cache.get(peer, {}), *manager._vars_cache.get(peer, {})}
        if names & set_by_tasks or (name not in variables and any(play.loads_vars for play in plays)):
            self.recorder.note("work", peer)

    def set_once(self, task: Any, host: Any) -> None:
        """A whole run works such a `set_fact` out on the play's first host, and a batch would on its own first."""
        hosts, manager = self.batch.plays[-1].hosts, self.batch.manager
        if host.name not in hosts:
            return
        with within(is_muted=True):
            variables = manager.get_vars(play=task.get_play(), host=host, task=task)
            own, *others = [manager._hostvars.raw_get(it) for it in (host.name, hosts[0], hosts[-1])]
        names = with_those_they_use(names_used_by(task), variables)
        if not any(is_fact(it) or any(other.get(it) != own.get(it) for other in others) for it in names):
            return
        self.note_groups_of_play()
        if hosts[0] in self.batch.outside:
            self.recorder.note("work", hosts[0])
            task.args.update(self.batch.set_once_by(task, hosts[0]))
