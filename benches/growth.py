"""What ten times the hosts cost a read, in fleets whose rules or vars grow with them."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from big_state import Attributes, Machine
from calls import ANSIBLE, SALT, wire
from measure import Command, Cost, duration, race, table

SIZES = [1000, 10_000]


@dataclass
class Fleet:
    """The attributes of each instance, by the type of its resource, and the project's settings."""

    resources: dict[str, list[Attributes]] = field(default_factory=dict)
    settings: str = ""

    def write(self, folder: Path) -> None:
        resources = [
            {
                "mode": "managed",
                "type": kind,
                "name": "fleet",
                "instances": [{"index_key": key, "attributes": it} for key, it in enumerate(instances)],
            }
            for kind, instances in self.resources.items()
        ]
        folder.mkdir()
        (folder / "terraform.tfstate").write_text(json.dumps({"version": 4, "resources": resources}, indent=2))
        (folder / "tfleet.toml").write_text(self.settings)
        wire(folder)


def hosts(count: int) -> list[Attributes]:
    """Ten to a team."""
    return [
        {"name": Machine(n).name, "address": Machine(n).address, "facts": {"team": f"t{n // 10}", "os": "Debian"}}
        for n in range(count)
    ]


def for_each_team(count: int, line: str) -> str:
    return "\n".join(line.replace("TEAM", f"t{team}") for team in range(count // 10))


def group_rules(count: int) -> Fleet:
    return Fleet({"tfleet_host": hosts(count)}, "[groups]\n" + for_each_team(count, "TEAM = 'G@team:TEAM'"))


def chained_group_rules(count: int) -> Fleet:
    rules = "TEAM = 'G@os:Deb* and G@team:TEAM'\nTEAM_web = 'web* and N@TEAM'"
    return Fleet({"tfleet_host": hosts(count)}, "[groups]\n" + for_each_team(count, rules))


def default_rules(count: int) -> Fleet:
    rule = "[[defaults]]\ntarget = 'G@team:TEAM'\nuser = 'TEAM'"
    return Fleet({"tfleet_host": hosts(count)}, for_each_team(count, rule))


def vars_by_name(count: int) -> Fleet:
    targeted: list[Attributes] = [{"target": Machine(n).name, "data": {"number": n}} for n in range(count)]
    return Fleet({"tfleet_host": hosts(count), "tfleet_vars": targeted})


def one_address(kind: str) -> Callable[[int], Fleet]:
    def fleet(count: int) -> Fleet:
        machines: list[Attributes] = [{"id": f"i-{n}", "private_ip": "10.0.0.1"} for n in range(count)]
        declared = [{**host, "address": "10.0.0.1", "port": 10_000 + n} for n, host in enumerate(hosts(count))]
        return Fleet({kind: machines, "tfleet_host": declared})

    return fleet


def large_group_vars(count: int) -> Fleet:
    everyone: Attributes = {"name": "all", "vars": {f"key{n}": "x" * 90 for n in range(300)}}
    return Fleet({"tfleet_host": hosts(count), "tfleet_group": [everyone]})


SHAPES: dict[str, tuple[Callable[[int], Fleet], Command]] = {
    "A `[groups]` rule on a fact for every ten hosts": (group_rules, ANSIBLE),
    "Two such rules with two terms each, one naming the other": (chained_group_rules, ANSIBLE),
    "A `[[defaults]]` rule on a fact for every ten hosts": (default_rules, ANSIBLE),
    "A `tfleet_vars` for each host, by its name": (vars_by_name, ANSIBLE),
    "All hosts on one address, with machines of a known type": (one_address("aws_instance"), ANSIBLE),
    "All hosts on one address, with machines of an unknown type": (one_address("example_vm"), ANSIBLE),
    "30 KB of vars on `all`, in Salt's call": (large_group_vars, SALT),
}


def in_folder(folder: Path, command: Command) -> Command:
    return ["env", "-C", folder, *command]


def growth_row(name: str, costs: Iterable[Cost]) -> list[str]:
    small, large = costs
    cells = [f"{duration(cost.seconds)}, {cost.megabytes:.0f} MB" for cost in [small, large]]
    return [name, *cells, f"{large.seconds / small.seconds:.1f}"]


def growth(folder: Path) -> None:
    """Each call starts with no copy of its state, since a small state has none and both sizes must do the same work."""
    rows = []
    for number, (name, (shape, call)) in enumerate(SHAPES.items()):
        projects = {str(size): folder / f"{number}-{size}" for size in SIZES}
        for size, project in projects.items():
            shape(int(size)).write(project)

        def drop_copy(size: str, projects: dict[str, Path] = projects) -> None:
            for file in projects[size].glob(".tfleet/copies/*"):
                file.unlink()

        commands = {size: in_folder(project, call) for size, project in projects.items()}
        rows.append(growth_row(name, race(folder, commands, runs=15, before_each=drop_copy).values()))
    table(["Shape", "1,000 hosts", "10,000 hosts", "Ratio"], rows)
