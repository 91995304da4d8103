"""Talks to the minions through the running master."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from tfleet_settings import find_salt
from tfleet_store import Store
from tfleet_talk import Refusal, say

# The grain that tells which of a minion's grains are the fleet's facts.
MARKER = "tfleet_facts"
REFRESH_SECONDS = 60
# The metadata of a step's job.
OURS = {"tfleet": "step"}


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

    def ask_each(self, jobs: list[tuple[list[str], str, list[Any], Any]]) -> dict[str, Any]:
        """Returns the answers of the minions on which their job worked."""
        jids = {self.publish(*job) for job in jobs if job[0]}
        awaited = {name for job in jobs for name in job[0]}
        deadline, passed = time.monotonic() + REFRESH_SECONDS, {}
        for name, returned in self.returns(jids, lambda: not awaited or time.monotonic() > deadline):
            awaited.discard(name)
            if not returned.get("retcode") and returned["return"] is not False:
                passed[name] = returned["return"]
        return passed

    def wait_for(self, patience: dict[str, float], is_quiet: bool = False) -> dict[str, Any]:
        """Asks until each minion answers, or its seconds are up. Returns the marker of those that did."""
        started, pause = time.monotonic(), 2.0
        jids: set[str | None] = set()
        markers: dict[str, Any] = {}

        def awaited() -> list[str]:
            waited = time.monotonic() - started
            return [name for name, seconds in patience.items() if name not in markers and waited < seconds]

        while names := awaited():
            if jids and not is_quiet:
                say("waiting", {"names": names, "seconds": time.monotonic() - started})
            jids.add(self.publish(names, "grains.get", [MARKER]))
            next_round = time.monotonic() + pause
            for name, returned in self.returns(jids, lambda: time.monotonic() > next_round or not awaited()):  # noqa: B023
                markers[name] = returned["return"]
            pause = min(pause + 1, 5)
        return markers

    def wait_until_idle(self, names: list[str], seconds: float) -> list[str]:
        """A job outlives the run that sent it, and could undo this one's work. Returns the minions that stay busy."""
        started = time.monotonic()
        while True:
            answers = self.ask_each([(names, "saltutil.running", [], None)])
            busy = {name: job["jid"] for name, jobs in answers.items() for job in jobs if is_work(job)}
            waited, names = time.monotonic() - started, list(busy)
            if busy:
                say("busy", {"jobs": busy, "seconds": waited})
            if not busy or waited >= seconds:
                return names
            time.sleep(1)

    def refresh(self, markers: dict[str, Any]) -> dict[str, str]:
        """Gives the minions that answered their facts, modules and pillars. Returns why that failed, where it did."""
        entries, manifest = self.store.entries(self.fleet), self.store.manifest(self.fleet)
        fetched = self.store.last_fetched(self.fleet)
        changes = {name: grain_changes(json.loads(entries[name][1]), marker) for name, marker in markers.items()}
        changes = {name: grains for name, grains in changes.items() if grains}
        stale = [name for name in markers if name in changes or fetched.get(name) != entries[name][0]]
        if not stale:
            return {}

        keywords: dict[str, Any] = {"destructive": True, "refresh_pillar": False}
        self.ask_each([([name], "grains.setvals", [grains], keywords) for name, grains in changes.items()])
        failures = {}
        if manifest["modules_digest"]:
            # Without `base`, the master's own modules would be removed from the minions.
            keywords = {"saltenv": ["base", *manifest["environments"].values()], "refresh": False}
            synced = self.ask_each([(stale, "saltutil.sync_all", [], keywords)])
            failures = {name: could_not_take("modules") for name in stale if name not in synced}
        refreshed = self.ask_each([(stale, "saltutil.refresh_pillar", [], {"wait": True, "clean_cache": True})])
        # Salt 3008 masks what `pillar.get` returns.
        errors = self.ask_each([(list(refreshed), "pillar.raw", ["_errors"], None)])
        for name in stale:
            if name not in errors:
                failures[name] = could_not_take("pillar")
            elif errors[name]:
                failures[name] = "its pillar has errors: " + "; ".join(map(str, errors[name]))
        # A minion that cannot write its grains only logs that.
        kept = self.wait_for(dict.fromkeys(set(changes) - set(failures), REFRESH_SECONDS))
        for name in set(changes) - set(failures):
            if grain_changes(json.loads(entries[name][1]), kept.get(name)):
                failures[name] = could_not_take("facts")
        with self.store.lock():
            self.store.note_fetched(
                self.fleet, {name: None if name in failures else entries[name][0] for name in stale}
            )
        return failures

    def run(self, names: list[str], function: str, arguments: Any, keywords: Any, seconds: float | None) -> None:
        """Reports each return as it comes. Salt gives up on a minion that no longer says that it runs the job."""
        say("alive", None)
        job = self.client.run_job(names, function, arguments, "list", kwarg=keywords, listen=True, metadata=OURS)
        if not job:
            raise Refusal("it did not send the job out", "see the master's log")
        say("job", job["jid"])
        started = last_said = time.monotonic()
        timeouts = {key: max(self.client.opts[key], 15) for key in ["timeout", "gather_job_timeout"]}
        awaited = set(names)
        for found in self.client.get_iter_returns(
            job["jid"], job["minions"], tgt=names, tgt_type="list", block=False, **timeouts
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


def is_work(job: Any) -> bool:
    """Salt would refuse a state while any other runs."""
    return job.get("metadata") == OURS or str(job.get("fun")).startswith("state.")


def could_not_take(what: str) -> str:
    return f"its minion could not take its {what}; see the minion's log"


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
