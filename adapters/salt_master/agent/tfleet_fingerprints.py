"""The fingerprints of the keys that the master holds, made as tfleet makes them."""

from __future__ import annotations

import json
import os
import time

from tfleet_store import names_in, read, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# To read thousands of keys would be most of a sync's time, so past this many their fingerprints are kept.
WORTH_KEEPING = 200
# A file's time may lag the clock by this much.
LAG_NS = 2 * 10**9


def of_file(path: str) -> str | None:
    import hashlib

    key = read(path)
    return None if key is None else hashlib.sha256(b"".join(key.encode().split())).hexdigest()[:24]


def of_held_keys(config_dir: str, pki_dir: str) -> dict[str, Any]:
    held = {"accepted": of_accepted(f"{pki_dir}/minions", f"{config_dir}/tfleet/fingerprints.json")}
    for status, folder in {"pending": "pre", "denied": "denied", "rejected": "rejected"}.items():
        held[status] = of_files(f"{pki_dir}/minions_{folder}", names_in(f"{pki_dir}/minions_{folder}"))
    return held


def of_files(folder: str, names: list[str]) -> dict[str, str]:
    # Anyone may offer a key under any name, and one that is not UTF-8 is no host's.
    found = {name.encode(errors="replace").decode(): of_file(f"{folder}/{name}") for name in names}
    return {name: fingerprint for name, fingerprint in found.items() if fingerprint}


def of_accepted(folder: str, cache: str) -> dict[str, str]:
    started, names = time.time_ns(), names_in(folder)
    kept = json.loads(read(cache) or "null")
    fingerprints = still_true(folder, names, kept) if kept and kept["folder"] == folder and names else {}
    unread = [name for name in names if name not in fingerprints]
    fingerprints.update(of_files(folder, unread))
    if len(unread) >= WORTH_KEEPING and os.path.isdir(os.path.dirname(cache)):
        replace(cache, json.dumps({"folder": folder, "time": started - LAG_NS, "keys": fingerprints}))
    return fingerprints


def still_true(folder: str, names: list[str], kept: Any) -> dict[str, str]:
    """A file's change time moves when it is written or renamed, and nobody can set it back."""
    keys, limit, fingerprints = kept["keys"], kept["time"], {}
    descriptor = os.open(folder, os.O_RDONLY)
    for name in names:
        try:
            if name in keys and os.stat(name, dir_fd=descriptor).st_ctime_ns < limit:
                fingerprints[name] = keys[name]
        except FileNotFoundError:
            continue
    return fingerprints
