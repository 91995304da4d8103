"""Talks to the minions through the running master."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from tfleet_settings import find_salt
from tfleet_store import Store, read, replace
from tfleet_talk import say

# The grain that tells which of a minion's grains are the fleet's facts.
MARKER = "tfleet_facts"
REFRESH_SECONDS = 60


class Minions:
    """The minions of one published fleet."""

    def __init__(self, config_dir: str, store: Store, fleet: str) -> None:
        find_salt()
        import salt.client

        self.client = salt.client.LocalClient(f"{config_dir}/master")
        self.store = store
        self.fleet = fleet

    def publish(self, names: list[str], function: str, arguments: list[Any], keywords: Any = None) -> str | None:
        import salt.exceptions

        say("alive", None)
        try:
            job = self.client.run_job(names, function, arguments, "list", kwarg=keywords, listen=True)
        except salt.exceptions.SaltClientError:
            # The master is still starting. To the caller, nobody has answered.
            return None
        jid: str | None = job.get("jid")
        return jid

    def returns(self, jids: set[str | None], is_done: Callable[[], bool]) -> Iterator[tuple[str, Any]]:
        while not is_done():
            event = self.client.event.get_event(wait=0.2, tag="salt/job/", full=True, auto_reconnect=True)
            if event and "/ret/" in event["tag"] and event["data"].get("jid") in jids:
                yield event["data"]["id"], event["data"]

    def ask_each(self, jobs: list[tuple[list[str], str, list[Any], Any]]) -> set[str]:
        """Returns the minions on which their job worked."""
        jids = {self.publish(*job) for job in jobs if job[0]}
        awaited = {name for job in jobs for name in job[0]}
        deadline, passed = time.monotonic() + REFRESH_SECONDS, set()
        for name, returned in self.returns(jids, lambda: not awaited or time.monotonic() > deadline):
            awaited.discard(name)
            if not returned.get("retcode") and returned["return"] is not False:
                passed.add(name)
        return passed

    def wait_for(self, patience: dict[str, float]) -> dict[str, Any]:
        """Asks until each minion answers, or its seconds are up. Returns the marker of those that did."""
        started, pause = time.monotonic(), 2.0
        jids: set[str | None] = set()
        markers: dict[str, Any] = {}

        def awaited() -> list[str]:
            waited = time.monotonic() - started
            return [name for name, seconds in patience.items() if name not in markers and waited < seconds]

        while names := awaited():
            if jids:
                say("waiting", {"names": names, "seconds": time.monotonic() - started})
            jids.add(self.publish(names, "grains.get", [MARKER]))
            next_round = time.monotonic() + pause
            for name, returned in self.returns(jids, lambda: time.monotonic() > next_round or not awaited()):  # noqa: B023
                markers[name] = returned["return"]
            pause = min(pause + 1, 5)
        return markers

    def entries(self) -> dict[str, tuple[str, str]]:
        """Each minion's digest, and its entry as text."""
        lines = (read(self.store.path("fleets", self.fleet, "minions")) or "").split("\n")
        return {name: (digest, entry) for name, digest, entry in (line.split("\t") for line in lines if line)}

    def refresh(self, markers: dict[str, Any]) -> set[str]:
        """Gives the minions that answered their facts, modules and pillars. Returns those on which that failed."""
        entries, manifest = self.entries(), self.store.manifest(self.fleet)
        fetched = last_fetched(self.store, self.fleet)
        changes = {name: grain_changes(json.loads(entries[name][1]), marker) for name, marker in markers.items()}
        changes = {name: grains for name, grains in changes.items() if grains}
        stale = [name for name in markers if name in changes or fetched.get(name) != entries[name][0]]

        keywords: dict[str, Any] = {"destructive": True, "refresh_pillar": False}
        jobs = [([name], "grains.setvals", [grains], keywords) for name, grains in changes.items()]
        failed = set(changes) - self.ask_each(jobs)
        if manifest["has_modules"]:
            # Without `base`, the master's own modules would be removed from the minions.
            keywords = {"saltenv": ["base", *manifest["environments"].values()], "refresh": False}
            failed |= set(stale) - self.ask_each([(stale, "saltutil.sync_all", [], keywords)])
        keywords = {"wait": True, "clean_cache": True}
        failed |= set(stale) - self.ask_each([(stale, "saltutil.refresh_pillar", [], keywords)])
        # A minion that cannot write its grains only logs that.
        kept = self.wait_for(dict.fromkeys(set(changes) - failed, REFRESH_SECONDS))
        failed |= {name for name in changes if grain_changes(json.loads(entries[name][1]), kept.get(name))}
        if stale:
            with self.store.lock():
                fetched = last_fetched(self.store, self.fleet)
                fetched.update({name: entries[name][0] for name in stale if name not in failed})
                replace(self.store.path("refreshed", self.fleet), json.dumps(fetched))
        return failed

    def run(self, names: list[str], function: str, arguments: Any, keywords: Any, seconds: float | None) -> None:
        """Reports each return as it comes. Salt gives up on a minion that no longer says that it runs the job."""
        say("alive", None)
        started = last_said = time.monotonic()
        timeouts = {key: max(self.client.opts[key], 15) for key in ["timeout", "gather_job_timeout"]}
        awaited = set(names)
        for found in self.client.cmd_iter_no_block(
            names, function, arguments, tgt_type="list", kwarg=keywords, **timeouts
        ):
            for name, returned in (found or {}).items():
                if name in awaited and "ret" in returned and not returned.get("failed"):
                    awaited.remove(name)
                    say("return", {"name": name, "value": returned["ret"], "status": returned.get("retcode") or 0})
            if seconds is not None and time.monotonic() - started > seconds and awaited:
                say("timed_out", sorted(awaited))
                return
            if time.monotonic() - last_said > 5:
                say("alive", None)
                last_said = time.monotonic()
            if not found:
                time.sleep(0.02)


def last_fetched(store: Store, fleet: str) -> Any:
    return json.loads(read(store.path("refreshed", fleet)) or "{}")


def grain_changes(entry: Any, marker: Any) -> dict[str, Any]:
    """`None` removes a grain. The sensitive facts stay out, since any user of the host may read its grains."""
    before = marker if isinstance(marker, dict) else {}
    grains = {key: value for key, value in entry["grains"].items() if key not in entry.get("secret_grains", [])}
    digest = fingerprint(grains) if grains else None
    if digest == before.get("digest"):
        return {}
    marker = {"names": sorted(grains), "digest": digest} if grains else None
    return {**dict.fromkeys(before.get("names", [])), **grains, MARKER: marker}


def fingerprint(value: Any) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
