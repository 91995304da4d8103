"""The master's settings, as Salt reads them. Importing Salt takes half a second, so its answer is kept."""

from __future__ import annotations

import json
import os
import sys

from tfleet_store import names_in, read
from tfleet_talk import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEPT = "tfleet/settings.json"
FIRST, LAST = "00-tfleet.conf", "zz-tfleet.conf"


def load(config_dir: str, wiring: str) -> Any:
    """`wiring` names the modules of this tfleet."""
    kept = json.loads(read(f"{config_dir}/{KEPT}") or "null")
    if kept and kept["signature"] == signature(config_dir, wiring, kept["sources"]):
        return {**kept, "is_kept": True}
    return {**ask_salt(config_dir, wiring), "is_kept": False}


def signature(config_dir: str, wiring: str, sources: list[str]) -> list[Any]:
    """What the answer depends on. A folder's time tells of the files that come and go in it."""
    drop_ins = [f"{config_dir}/master.d/{name}" for name in names_in(f"{config_dir}/master.d")]
    parts: list[Any] = [wiring, sys.executable, config_dir]
    for path in [f"{config_dir}/master", *drop_ins, *sources]:
        status = os.stat(path) if os.path.exists(path) else None
        parts.append([path, status and [status.st_ino, status.st_size, status.st_ctime_ns]])
    return parts


def find_salt() -> bool:
    """Makes it importable too. Python starts without its packages, which the quick commands do not need."""
    import importlib.util

    if "site" not in sys.modules:
        importlib.import_module("site").main()
    return importlib.util.find_spec("salt") is not None


def master_options(config_dir: str) -> Any:
    if not find_salt():
        raise Refusal(
            f"Salt is not installed for {sys.executable}",
            "install salt-master, as a step with `salt_ssh = true` can, or name its Python as `python` under "
            "[salt.master]",
        )
    if not os.path.isdir(config_dir):
        raise Refusal(f"{config_dir} does not exist", "correct `config_dir` under [salt.master]")
    import salt.config

    try:
        return salt.config.master_config(f"{config_dir}/master", exit_on_config_errors=True)
    except SystemExit:
        # Salt's own words quote the file, which may hold a password.
        hint = f"fix `master` or the file in master.d that `salt-key -c {config_dir}` names"
        raise Refusal(f"Salt cannot read the settings in {config_dir}", hint) from None


def ask_salt(config_dir: str, wiring: str) -> dict[str, Any]:
    import glob

    opts = master_options(config_dir)
    import salt.config
    import salt.version

    if opts.get("keys.cache_driver", "localfs_key") != "localfs_key":
        raise Refusal("the master does not keep its keys in files", "tfleet needs `keys.cache_driver: localfs_key`")
    sources = [salt.version.__file__, *glob.glob(f"{config_dir}/tfleet/modules/*/*.py")]
    for pattern in own_includes(opts):
        pattern = os.path.join(config_dir, pattern)
        sources += glob.glob(pattern)
        if os.path.dirname(pattern) != config_dir:
            sources.append(os.path.dirname(pattern))
    return {
        "signature": signature(config_dir, wiring, sources),
        "sources": sources,
        "version": salt.version.__version__,
        "user": opts["user"],
        "pki_dir": opts["cluster_pki_dir"] if opts.get("cluster_id") else opts["pki_dir"],
        "sock_dir": opts["sock_dir"],
        "job_cache": f"{opts['cachedir']}/jobs" if opts["job_cache"] else None,
        "event_port": opts["tcp_master_pub_port"] if opts["ipc_mode"] == "tcp" else None,
        "accepts_anyone": opts["auto_accept"] or opts["open_mode"],
        "caches_pillars": bool(opts["pillar_cache"]),
        "own_nodegroups": own_nodegroups(config_dir, opts),
        "wiring": opts.get("tfleet_wiring") if is_wired(opts) else None,
    }


def own_settings(config_dir: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the main file, and those of the user's files in master.d."""
    import glob

    import salt.config

    def merged(paths: list[str]) -> Any:
        return salt.config.include_config([glob.escape(path) for path in paths], config_dir, verbose=False)

    main = salt.config.load_config(f"{config_dir}/master", "TFLEET_NO_SUCH_VARIABLE", f"{config_dir}/master")
    names = [name for name in names_in(f"{config_dir}/master.d") if name.endswith(".conf")]
    return main, merged([f"{config_dir}/master.d/{name}" for name in names if name not in [FIRST, LAST]])


def own_nodegroups(config_dir: str, opts: Any) -> list[str]:
    """With those that a fleet's group of the same name hides, because they came later."""
    import salt.config

    ours = salt.config.include_config(nodegroup_files(config_dir), config_dir, verbose=False).get("nodegroups", {})
    names = {name for name in opts["nodegroups"] if name not in ours}
    main, others = own_settings(config_dir)
    written = others.get("nodegroups", main.get("nodegroups")) or {}
    for entry in written if isinstance(written, list) else [written]:
        names.update(entry)
    return sorted(map(str, names))


def nodegroup_files(config_dir: str) -> str:
    import glob

    return f"{glob.escape(config_dir)}/tfleet/data/fleets/*/nodegroups.conf"


def own_includes(opts: Any) -> list[str]:
    patterns = opts.get("include") or []
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return [os.path.expanduser(it) for it in patterns if "/tfleet/data/" not in it and it != "../master"]


def is_wired(opts: Any) -> bool:
    has_pillar = any("tfleet_published" in entry for entry in opts.get("ext_pillar") or [])
    has_modules = any(folder.endswith("/tfleet/modules") for folder in opts["module_dirs"])
    return has_pillar and has_modules and "tfleet" in opts["fileserver_backend"]
