"""Runs a Salt matcher module on each host that tfleet sends, and prints the names that match."""

import inspect
import json
import os
import sys
import tokenize
from typing import Any


def main(path: str) -> None:
    request = json.load(sys.stdin.buffer)
    # Whatever the matcher prints must not mix with the answer.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    module: dict[str, Any] = {"__name__": "tfleet_matcher", "__file__": path, "__opts__": {}, "__context__": {}}
    # Compiled from source each time: a cached .pyc can miss an edit made within the same second.
    with tokenize.open(path) as source:
        exec(compile(source.read(), path, "exec"), module)
    if "match" not in module:
        sys.exit("the file defines no match(tgt, opts=None, minion_id=None)")
    accepted = inspect.signature(module["match"]).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())

    names = []
    for host in request["hosts"]:
        name, grains, pillar = host["name"], host["facts"], host["vars"]
        opts = {"id": name, "grains": grains, "pillar": pillar}
        module.update(__opts__=opts, __grains__=grains, __pillar__=pillar)
        offered = {"opts": opts, "minion_id": name, "delimiter": request["delimiter"]}
        arguments = {key: value for key, value in offered.items() if takes_any or key in accepted}
        if module["match"](request["expression"], **arguments):
            names.append(name)
    with answer:
        json.dump(names, answer)


main(sys.argv[1])
