"""The external pillar that serves what `tfleet salt sync` has published. That command writes this file."""

from __future__ import annotations

import copy
import json
import mmap
import os
from typing import Any

import salt.pillar
from tfleet_matching import is_match

__opts__: Any


def ext_pillar(minion_id: str, pillar: dict[str, Any], given: Any = None) -> Any:
    """`given` is set where the project's pillar files are rendered, so that Salt merges the two by its own rules."""
    if given is not None:
        return given
    for link in links(pillar.get("tfleet_preview")):
        # A sync may replace the release, and remove the old one, at any moment.
        while os.path.exists(link):
            release = os.path.realpath(link)
            try:
                found = pillar_of(minion_id, release)
            except FileNotFoundError:
                if os.path.realpath(link) == release:
                    raise
            if os.path.realpath(link) == release:
                if found is not None:
                    return found
                break
    return {}


def links(preview: Any) -> list[str]:
    data = __opts__["tfleet_data"]
    found = []
    for kind in ["previews", "fleets"]:
        try:
            names = sorted(name for name in os.listdir(f"{data}/{kind}") if not name.startswith("."))
        except FileNotFoundError:
            continue
        found += [f"{data}/{kind}/{name}" for name in names if kind == "fleets" or name == preview]
    return found


def pillar_of(minion_id: str, release: str) -> Any:
    entry = find_entry(minion_id, f"{release}/minions")
    if entry is None:
        return None
    with open(f"{release}/manifest.json", "rb") as file:
        manifest = json.load(file)
    with open(f"{release}/shared", "rb") as file:
        peers, *layers = [json.loads(os.pread(file.fileno(), size, start)) for start, size in entry["shared"]]
    values = {key: value for layer in [*layers, entry["vars"]] for key, value in layer.items()}
    ours = {**dict(sorted(values.items())), "tfleet": {**peers, "self": entry["self"]}}
    if not manifest["pillar_environments"]:
        return ours
    return with_pillar_files(minion_id, release, manifest, entry, ours)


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


def with_pillar_files(minion_id: str, release: str, manifest: Any, entry: Any, ours: Any) -> Any:
    """Renders the project's pillar files apart from the master's, so that no other minion can get them."""
    opts = {**copy.deepcopy(dict(__opts__)), **manifest["pillar_settings"], "pillar": {}}
    opts["pillar_roots"] = {name: [f"{release}/code/pillar/{name}"] for name in manifest["pillar_environments"]}
    loaded = opts["nodegroups"]
    opts["nodegroups"] = {name: loaded[name] for name in manifest["masters_nodegroups"] if name in loaded}
    opts["nodegroups"].update(manifest["salts_nodegroups"])
    # As far as one minion goes, each of the fleet's nodegroups matches all or nothing.
    opts["nodegroups"].update(dict.fromkeys(manifest["groups"], "E@(?!)"))
    opts["nodegroups"].update(dict.fromkeys(entry["nodegroups"], "*"))
    opts["ext_pillar"] = [{"tfleet_published": {"given": ours}}]
    opts["state_top"] = "top.sls"
    opts["pillar_opts"] = opts["pillarenv_from_saltenv"] = opts["decrypt_pillar"] = False
    if opts.get("pillarenv") not in opts["pillar_roots"]:
        opts["pillarenv"] = None
    # The minion says what its grains are, and the fleet knows better.
    grains = {**__opts__.get("grains", {}), **entry["grains"]}
    return StrictPillar(opts, grains, minion_id, "base").compile_pillar()


class StrictPillar(salt.pillar.Pillar):  # type: ignore[misc]
    """Salt would leave out the files of a target that it cannot evaluate, and report no error."""

    def top_matches(self, top: Any, reload: bool = False) -> Any:
        found = super().top_matches(top, reload)
        for targets in top.values():
            for target, items in targets.items():
                is_match(self.matchers["confirm_top.confirm_top"], self.opts["nodegroups"], str(target), items)
        return found
