"""The top file that `tfleet salt sync` publishes, which each minion renders.

It applies the project's own top file to the fleet's minions alone, with their groups and facts as they are now. Salt
itself would use the nodegroups that the master had when it started.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

# Salt's renderer takes the name `salt` for itself.
from salt import loader, template
from tfleet_matching import is_match
from tfleet_verdicts import published_matchers

__env__: str
__grains__: Any
__opts__: Any
__pillar__: Any
__salt__: Any
# tfleet appends its value.
FLEET: Any

NO_STATES = "tfleet-no-states"
# Salt only logs what a top file raises. A state that does not exist fails the run, and its name is shown.
FAULT = "tfleet: "


def run() -> dict[str, Any]:
    is_asked_for = __opts__.get("saltenv") == __env__
    speaks_for_all = __env__ == FLEET["environments"]["base"] and not FLEET["is_preview"]
    if __opts__["id"] not in FLEET["minions"] or not (is_asked_for or speaks_for_all):
        return {}
    # Modules that a dry run had installed would stay.
    if is_asked_for and (FLEET["is_preview"] or not FLEET["has_modules"]):
        skip_module_sync()
    try:
        states = matching_states()
    except Exception as error:
        states = [FAULT + " ".join(str(error).split("\n---")[0].split())]
    return {__env__: {"*": states or [NO_STATES]}}


def skip_module_sync() -> None:
    """A highstate asks the master for eighteen kinds of module, which is two thirds of a short run's time. From
    an environment without any, all that could come of it is the removal of the master's own modules from the minion."""
    frame = inspect.currentframe()
    while frame:
        owner = frame.f_locals.get("self")
        if owner is not None and type(owner).__name__ == "HighState":
            owner.opts["autoload_dynamic_modules"] = False
            return
        frame = frame.f_back


def matching_states() -> list[Any]:
    facts = __pillar__.get("tfleet", {}).get("self", {}).get("facts", {})
    loaded = __opts__.get("nodegroups") or {}
    nodegroups = {name: loaded[name] for name in FLEET["masters_nodegroups"] if name in loaded}
    nodegroups.update(FLEET["nodegroups"])
    grains = {**__grains__, **{key: value for key, value in facts.items() if key != "id"}}
    opts = {**__opts__, "grains": grains, "pillar": dict(__pillar__), "nodegroups": nodegroups}
    matches = loader.matchers(opts)["confirm_top.confirm_top"]
    matcher = functools.partial(is_match, matches, nodegroups)
    top = published_matchers(FLEET["own_matchers"], opts["id"], nodegroups).in_top(sections(opts))
    return [state for name, targets in top.items() for state in states_in(name, targets, matcher)]


def states_in(environment: str, targets: Any, matcher: Any) -> Iterator[Any]:
    for target, items in targets.items():
        if not matcher(str(target), items):
            continue
        for item in items:
            if isinstance(item, str):
                yield state_of(environment, item)
            elif "subfilter" in item:
                yield from states_in(environment, item["subfilter"], matcher)
            else:
                yield from (state_of(key, state) for key, state in item.items() if key not in ["match", "order"])


def state_of(environment: str, state: str) -> Any:
    published = FLEET["environments"].get(environment, environment)
    # Salt would pass over it.
    if published not in __opts__["file_roots"]:
        raise ValueError(f"the top file names the unknown environment `{environment}`")
    return state if published == __env__ else {published: state}


def sections(opts: Any) -> dict[str, Any]:
    """By Salt's rule: the top file of `base` speaks for each environment that it names."""
    renderers = loader.render(opts, __salt__)
    own_names = {published: name for name, published in FLEET["environments"].items()}
    found: dict[str, Any] = {}
    for environment, published in FLEET["environments"].items():
        for name, targets in render(renderers, ".tfleet/top.sls", published).items():
            name = own_names.get(name, name)
            if environment in ["base", name]:
                found.setdefault(name, targets)
    if __env__ != FLEET["environments"]["base"]:
        return {own_names[__env__]: found.get(own_names[__env__])}
    return found


def render(renderers: Any, path: str, published: str) -> dict[str, Any]:
    file = __salt__["cp.cache_file"](f"salt://{path}", published)
    if not file:
        return {}
    limits = __opts__["renderer_blacklist"], __opts__["renderer_whitelist"]
    try:
        top = dict(template.compile_template(file, renderers, "jinja|yaml", *limits, saltenv=published) or {})
    except Exception as error:
        raise ValueError(f"Unable to render top file: {error}") from None
    for included in top.pop("include", []):
        for name, targets in render(renderers, included.replace(".", "/") + ".sls", published).items():
            top[name] = {**top.get(name, {}), **targets}
    return top
