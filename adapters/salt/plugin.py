"""Runs inside salt-ssh, so that states, pillar files and top files find the fleet wherever they look for it."""

import copy
import re
import sys
from typing import Any

import salt.pillar
import salt.state
from tfleet_asking import serve_peers
from tfleet_once import once
from tfleet_own_matchers import OwnMatchers
from tfleet_pillar_files import show_to_pillar_files
from tfleet_templates import render_before_sending

# The roster adapter provides these: its way to tfleet, and what it has asked.
ask_tfleet: Any
QUESTION: Any

READS_MINE = re.compile(r"\{[{%][^}]*\bsalt\W[^}]*\bmine\.get\b")


def values_for(pillar: Any) -> Any:
    answer, name = vars(sys)["tfleet_answer"], pillar.minion_id
    if name not in answer["pillars"]:
        return None
    return copy.deepcopy({**answer["pillars"][name], "tfleet": {**answer["shared"], "self": answer["selves"][name]}})


def own_matchers(name: str, opts: Any) -> OwnMatchers:
    def is_match(*term: str) -> bool:
        question = {**QUESTION, **dict(zip(["type", "target", "delimiter"], term)), "is_for_state": True}  # noqa: B905
        return name in once(term, lambda: list(ask_tfleet(question)["roster"]))

    return OwnMatchers(vars(sys)["tfleet_answer"]["own_matchers"], is_match, opts.get("nodegroups"))


def use_own_matchers(owner: Any) -> None:
    top_matches = owner.top_matches

    def with_verdicts(self: Any, top: Any, *args: Any, **kwargs: Any) -> Any:
        return top_matches(self, own_matchers(self.opts["id"], self.opts).in_top(top), *args, **kwargs)

    owner.top_matches = with_verdicts


def refuse_mine_in_pillar_files() -> None:
    """It would be empty there, and each peer's answer would need that peer's pillar in turn."""
    render = salt.pillar.compile_template

    def render_without_mine(path: Any, *args: Any, **kwargs: Any) -> Any:
        if path:
            with open(path, encoding="utf-8", errors="replace") as file:
                if READS_MINE.search(file.read()):
                    raise RuntimeError("under salt-ssh only states can read the mine; a pillar file has `tfleet:hosts`")
        return render(path, *args, **kwargs)

    salt.pillar.compile_template = render_without_mine


show_to_pillar_files(values_for)
use_own_matchers(salt.state.BaseHighState)
use_own_matchers(salt.pillar.Pillar)
serve_peers(QUESTION["nodegroups"], own_matchers)
render_before_sending()
refuse_mine_in_pillar_files()
