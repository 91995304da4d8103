"""The agent's commands. tfleet sends the agent along with each, so the two are always of one version."""

from __future__ import annotations

import os
import pwd
import sys
import time

import tfleet_daemon
import tfleet_fingerprints
import tfleet_settings
from tfleet_store import Store, names_in, read, remove, replace
from tfleet_talk import Refusal, read_request, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main() -> None:
    os.umask(0o077)
    request = read_request()
    request["config_dir"] = os.path.abspath(request["config_dir"])
    commands = {it.__name__: it for it in [observe, is_running, wire, wire_ahead, publish, restart]}
    try:
        if request["command"] in commands:
            answer = commands[request["command"]](request)
        else:
            settings, store = enter(request)
            answer = sys.modules["tfleet_work"].serve(request, settings, store)
        say("done", answer)
    except Refusal as refusal:
        say("refusal", {"message": str(refusal), "hint": refusal.hint})
    except OSError as error:
        say("refusal", {"message": str(error), "hint": "fix that on the master, and run this again"})
    # Salt's clients would spend seconds on closing their connections.
    os._exit(0)


def enter(request: Any) -> tuple[Any, Store]:
    """Becomes the master's user, as Salt's own commands do, so that the master can read all that we write."""
    settings = tfleet_settings.load(request["config_dir"], request["wiring"])
    if os.geteuid() == 0 and settings["user"] != "root":
        user = pwd.getpwnam(settings["user"])
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        os.environ["HOME"] = user.pw_dir
    return settings, Store(request["config_dir"])


def observe(request: Any) -> dict[str, Any]:
    """Changes nothing but a cache."""
    settings = tfleet_settings.load(request["config_dir"], request["wiring"])
    store = Store(request["config_dir"])
    revision = store.revision()
    fleets = {}
    for fleet in names_in(store.path("fleets")):
        fleets[fleet] = {"manifest": store.manifest(fleet), "names": read(store.path("fleets", fleet, "names"))}
    runs = tfleet_daemon.is_running(settings)
    return {
        **{key: settings[key] for key in ["version", "accepts_anyone", "caches_pillars", "own_nodegroups"]},
        "revision": revision,
        "open_job_cache": settings["job_cache"] if is_open_to_all(settings["job_cache"]) else None,
        "is_wired": settings["is_kept"],
        "is_running": runs,
        "has_loaded_wiring": runs and tfleet_daemon.has_loaded_wiring(settings),
        "fleets": fleets,
        "managed_keys": {fleet: read(store.path("keys", fleet)) for fleet in names_in(store.path("keys"))},
        "code": names_in(store.path("code")),
        "own_key": tfleet_fingerprints.of_file(f"{settings['pki_dir']}/master.pub"),
        "keys": tfleet_fingerprints.of_held_keys(request["config_dir"], settings["pki_dir"]),
    }


def is_open_to_all(folder: str | None) -> bool:
    if not folder or not os.path.isdir(folder):
        return False
    while folder != "/":
        if not os.stat(folder).st_mode & 0o001:
            return False
        folder = os.path.dirname(os.path.abspath(folder))
    return True


def is_running(request: Any) -> bool:
    return tfleet_daemon.is_running(tfleet_settings.load(request["config_dir"], request["wiring"]))


def wire(request: Any) -> None:
    sys.modules["tfleet_wiring"].wire(request["config_dir"], request["wiring"], request["modules"])


def wire_ahead(request: Any) -> None:
    if not os.path.exists(f"{request['config_dir']}/{tfleet_settings.KEPT}"):
        sys.modules["tfleet_wiring"].wire_ahead(request["config_dir"], request["wiring"], request["modules"])


def publish(request: Any) -> dict[str, Any]:
    """Old keys go before the new pillars come, and new keys after, so that no machine gets another's pillar."""
    settings, store = enter(request)
    config_dir, fleet, keys = request["config_dir"], request["fleet"], sys.modules.get("tfleet_keys")
    with store.lock():
        if store.revision() != request["revision"]:
            return {"is_overtaken": True}
        release = request["release"] and store.receive(request["release"])
        store.raise_revision()
        if keys and request["delete"]:
            keys.delete(config_dir, request["delete"])
        if release:
            store.link("fleets", fleet, release)
        if request["managed_keys"] is not None:
            replace(store.path("keys", fleet), request["managed_keys"])
        for withdrawn in request["withdraw"]:
            for folder in ["fleets", "keys", "refreshed"]:
                remove(store.path(folder, withdrawn))
        if keys and request["accept"]:
            store.note_fetched(fleet, dict.fromkeys(request["accept"]))
            keys.accept(settings["pki_dir"], request["accept"])
        store.sweep()
    if keys and request["accept"] and tfleet_daemon.is_running(settings):
        keys.announce(config_dir, list(request["accept"]))
    return {"is_overtaken": False}


def restart(request: Any) -> bool:
    settings = tfleet_settings.load(request["config_dir"], request["wiring"])
    earlier = tfleet_daemon.loaded(settings)
    if not tfleet_daemon.restart(request["config_dir"], settings, request["fleet"]):
        return False
    deadline = time.monotonic() + request["seconds"]
    while tfleet_daemon.loaded(settings) in [None, earlier] and time.monotonic() < deadline:
        time.sleep(0.2)
    return True
