"""The commands that reach the minions: `refresh` after a sync, `run` for a step, and `ping` for `doctor`."""

from __future__ import annotations

from typing import Any

import tfleet_daemon
from tfleet_jobs import Minions
from tfleet_mine import Mine
from tfleet_store import Store, remove
from tfleet_talk import Refusal, say


def serve(request: Any, settings: Any, store: Store) -> dict[str, Any]:
    if not tfleet_daemon.is_running(settings):
        raise Refusal("it has stopped", "start salt-master there")
    config_dir, fleet = request["config_dir"], request["fleet"]
    reason = tfleet_daemon.reason_to_restart(store, settings, fleet, request["uses_masters_states"])
    answer = {}
    if request["command"] == "ping":
        answered = Minions(config_dir, store, fleet).wait_for(request["patience"])
        answer = {"silent": [name for name in request["patience"] if name not in answered]}
    # A master that has not loaded the wiring would hand out pillars without ours.
    elif request["command"] == "refresh" and tfleet_daemon.has_loaded_wiring(settings):
        answer = refresh(request, store)
    elif request["command"] == "run" and not reason:
        (preview if request["preview"] else run)(request, store)
    return {"restart": reason, **answer}


def refresh(request: Any, store: Store) -> dict[str, Any]:
    fetched, patience = store.last_fetched(request["fleet"]), {}
    for name, (digest, _) in store.entries(request["fleet"]).items():
        if name in request["patience"] and fetched.get(name) != digest:
            patience[name] = request["patience"][name]
    if not patience:
        return {}
    minions = Minions(request["config_dir"], store, request["fleet"])
    markers = minions.wait_for(patience)
    failures = minions.refresh(markers)
    # Their pillars may name other functions for it now.
    if request["reads_mine"]:
        Mine(minions).update(sorted(set(markers) - set(failures)))
    return {
        "refreshed": sorted(set(markers) - set(failures)),
        "silent": sorted(set(patience) - set(markers)),
        "errors": failures,
    }


def run(request: Any, store: Store) -> None:
    minions = Minions(request["config_dir"], store, request["fleet"])
    fetched = store.last_fetched(request["fleet"])
    say("never_answered", [name for name in request["patience"] if fetched.get(name) is None])
    markers = minions.wait_for(request["patience"])
    say("silent", [name for name in request["patience"] if name not in markers])
    for name in minions.wait_until_idle(list(markers), request["busy_seconds"]):
        del markers[name]
    failures = {} if request["is_dry_run"] else minions.refresh(markers)
    say("not_refreshed", failures)
    ready = sorted(set(markers) - set(failures))
    if request["mine_peers"] is None:
        run_job(request, minions, ready, store)
        return
    mine = Mine(minions)
    mine.before_step(ready, request["mine_peers"])
    run_job(request, minions, ready, store)
    mine.after_step(ready)


def preview(request: Any, store: Store) -> None:
    """Only the job that names the preview is served from it, so all else on the master goes on as it was."""
    fleet = request["fleet"]
    with store.lock_preview(fleet):
        with store.lock():
            store.link("previews", fleet, store.receive(request["preview"]))
        minions = Minions(request["config_dir"], store, fleet)
        answered = []
        try:
            answered = sorted(minions.wait_for(request["patience"]))
            say("silent", [name for name in request["patience"] if name not in answered])
            run_job(request, minions, answered, store)
        finally:
            with store.lock():
                remove(store.path("previews", fleet))
                store.sweep()
        # The master has cached the preview's pillars for targeting.
        if answered:
            minions.publish(answered, "saltutil.refresh_pillar", [])


def run_job(request: Any, minions: Minions, names: list[str], store: Store) -> None:
    import salt.exceptions
    import salt.utils.args

    arguments, keywords = salt.utils.args.parse_input(request["arguments"], condition=False)
    if request["environments"]:
        asked_for = str(keywords.get("saltenv") or "base")
        keywords["saltenv"] = request["environments"].get(asked_for, asked_for)
    if request["preview"]:
        keywords["pillar"] = {**(keywords.get("pillar") or {}), "tfleet_preview": request["fleet"]}
    size = request["at_once"] or len(names) or 1
    for start in range(0, len(names), size):
        refuse_other_release(request, store)
        try:
            minions.run(names[start : start + size], request["function"], arguments, keywords, request["job_seconds"])
        except salt.exceptions.SaltClientError:
            raise Refusal("it stopped answering during the step", "check that salt-master runs there") from None
    refuse_other_release(request, store)


def refuse_other_release(request: Any, store: Store) -> None:
    if not request["preview"] and (store.manifest(request["fleet"]) or {}).get("digest") != request["digest"]:
        raise Refusal("another run published this fleet during the step", "run this again when that one is done")
