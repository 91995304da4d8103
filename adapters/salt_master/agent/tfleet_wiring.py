"""Adds tfleet's two modules to a master's settings, without editing any file of the user's.

Salt merges the lists and maps of the files in master.d with each other, but lets them replace those of the main file
(`master_config`, 3006 to 3008). So one file of ours sorts first and brings the main file into that merge, and another
sorts last and adds our entries.
"""

from __future__ import annotations

import hashlib
import json
import os
import pwd
from typing import Any

import tfleet_settings
from tfleet_settings import FIRST, LAST
from tfleet_store import Store, names_in, read, replace
from tfleet_talk import Refusal

EXTENDED = ["ext_pillar", "fileserver_backend", "module_dirs", "nodegroups"]
HEADING = "# `tfleet salt sync` writes this file."
INCLUSION = f"{HEADING} It keeps {LAST} from hiding the lists of ../master.\ninclude: [../master]\n"


def wire(config_dir: str, wiring: str, modules: dict[str, str]) -> None:
    opts = tfleet_settings.master_options(config_dir)
    main, others = tfleet_settings.own_settings(config_dir)
    copied = copy_of_main(config_dir, main, others)
    install(config_dir, modules)
    give_store_to(config_dir, str(opts["user"]))
    if copied is None:
        replace(f"{config_dir}/master.d/{FIRST}", INCLUSION, 0o644)
    else:
        write_copy(config_dir, copied)
    has_backends = "fileserver_backend" in main or "fileserver_backend" in others
    replace(f"{config_dir}/master.d/{LAST}", additions(config_dir, has_backends, copied), 0o644)

    settings = tfleet_settings.ask_salt(config_dir, wiring)
    if not settings["wiring"]:
        raise Refusal(
            f"Salt does not take {config_dir}/master.d/{LAST} into account",
            f"leave `default_include` as it was, and move {', '.join(EXTENDED)} out of the files that `include` names",
        )
    replace(f"{config_dir}/{tfleet_settings.KEPT}", json.dumps(settings), 0o644)


def wire_ahead(config_dir: str, wiring: str, modules: dict[str, str]) -> None:
    """A master that is installed or started later then needs no restart."""
    drop_ins = set(names_in(f"{config_dir}/master.d")) - {FIRST, LAST}
    if os.path.exists(f"{config_dir}/master") or drop_ins:
        wire(config_dir, wiring, modules)
        return
    install(config_dir, modules)
    replace(f"{config_dir}/master.d/{FIRST}", INCLUSION, 0o644)
    replace(f"{config_dir}/master.d/{LAST}", additions(config_dir, has_backends=False, copied=None), 0o644)


def copy_of_main(config_dir: str, main: dict[str, Any], others: dict[str, Any]) -> dict[str, Any] | None:
    """What must be repeated of the main file, where to include all of it would change a setting."""
    import salt.utils.data

    in_both = [key for key in main if key in others and main[key] != others[key]]
    would_merge = any(isinstance(main[key], (list, dict)) for key in main if key in others)
    would_win = bool(in_both) and any(name < FIRST for name in names_in(f"{config_dir}/master.d"))
    has_listed_nodegroups = isinstance(main.get("nodegroups"), list)
    if not (would_merge or would_win or has_listed_nodegroups or main.get("include")):
        return None
    copied = {key: main[key] for key in EXTENDED if main.get(key) and key not in others}
    if isinstance(copied.get("nodegroups"), list):
        copied["nodegroups"] = dict(salt.utils.data.repack_dictlist(copied["nodegroups"]))
    return copied


def write_copy(config_dir: str, copied: dict[str, Any]) -> None:
    """It may hold a password, so it is as private as the file that it comes from."""
    import salt.utils.yaml

    heading = f"{HEADING} It repeats what {LAST} would hide of ../master. Sync again after you edit that.\n"
    path, main = f"{config_dir}/master.d/{FIRST}", os.stat(f"{config_dir}/master")
    replace(path, heading + salt.utils.yaml.safe_dump(copied, default_flow_style=False))
    if os.geteuid() == 0:
        os.chown(path, main.st_uid, main.st_gid)
    os.chmod(path, main.st_mode & 0o666)


def additions(config_dir: str, has_backends: bool, copied: dict[str, Any] | None) -> str:
    entries = {
        "module_dirs": [f"{config_dir}/tfleet/modules"],
        "ext_pillar": [{"tfleet_published": {}}],
        "fileserver_backend": ["tfleet"] if has_backends else ["roots", "tfleet"],
        "include": [tfleet_settings.nodegroup_files(config_dir)],
        "tfleet_data": Store(config_dir).root,
        # A running master tells which it has loaded, and needs a restart for any other.
        "tfleet_wiring": hashlib.sha256(repr(copied).encode()).hexdigest()[:12] if copied else "1",
    }
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in entries.items()]
    return f"{HEADING}\n" + "".join(lines)


def install(config_dir: str, modules: dict[str, str]) -> None:
    public = os.umask(0o022)
    os.makedirs(f"{config_dir}/master.d", exist_ok=True)
    for name, source in modules.items():
        path = f"{config_dir}/tfleet/modules/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace(path, source, 0o644)
    os.umask(public)
    # The settings may be in git, as with etckeeper, and the pillars must not follow them there.
    if read(f"{config_dir}/tfleet/.gitignore") is None:
        replace(f"{config_dir}/tfleet/.gitignore", "*\n", 0o644)


def give_store_to(config_dir: str, user: str) -> None:
    root = Store(config_dir).root
    try:
        owner = pwd.getpwnam(user)
    except KeyError:
        raise Refusal(f"the master's user `{user}` does not exist", f"correct `user` in {config_dir}/master") from None
    os.makedirs(root, mode=0o700, exist_ok=True)
    if os.geteuid() == 0 and os.stat(root).st_uid != owner.pw_uid:
        for folder, folders, files in os.walk(root, topdown=False):
            for name in folders + files:
                os.lchown(f"{folder}/{name}", owner.pw_uid, owner.pw_gid)
        os.lchown(root, owner.pw_uid, owner.pw_gid)
