"""Tells tfleet how Ansible would log in to some hosts, and ends the run before any task.

Ansible's own variable manager, templates and settings give each value, so its order of precedence is never copied.
"""

import json
import os
import sys
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.inventory.helpers import sort_groups
from ansible.parsing.vault import is_encrypted_file
from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import connection_loader
from ansible.template import Templar

OPTIONS = (
    *("host", "port", "remote_user", "private_key_file", "private_key", "password"),
    *("ssh_args", "ssh_common_args", "ssh_extra_args"),
)
DEFAULTS_OF_FLAGS = {"private_key_file": "DEFAULT_PRIVATE_KEY_FILE", "remote_user": "DEFAULT_REMOTE_USER"}
CONNECTION = "ansible_connection"
KEYWORDS = ("remote_user", "port")


def is_vault(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(is_encrypted_file(file))


class Observer:
    def __init__(self, play: Any, question: dict[str, Any]) -> None:
        self.play = play
        self.manager = play.get_variable_manager()
        self.inventory = self.manager._inventory
        self.loader = play.get_loader()
        self.locked: set[str] = set()
        self.unreadable = "its variables"
        self.loader.set_basedir(question["playbook_dir"])
        self.load = self.loader.load_from_file
        self.loader.load_from_file = self.load_unless_locked
        sources = [source for source in self.inventory._sources if os.path.exists(source)]
        self.folders = [source if os.path.isdir(source) else os.path.dirname(source) for source in sources]
        self.folders.append(question["playbook_dir"])
        self.plugin = connection_loader.get("ssh", class_only=True)._load_name
        self.definitions = constants.config.get_configuration_definitions("connection", self.plugin)
        self.options = [option for option in OPTIONS if option in self.definitions]
        self.names = {var["name"] for option in self.options for var in self.definitions[option].get("vars", [])}

    def load_unless_locked(self, path: str, *arguments: Any, **options: Any) -> Any:
        """Most vaults hold nothing that a login needs, so one that stays shut is only reported."""
        try:
            return self.load(path, *arguments, **options)
        except AnsibleError:
            if not is_vault(path):
                self.unreadable = str(path)
                raise
            self.locked.add(str(path))
            return {}

    def files_of(self, kind: str, names: list[str]) -> list[tuple[str, Any]]:
        """Each file with its content, weakest first."""
        folders = [os.path.join(folder, kind) for folder in self.folders]
        paths = [path for folder in folders for name in names for path in self.loader.find_vars_files(folder, name)]
        return [(str(path), self.loader.load_from_file(path) or {}) for path in paths]

    def of_host(self, host: Any) -> dict[str, Any]:
        variables = self.manager.get_vars(play=self.play, host=host)
        groups = [group.name for group in sort_groups(host.get_groups()) if group.name != "all"]
        group_files = self.files_of("group_vars", ["all"]) + self.files_of("group_vars", groups)
        files = group_files + self.files_of("host_vars", [host.name])
        templar = Templar(loader=self.loader, variables=variables)
        answer: dict[str, Any] = {"options": {}, "errors": {}, "files": {}}
        values = {}
        for name in {*self.names, CONNECTION} & set(variables):
            for path, content in files:
                if name in content and is_same(content[name], variables[name]):
                    answer["files"][name] = path
        for name in {*self.names, CONNECTION} & set(variables):
            try:
                value = templar.template(variables[name])
                if value is not None and not str(value).startswith("__omit_place_holder__"):
                    values[name] = str(value)
            except Exception as error:
                if "Omitted" not in type(error).__name__:
                    answer["errors"][name] = str(error)
        answer["connection"] = values.pop(CONNECTION, constants.DEFAULT_TRANSPORT)
        keywords = {}
        for name in set(KEYWORDS) & set(self.play._ds):
            try:
                keywords[name] = templar.template(self.play._ds[name])
            except AnsibleError as error:
                answer["errors"][name] = str(error)
        for option in self.options:
            value, origin = constants.config.get_config_value_and_origin(
                option, plugin_type="connection", plugin_name=self.plugin, keys=keywords, variables=values
            )
            # The command line takes its defaults from the settings, and so gets the credit for them.
            if str(origin).startswith("cli") and option in DEFAULTS_OF_FLAGS:
                default, own_origin = constants.config.get_config_value_and_origin(DEFAULTS_OF_FLAGS[option])
                origin = own_origin if default == value else origin
            if value not in (None, ""):
                answer["options"][option] = {"value": str(value), "origin": str(origin)}
        return answer


def is_same(one: Any, other: Any) -> bool:
    """Comparing an encrypted value opens it, which may fail."""
    try:
        return bool(one is other or one == other)
    except AnsibleError:
        return False


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "tfleet_logins"

    def v2_playbook_on_play_start(self, play: Any) -> None:
        with open(os.environ["TFLEET_ANSIBLE_QUESTION"], encoding="utf-8") as file:
            question = json.load(file)
        observer = Observer(play, question)
        hosts = [observer.inventory.hosts[name] for name in question["hosts"] if name in observer.inventory.hosts]
        answer: dict[str, Any]
        try:
            answer = {"hosts": {host.name: observer.of_host(host) for host in hosts}, "locked": sorted(observer.locked)}
        except AnsibleError as error:
            # The later lines quote the file.
            answer = {"failure": f"{observer.unreadable}: {str(error).splitlines()[0]}"}
        print(f"\ntfleet-logins:{json.dumps(answer)}", flush=True)
        sys.exit(0)
