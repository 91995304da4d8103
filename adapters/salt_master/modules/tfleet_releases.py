"""Finds a minion among the published fleets."""

import json
import mmap
import os
from typing import Any


def with_minion(data: str, minion_id: str, preview: Any, use: Any) -> Any:
    """Returns `use(release, entry, values)`, or `None` if no fleet has the minion."""
    for link in links(data, preview):
        # A sync may replace the release, and remove the old one, at any moment.
        while os.path.exists(link):
            release, found = os.path.realpath(link), None
            try:
                if entry := find_entry(minion_id, f"{release}/minions"):
                    found = use(release, entry, values_of(release, entry))
            except FileNotFoundError:
                if os.path.realpath(link) == release:
                    raise
            if os.path.realpath(link) == release:
                if found is not None:
                    return found
                break
    return None


def links(data: str, preview: Any) -> list[str]:
    found = []
    for kind in ["previews", "fleets"]:
        try:
            names = sorted(name for name in os.listdir(f"{data}/{kind}") if not name.startswith("."))
        except FileNotFoundError:
            continue
        found += [f"{data}/{kind}/{name}" for name in names if kind == "fleets" or name == preview]
    return found


def values_of(release: str, entry: Any) -> Any:
    with open(f"{release}/shared", "rb") as file:
        peers, *layers = [json.loads(os.pread(file.fileno(), size, start)) for start, size in entry["shared"]]
    values = {key: value for layer in [*layers, entry["vars"]] for key, value in layer.items()}
    return {**dict(sorted(values.items())), "tfleet": {**peers, "self": entry["self"]}}


def find_entry(minion_id: str, path: str) -> Any:
    """The lines are sorted by name, so a search reads a few of them whatever the fleet's size."""
    wanted = minion_id.encode()
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as lines:
            low, high = 0, len(lines)
            while low < high:
                start = lines.rfind(b"\n", 0, (low + high) // 2) + 1
                end = lines.find(b"\n", start)
                name, _, entry = lines[start:end].split(b"\t")
                if name == wanted:
                    return json.loads(entry)
                if name < wanted:
                    low = end + 1
                else:
                    high = start
    return None
