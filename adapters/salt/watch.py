"""Runs inside salt-ssh, and writes down the package that each host is sent: its states, its pillar and their files.

In a replay it answers for the hosts with the grains that they had, and lets nothing reach them.
"""

import copy
import hashlib
import json
import os
import re
import sys
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
import salt.client.ssh
import salt.client.ssh.shell
import salt.client.ssh.state
import salt.config
import salt.pillar
import salt.template
import salt.utils.thin

FOLDER = os.path.dirname(__file__)
with open(f"{FOLDER}/replay.json", encoding="utf-8") as given:
    GRAINS_TO_REPLAY: dict[str, Any] | None = json.load(given)

KEY = r"""\s*['"](?!tfleet(?!:self|['"]\]\[['"]self))[\w-]"""
# Any other use of the pillar may reach its key `tfleet`, which describes the other hosts.
OWN_PILLAR = re.compile(rf"""pillar(__)?(\[{KEY}|\.get(['"]\])?\({KEY}|\.(?!tfleet|get|item|values|raw)\w)""")
PILLAR_OR_PEERS = re.compile(r"(?<![\w-])(__)?pillar(__)?\b|\b(mine|publish)\.|tfleet:(?!self)")
CALLS_FUNCTION = re.compile(r"salt(__)?\s*[\[.](?!\W?(pillar|grains|config)\.)|import_|^#!")


class Rendering:
    """What has been seen for the host that this process is for. salt-ssh forks for each."""

    host: str | None = None
    grains: Any = None
    is_in_pillar = False
    sees_fleet = False
    has_asked_host = False
    # The pillar has called on more than its own files.
    has_live_pillar = False


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))


def may_read_peers(template: str) -> bool:
    code = template if template.startswith("#!") else " ".join(re.findall(r"\{[{%].*?[%}]\}", template, re.DOTALL))
    return bool(PILLAR_OR_PEERS.search(OWN_PILLAR.sub("", code)))


def note_source(text: str) -> None:
    Rendering.sees_fleet |= may_read_peers(text)
    Rendering.has_live_pillar |= Rendering.is_in_pillar and bool(CALLS_FUNCTION.search(text))


def on_parse(call: Callable[..., Any], environment: Any, source: str, *args: Any) -> Any:
    note_source(source)
    return call(environment, source, *args)


def on_renderers(call: Callable[..., Any], template: str, *args: Any) -> Any:
    if os.path.isfile(template):
        with open(template, encoding="utf-8", errors="replace") as file:
            note_source(file.read())
    return call(template, *args)


def on_pillar(call: Callable[..., Any], pillar: Any, *args: Any, **kwargs: Any) -> Any:
    Rendering.has_live_pillar |= any("tfleet" not in source for source in pillar.opts.get("ext_pillar") or [])
    Rendering.is_in_pillar = True
    try:
        return call(pillar, *args, **kwargs)
    finally:
        Rendering.is_in_pillar = False


def on_command(call: Callable[..., Any], single: Any, *args: Any, **kwargs: Any) -> Any:
    Rendering.host = Rendering.host or single.id
    is_for_grains = single.fun == "test.opts_pkg" and single.id == Rendering.host
    Rendering.has_asked_host |= not is_for_grains
    if GRAINS_TO_REPLAY is None:
        stdout, stderr, status = call(single, *args, **kwargs)
        if is_for_grains and not status:
            Rendering.grains = grains_in(stdout)
        return stdout, stderr, status
    if not is_for_grains:
        return json.dumps({"local": {"return": {}}}), "", 0
    options = {**copy.deepcopy(salt.config.DEFAULT_MINION_OPTS), **single.minion_opts, "file_client": "local"}
    Rendering.grains = GRAINS_TO_REPLAY[single.id]
    options.update(grains=Rendering.grains, cachedir=f"{FOLDER}/cache", extension_modules=f"{FOLDER}/cache/extmods")
    return json.dumps({"local": {"return": options}}, default=str), "", 0


def grains_in(stdout: str) -> Any:
    try:
        returned = json.loads(stdout[stdout.index("{") :])["local"]
        return returned.get("return", returned)["grains"]
    except (ValueError, KeyError, AttributeError, TypeError):
        return None


def items_in(package: dict[str, bytes]) -> Iterator[tuple[str, Any]]:
    states = json.loads(package.pop("lowstate.json"))
    pillar = json.loads(package.pop("pillar.json", b"{}"))
    package.pop("roster_grains.json", None)
    for state in states:
        # A state's number moves with each one that is added before it.
        arguments = {key: value for key, value in state.items() if key not in ("order", "__sls__")}
        yield f"state `{state['state']}: {state['__id__']}`", arguments

    # The host fills these in itself.
    has_templates = any(state.get("template") for state in states)
    templates = [content.decode(errors="replace") for content in package.values() if has_templates]
    reads_peers = any(map(may_read_peers, templates)) or re.search(r"tfleet:(?!self)", json.dumps(states))
    Rendering.sees_fleet |= bool(reads_peers)
    fleet = pillar.pop("tfleet", None)
    if reads_peers:
        yield "the fleet that its templates are shown", fleet
    for key in sorted(pillar):
        yield f"pillar `{key}`", pillar[key]
    for name in sorted(package):
        yield f"salt://{name.removeprefix('base/')}", hashlib.sha256(package[name]).hexdigest()


def on_package(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    path = call(*args, **kwargs)
    with tarfile.open(path) as tar:
        package = {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
    items = [(name, hashlib.sha256(json.dumps(content).encode()).hexdigest()) for name, content in items_in(package)]
    seen = {
        name: getattr(Rendering, name) for name in ["host", "grains", "sees_fleet", "has_asked_host", "has_live_pillar"]
    }
    with open(f"{FOLDER}/packages/{os.getpid()}.json", "w", encoding="utf-8") as report:
        json.dump({**seen, "items": items, "asked_peers": vars(sys).get("tfleet_asked_peers")}, report)
    return path


wrap(jinja2.Environment, "_parse", on_parse)
wrap(salt.template, "template_shebang", on_renderers)
wrap(salt.pillar.Pillar, "compile_pillar", on_pillar)
wrap(salt.client.ssh.Single, "cmd_block", on_command)
wrap(salt.client.ssh.state, "prep_trans_tar", on_package)
if GRAINS_TO_REPLAY is not None:
    for way_out in ["_run_cmd", "_run_nb_cmd"]:
        wrap(salt.client.ssh.shell.Shell, way_out, lambda *args, **kwargs: ("", "", 0))
    wrap(salt.utils.thin, "gen_thin", lambda *args, **kwargs: "")
