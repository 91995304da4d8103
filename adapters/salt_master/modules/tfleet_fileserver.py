"""The fileserver backend that serves the states which `tfleet salt sync` has published. That command writes this file.

Each fleet has Salt environments of its own. Unlike `file_roots`, they come and go without a restart, and no cache
outlives a release.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import sys
from typing import Any

from tfleet_pillar_files import show_to_pillar_files
from tfleet_releases import with_minion

__opts__: Any

# Where our top file finds the project's.
PROJECTS_TOP = ".tfleet/top.sls"
NO_STATES = "tfleet-no-states.sls"


def __virtual__() -> bool:
    # Salt loads this module anew for each pillar, so only the interpreter can remember.
    if __opts__.get("__cli") == "salt-master" and not vars(sys).get("tfleet_has_noted"):
        vars(sys)["tfleet_has_noted"] = True
        note_settings()
    # Salt loads an external pillar only once its own pillar files are rendered.
    if not vars(sys).get("tfleet_shows_fleet"):
        vars(sys)["tfleet_shows_fleet"] = True
        show_to_pillar_files(values_for)
    return True


def values_for(pillar: Any) -> Any:
    data, preview = pillar.opts.get("tfleet_data"), pillar.pillar_override.get("tfleet_preview")
    return data and with_minion(data, pillar.minion_id, preview, lambda release, entry, values: values)


def note_settings() -> None:
    """Notes what the master has loaded, so that tfleet can tell when it needs a restart."""
    cache, top = __opts__["cachedir"], os.path.basename(__opts__["state_top"])
    note = {
        "pid": os.getpid(),
        "wiring": __opts__["tfleet_wiring"],
        "nodegroups": dict(__opts__["nodegroups"]),
        "state_tops": [f"{root}/{top}" for root in all_roots("file_roots")] + [f"{cache}/gitfs/refs/*/{top}"],
        "pillar_tops": [f"{root}/{top}" for root in all_roots("pillar_roots")],
    }
    note["pillar_tops"] += [f"{cache}/git_pillar/{depth}{top}" for depth in ["*/", "*/*/", "*/*/*/", "*/*/*/*/"]]
    path = f"{__opts__['sock_dir']}/tfleet.json"
    with open(os.open(f"{path}.{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(note, file, default=str)
    os.replace(f"{path}.{os.getpid()}", path)


def all_roots(setting: str) -> list[str]:
    return [root.replace("__env__", "*") for roots in __opts__[setting].values() for root in roots]


class Tree:
    """The files of one Salt environment."""

    def __init__(self, release: str, environment: str, is_alias: bool) -> None:
        self.root = f"{release}/code/states/{environment}"
        self.is_alias = is_alias
        self.special: dict[str, str] = {}
        if not is_alias:
            top = __opts__["state_top"].replace("salt://", "").lstrip("/")
            self.special = {top: f"{release}/top.sls", PROJECTS_TOP: f"{self.root}/top.sls"}
            self.special[NO_STATES] = f"{release}/{NO_STATES}"

    def is_hidden(self, name: str) -> bool:
        """An alias is there for all minions, so it has nothing that one would use without being told to."""
        return name == "top.sls" or (self.is_alias and name.startswith("_") and "/" in name)

    def find(self, name: str) -> str | None:
        name = os.path.normpath(name)
        if name.startswith(("/", "../")) or (self.is_hidden(name) and name not in self.special):
            return None
        path = self.special.get(name, f"{self.root}/{name}")
        return path if os.path.isfile(path) else None

    def names(self) -> list[str]:
        found = [os.path.join(folder, name) for folder, _, names in os.walk(self.root) for name in names]
        names = [os.path.relpath(path, self.root) for path in found]
        return [name for name in names if not self.is_hidden(name)] + [it for it in self.special if "/" not in it]


def trees() -> dict[str, Tree]:
    found = {}
    for kind in ["fleets", "previews"]:
        folder = f"{__opts__['tfleet_data']}/{kind}"
        for fleet in os.listdir(folder) if os.path.isdir(folder) else []:
            release = f"{folder}/{fleet}"
            if fleet.startswith("."):
                continue
            try:
                with open(f"{release}/environments.json", "rb") as file:
                    environments = json.load(file)
            except FileNotFoundError:
                continue
            for name, (environment, is_alias) in environments.items():
                found[name] = Tree(release, environment, is_alias)
    return found


def envs() -> list[str]:
    return sorted(trees())


def find_file(path: str, saltenv: str = "base", **kwargs: Any) -> dict[str, Any]:
    tree = trees().get(saltenv)
    found = tree.find(path) if tree else None
    if not found:
        return {"path": "", "rel": ""}
    # The files are private here. `keep_mode` gets what git would have made of them.
    mode, *others = os.stat(found)
    return {"path": found, "rel": path, "stat": [0o100755 if mode & 0o100 else 0o100644, *others]}


def serve_file(load: Any, found: Any) -> dict[str, Any]:
    with open(found["path"], "rb") as file:
        file.seek(load["loc"])
        data = file.read(__opts__["file_buffer_size"])
    if data and load.get("gzip"):
        return {"dest": found["rel"], "data": gzip.compress(data, load["gzip"]), "gzip": load["gzip"]}
    return {"dest": found["rel"], "data": data}


def file_hash(load: Any, found: Any) -> dict[str, str]:
    with open(found["path"], "rb") as file:
        digest = hashlib.new(__opts__["hash_type"], file.read())
    return {"hash_type": __opts__["hash_type"], "hsum": digest.hexdigest()}


def file_list(load: Any) -> list[str]:
    tree = trees().get(load["saltenv"])
    return tree.names() if tree else []


def dir_list(load: Any) -> list[str]:
    folders = set()
    for name in file_list(load):
        while name := os.path.dirname(name):
            folders.add(name)
    return sorted(folders)
