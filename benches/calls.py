"""The calls that Ansible and salt-ssh make on every run, beside `terraform state pull`."""

import json
import os
from pathlib import Path

from big_state import write_state
from measure import Command, duration, race, run, table

PULL = "terraform state pull"
# The script that `init` writes, as Ansible runs it.
ANSIBLE: Command = ["./tfleet-inventory", "--list"]
SALT: Command = ["sh", "-c", "exec tfleet salt-adapter <request.json"]


def wire(folder: Path) -> None:
    """Wires both tools, and writes what the roster adapter sends for `salt-ssh '*'`."""
    run(folder, ["tfleet", "init", "--salt", "--ansible", "--no-provider"])
    request = {"target": "*", "type": "glob", "delimiter": ":", "nodegroups": {}, "defaults": {}, "ssh_options": []}
    (folder / "request.json").write_text(json.dumps({**request, "login": {}, "takes_layers": True}))


def change_in_place(state: Path) -> None:
    """Gives the state another lineage, and keeps its size and time."""
    before = state.stat()
    with state.open("r+b") as file:
        start = file.read(1024).index(b'"lineage": "') + len(b'"lineage": "')
        file.seek(start)
        file.write(os.urandom(4).hex().encode())
    os.utime(state, ns=(before.st_atime_ns, before.st_mtime_ns))


def calls(folder: Path) -> None:
    """10,000 machines in a local state: as it was at the last call, and just changed."""
    state = folder / "terraform.tfstate"
    write_state(10_000, state)
    wire(folder)
    lines = {
        "Ansible's call": ANSIBLE,
        "Salt's call": SALT,
        "tfleet inventory --list": ["tfleet", "inventory", "--list"],
    }
    commands = {f"{name}, {case}": call for name, call in lines.items() for case in ["unchanged", "after a change"]}

    def prepare(name: str) -> None:
        if name.endswith("after a change"):
            change_in_place(state)
        elif name.endswith("unchanged"):
            run(folder, commands[name])

    costs = race(folder, {**commands, PULL: PULL.split()}, runs=21, before_each=prepare)
    rows = [
        [
            name,
            duration(cost.seconds),
            f"{costs[PULL].seconds / cost.seconds:.1f}",
            f"{cost.megabytes:.0f} MB",
        ]
        for name, cost in costs.items()
    ]
    table(["Command", "Time", "Speed", "Peak memory"], rows)
