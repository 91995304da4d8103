"""The salt-ssh roster that tfleet serves. `tfleet init --salt` writes and updates this file."""

import inspect
import json
import os
import subprocess
import sys
from collections import ChainMap
from typing import Any

__opts__: dict[str, Any]


def targets(tgt: Any, tgt_type: str = "glob", **kwargs: Any) -> dict[str, Any]:
    # Salt only logs most exceptions from a roster and then exits 0, so a failure must be SystemExit.
    question = {"target": tgt, "type": tgt_type, "nodegroups": __opts__.get("nodegroups") or {}}
    question["defaults"] = __opts__.get("roster_defaults") or {}
    question["ssh_options"] = __opts__.get("ssh_options") or []
    question["delimiter"] = __opts__.get("delimiter") or ":"
    question["login"] = own_login()
    question["takes_layers"] = question["takes_plugin"] = True
    question["is_for_state"] = bool(__opts__.get("tfleet_for_state"))
    answer = ask_tfleet(question)
    for name, layers in answer["layers_of"].items():
        strongest_first = [answer["layers"][str(layer)] for layer in reversed(layers)]
        answer["pillars"][name] = ChainMap(answer["pillars"][name], *strongest_first)
    if "tfleet_answer" not in vars(sys):
        exec(compile(answer.get("plugin", ""), "tfleet", "exec"), {"ask_tfleet": ask_tfleet, "QUESTION": question})
    # salt-ssh forks for each host, so the pillar finds this and the state is read once.
    vars(sys)["tfleet_answer"] = answer
    share_nodegroups(answer["nodegroups"])
    if "TFLEET_ROSTER_HOSTS" in os.environ and __opts__.get("master_job_cache") == "local_cache":
        keep_returns_out_of_cache()
    if plugin := os.environ.pop("TFLEET_SALT_PLUGIN", None):
        with open(plugin, encoding="utf-8") as file:
            exec(compile(file.read(), plugin, "exec"), {"__file__": plugin})
    roster: dict[str, Any] = answer["roster"]
    return roster


def ask_tfleet(question: dict[str, Any]) -> Any:
    program = os.environ.get("TFLEET_BIN") or "tfleet"
    try:
        done = subprocess.run([program, "salt-adapter"], input=json.dumps(question).encode(), stdout=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"error: cannot run {program}: {error.strerror}; install tfleet, or set TFLEET_BIN to its path")
    if done.returncode != 0 and question["is_for_state"]:
        raise RuntimeError(f"tfleet cannot evaluate the target `{question['target']}`")
    if done.returncode != 0:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def own_login() -> dict[str, Any]:
    """What the user has told salt-ssh, without what it fills in by itself. A password is only marked as there."""
    user, key = __opts__.get("ssh_user"), __opts__.get("ssh_priv")
    return {
        "user": None if user == "root" else user,
        "priv": None if str(key).endswith("salt-ssh.rsa") else key,
        "port": None if str(__opts__.get("ssh_port")) == "22" else __opts__.get("ssh_port"),
        "passwd": "given" if __opts__.get("ssh_passwd") else None,
    }


def caller_of_type(name: str) -> Any:
    owners = (caller.frame.f_locals.get("self") for caller in inspect.stack(0))
    return next((owner for owner in owners if type(owner).__name__ == name), None)


def share_nodegroups(nodegroups: dict[str, Any]) -> None:
    """Top files find nodegroups in salt-ssh's own options. A roster gets only a copy, but its caller has them."""
    if roster := caller_of_type("Roster"):
        roster.opts["nodegroups"] = {**(roster.opts.get("nodegroups") or {}), **nodegroups}
    else:
        print("warning: this Salt does not let top files see the fleet's groups as nodegroups", file=sys.stderr)


def keep_returns_out_of_cache() -> None:
    """A return holds the diff of each file, and salt-ssh has no setting that keeps it off the disk."""
    if client := caller_of_type("SSH"):
        client.cache_job = lambda *args, **kwargs: None
