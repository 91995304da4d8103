"""Sees the files that a playbook run opens, the folders that it lists, and the paths that it looks for."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from typing import Any

import ansible
from ansible import constants
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import lookup_loader
from jinja2 import FileSystemLoader
from tfleet_recorder import EVERYONE, Recorder, run_within, scope, within, wrap
from tfleet_tasks import action_of

LISTINGS = {"os.listdir", "os.scandir"}
STARTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"}
EVENTS = {"open", *LISTINGS, *STARTS}
LOADERS_SEARCHES = ["path_exists", "is_file", "is_directory", "list_directory", "path_dwim_relative", "find_vars_files"]
SEARCH_PATHS = re.compile(r"COLLECTIONS_PATHS|DEFAULT_(ROLES|MODULE|MODULE_UTILS|\w+_PLUGIN)_PATH")
PLUGIN_FOLDER = re.compile(r"/(library|module_utils|\w+_plugins)$")
COLLECTION = re.compile(r"/ansible_collections/\w+/\w+(?=/)")
INSTALLED = re.compile(r"/(site|dist)-packages(/|$)")

PROGRAMS = {"command", "shell", "raw", "script", "expect", "make"}
# They run inside Ansible, where their reads are seen, or only write what they name.
WITHOUT_HIDDEN_READS = {"assert", "debug", "fail", "set_fact", "include_vars", "copy", "template", "fetch"} | {
    *("file", "lineinfile", "blockinfile", "replace", "tempfile")
}


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)


def is_below(path: str, folders: tuple[str, ...]) -> bool:
    return (path + "/").startswith(folders)


class FileWatcher:
    def __init__(self, recorder: Recorder, repository: str) -> None:
        self.recorder = recorder
        self.parsed: set[str] = set()
        self.repository = (repository + "/",)
        names = filter(SEARCH_PATHS.fullmatch, dir(constants))
        searched = [folder for name in names for folder in getattr(constants, name) or []]
        # Elsewhere a file counts only if the user's code names it, since libraries read this computer's own.
        self.roots = tuple(os.path.abspath(folder) + "/" for folder in [repository, *searched])
        own = [sysconfig.get_path("stdlib"), ansible.__path__[0], constants.DEFAULT_LOCAL_TMP, "/dev", "/proc"]
        own.append(constants.CACHE_PLUGIN_CONNECTION)
        self.ignored = tuple(os.path.abspath(os.path.expanduser(folder)) + "/" for folder in own if folder)

    def start(self) -> None:
        sys.addaudithook(self.audit)
        wrap(os, "stat", self.on_search)
        wrap(os, "readlink", self.on_search)
        for name in [*LOADERS_SEARCHES, "_get_file_contents"]:
            wrap(DataLoader, name, run_within(is_named=True))
        wrap(DataLoader, "path_dwim_relative_stack", self.on_find)
        wrap(DataLoader, "load_from_file", self.on_load)
        wrap(DataLoader, "get_real_file", self.on_use)
        wrap(FileSystemLoader, "get_source", run_within(is_named=True))
        wrap(ActionBase, "_transfer_file", self.on_transfer)
        wrap(ActionBase, "run", self.on_action)
        wrap(lookup_loader, "get", self.on_lookup)
        wrap(type(os.environ), "__getitem__", self.on_variable)

    def note(self, use: str, path: Any, read_at: float | None = None) -> None:
        if scope.is_muted or isinstance(path, int):
            return
        path = os.path.abspath(os.fsdecode(path or "."))
        if is_below(path, self.ignored) or INSTALLED.search(path):
            return
        if "/__pycache__/" in path and path.endswith(".pyc"):
            self.note_plugin(importlib.util.source_from_cache(path))
        elif use == "bytes" and path.endswith(".py") and "/module_utils/" in path:
            self.note_plugin(path)
        elif scope.is_named or self.is_of_task(path):
            self.recorder.note(use, path, time=read_at)
            self.note_other_places(path)

    def is_of_task(self, path: str) -> bool:
        """Ansible opens a file of YAML once more to quote it in a warning."""
        is_parsed = path in self.parsed or "/group_vars/" in path or "/host_vars/" in path
        return is_below(path, self.roots) and not self.recorder.is_main_process() and not is_parsed

    def note_plugin(self, path: str) -> None:
        """Ansible reads it once, for whichever host needs it first."""
        if is_below(path, self.roots) and not is_below(path, self.ignored) and not INSTALLED.search(path):
            self.recorder.note_for(EVERYONE, "bytes", path)

    def note_other_places(self, path: str) -> None:
        """Where another plugin or collection of the same name would be found first."""
        if PLUGIN_FOLDER.search(path):
            self.recorder.note("listing", path)
        if collection := COLLECTION.search(path):
            for folder in constants.COLLECTIONS_PATHS:
                self.recorder.note("presence", os.path.abspath(folder) + collection[0])

    def note_imports(self) -> None:
        for module in list(sys.modules.values()):
            if (path := getattr(module, "__dict__", {}).get("__file__")) and path.endswith(".py"):
                self.note_plugin(os.path.abspath(path))

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in EVENTS or scope.is_muted:
            return
        if event in LISTINGS:
            self.note("listing", arguments[0])
        elif event in STARTS:
            self.note_program()
        elif not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_DIRECTORY):
            self.note(scope.use, arguments[0], time.time())
        elif scope.plugin and not isinstance(arguments[0], int):
            # A lookup may make the file whose content it returns, as `password` does.
            self.note("made", arguments[0])

    def is_users_code(self, file: str) -> bool:
        return is_below(file, self.roots) and "/tfleet_" not in file and not INSTALLED.search(file)

    def on_variable(self, call: Callable[..., Any], environment: Any, name: Any, /) -> Any:
        frame = sys._getframe(1).f_back
        while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        if frame and self.is_users_code(frame.f_code.co_filename):
            self.recorder.note("variable", os.fsdecode(name))
        return call(environment, name)

    def note_program(self) -> None:
        cause, frame = scope.plugin, sys._getframe().f_back
        while frame and not cause:
            file = frame.f_code.co_filename
            if self.is_users_code(file):
                cause = f"the plugin {os.path.basename(file)}"
            frame = frame.f_back
        if cause:
            self.recorder.note("unwatched", f"{cause} starts a program")

    def on_search(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if args and kwargs.get("dir_fd") is None:
            self.note("presence", args[0])
        return call(*args, **kwargs)

    def on_find(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with within(is_named=True):
            found = call(*args, **kwargs)
        self.roots += (os.path.abspath(found) + "/",)
        return found

    def on_load(self, call: Callable[..., Any], loader: Any, /, file_name: str, *args: Any, **kwargs: Any) -> Any:
        """The loader keeps what it has parsed, so a second host opens nothing."""
        with within(is_named=True, use="playbook" if scope.use == "playbook" else "data"):
            path = loader.path_dwim(file_name)
            self.parsed.add(path)
            self.note(scope.use, path, time.time())
            return call(loader, file_name, *args, **kwargs)

    def on_use(self, call: Callable[..., Any], loader: Any, /, file_path: str, *args: Any, **kwargs: Any) -> Any:
        with within(is_named=True):
            self.note(scope.use, loader.path_dwim(os.fsdecode(file_path or "")), time.time())
            return call(loader, file_path, *args, **kwargs)

    def on_transfer(self, call: Callable[..., Any], action: Any, /, local_path: str, remote_path: str) -> Any:
        self.note("bytes", local_path, time.time())
        with within(is_muted=True):
            return call(action, local_path, remote_path)

    def on_action(self, call: Callable[..., Any], action: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A module that runs on this computer is a process of its own, whose reads are not seen."""
        task, name = action._task, action_of(action._task)
        variables = kwargs.get("task_vars") or (args[1] if len(args) > 1 else None) or {}
        is_own_host = variables.get("ansible_connection") == "local" and not task.delegate_to
        is_own_host &= variables.get("inventory_hostname") not in constants.LOCALHOST
        is_here = getattr(action._connection, "transport", "") in ("local", "mitogen_local") and not is_own_host
        if is_here and name in PROGRAMS:
            self.recorder.note("unwatched", f"a `{name}` task runs on this computer")
        elif name == "synchronize" or (is_here and name not in WITHOUT_HIDDEN_READS):
            self.note_arguments(action)
        if task.delegate_to and not is_here:
            self.recorder.note("machine", task.delegate_to)
        return call(action, *args, **kwargs)

    def note_arguments(self, action: Any) -> None:
        values = [value for key, value in action._task.args.items() if key != "dest"]
        folders = [action._loader.get_basedir(), *(f"{it}/files" for it in action._task.get_search_path())]
        for text in filter(None, texts_in(values)):
            for path in (os.path.abspath(os.path.join(folder, text)) for folder in folders):
                if is_below(path, self.repository) and os.path.lexists(path):
                    self.recorder.note("tree", path)

    def on_lookup(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        lookup = call(*args, **kwargs)
        if lookup is None or isinstance(lookup, type):
            return lookup
        package, _, name = type(lookup).__module__.rpartition(".")
        is_builtin = package == "ansible.plugins.lookup"

        def run(call: Callable[..., Any], /, terms: Any, *args: Any, **kwargs: Any) -> Any:
            if is_builtin and name == "env":
                for term in texts_in(list(terms)):
                    self.recorder.note("variable", term.strip().partition(" ")[0])
            elif is_builtin and name == "inventory_hostnames":
                self.recorder.note("group", "*")
            with within(plugin=f"the lookup `{name}`", is_named=is_builtin and name in ("password", "fileglob")):
                return call(terms, *args, **kwargs)

        wrap(lookup, "run", run)
        return lookup
