"""Whether the master runs, and whether it has loaded what is on its disk."""

from __future__ import annotations

import _socket
import json
import os

from tfleet_store import Store, names_in, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_running(settings: Any) -> bool:
    port = settings["event_port"]
    bus = _socket.socket(_socket.AF_INET if port else _socket.AF_UNIX)
    try:
        return bus.connect_ex(("127.0.0.1", port) if port else f"{settings['sock_dir']}/master_event_pub.ipc") == 0
    except OSError:
        # The path is too long for a socket, so no master listens there.
        return False
    finally:
        bus.close()


def loaded(settings: Any) -> Any:
    """What our fileserver noted when the running master started. `None` if the master started without it."""
    note = json.loads(read(f"{settings['sock_dir']}/tfleet.json") or "null")
    try:
        if note:
            os.kill(note["pid"], 0)
    except (ProcessLookupError, PermissionError):
        return None
    return note


def has_loaded_wiring(settings: Any) -> bool:
    note = loaded(settings)
    return bool(note) and note["wiring"] == settings["wiring"]


def reason_to_restart(store: Store, settings: Any, fleet: str, uses_masters_states: bool) -> str | None:
    """For a master that runs."""
    if not has_loaded_wiring(settings):
        return "it started before tfleet last changed its settings"
    note = loaded(settings)
    now = nodegroups_of(store, fleet)
    changed = [name for name in now if note["nodegroups"].get(name) != now[name]]
    gone = set(note["nodegroups"]) - set(now) - set(settings["own_nodegroups"])
    for other in names_in(store.path("fleets")) if gone else []:
        gone -= set(nodegroups_of(store, other))
    changed += sorted(gone)
    if changed:
        for top in own_top_files(note, uses_masters_states):
            used = [name for name in changed if f"N@{name}" in top or ("nodegroup" in top and name in top)]
            if used:
                return f"its own top files use the nodegroup `{used[0]}`, whose hosts have changed"
    return None


def nodegroups_of(store: Store, fleet: str) -> Any:
    return json.loads(read(store.path("fleets", fleet, "nodegroups.conf")) or "{}").get("nodegroups", {})


def own_top_files(note: Any, with_states: bool) -> list[str]:
    """Those get their nodegroups from the running master. The top files that tfleet publishes do not."""
    import glob

    patterns = note["pillar_tops"] + (note["state_tops"] if with_states else [])
    return [read(path) or "" for pattern in patterns for path in glob.glob(pattern)]


def restart(config_dir: str, settings: Any, fleet: str) -> bool:
    """Restarts the system's service, unless that might be another master, or would disturb other minions."""
    import shutil
    import subprocess

    ours = set((read(Store(config_dir).path("fleets", fleet, "names")) or "").split("\n"))
    if config_dir != "/etc/salt" or not ours.issuperset(names_in(f"{settings['pki_dir']}/minions")):
        return False
    if os.path.isdir("/run/systemd/system"):
        status, command = ["systemctl", "is-active", "salt-master"], ["systemctl", "restart", "salt-master"]
    else:
        service = shutil.which("service", path="/usr/sbin:/sbin") or "false"
        status, command = [service, "salt-master", "status"], [service, "salt-master", "restart"]
    quiet = subprocess.DEVNULL
    os.umask(0o022)
    return all(subprocess.call(it, stdin=quiet, stdout=quiet, stderr=quiet) == 0 for it in [status, command])
