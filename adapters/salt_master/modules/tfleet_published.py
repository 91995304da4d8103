"""The external pillar that serves what `tfleet salt sync` has published. That command writes this file."""

from __future__ import annotations

import copy
import json
from typing import Any

import salt.pillar
from tfleet_matching import is_match
from tfleet_pillar_files import showing
from tfleet_releases import with_minion
from tfleet_verdicts import published_matchers

__opts__: Any


def ext_pillar(minion_id: str, pillar: dict[str, Any], given: Any = None) -> Any:
    """`given` is set where the project's pillar files are rendered, so that Salt merges the two by its own rules."""
    if given is not None:
        return given
    preview = pillar.get("tfleet_preview")
    return with_minion(__opts__["tfleet_data"], minion_id, preview, lambda *it: with_pillar_files(minion_id, *it)) or {}


def with_pillar_files(minion_id: str, release: str, entry: Any, ours: Any) -> Any:
    """Renders the project's pillar files apart from the master's, so that no other minion can get them."""
    with open(f"{release}/manifest.json", "rb") as file:
        manifest = json.load(file)
    if not manifest["pillar_environments"]:
        return ours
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
    pillar = StrictPillar(showing(opts, ours), grains, minion_id, "base")
    pillar.own_matchers = published_matchers(manifest.get("own_matchers", {}), minion_id, opts["nodegroups"])
    return pillar.compile_pillar()


class StrictPillar(salt.pillar.Pillar):  # type: ignore[misc]
    """Salt would leave out the files of a target that it cannot evaluate, and report no error."""

    def top_matches(self, top: Any, reload: bool = False) -> Any:
        top = self.own_matchers.in_top(top)
        found = super().top_matches(top, reload)
        for targets in top.values():
            for target, items in targets.items():
                is_match(self.matchers["confirm_top.confirm_top"], self.opts["nodegroups"], str(target), items)
        return found
