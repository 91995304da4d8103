"""What `status`, `plan` and `puppet check` cost at their usual size in these benchmarks, and at ten times that."""

import json
import subprocess
from pathlib import Path

from growth import growth_row
from loopback import loopback_hosts
from measure import Command, Cost, environment, race, run, table

# Stands for a host's number in a plan.
NUMBER = "nnnnn"


def cost_of(folder: Path, command: Command, runs: int) -> Cost:
    return race(folder, {"": command}, runs)[""]


def status(folder: Path, count: int) -> Cost:
    with loopback_hosts(folder, count):
        with (folder / "tfleet.toml").open("a") as settings:
            settings.write("\n[[steps]]\nrun = 'true'\nwatch = '*'")
        run(folder, ["tfleet", "configure"])
        return cost_of(folder, ["tfleet", "status"], runs=1)


def repeated(value: object, count: int) -> object:
    """A plan of one host, with each of that host's resources repeated under other numbers."""
    if isinstance(value, dict):
        return {key: repeated(member, count) for key, member in value.items()}
    if not isinstance(value, list):
        return value
    items: list[object] = []
    for item in value:
        if isinstance(item, dict) and item.get("index") == NUMBER:
            text = json.dumps(item)
            own_id = (item.get("values") or item["change"]["before"]).get("id") or NUMBER
            text = text if NUMBER in own_id else text.replace(own_id, f"id-{NUMBER}")
            items += [json.loads(text.replace(NUMBER, str(number))) for number in range(count)]
        else:
            items.append(repeated(item, count))
    return items


def plan(folder: Path, count: int) -> Cost:
    """Terraform's own time grows far faster than tenfold, so this gives tfleet a plan that is already made."""
    each = {"for_each": f'${{toset(["{NUMBER}"])}}'}
    machine = {**each, "input": "vm${each.key}.example", "triggers_replace": "${var.image}"}
    host = {**each, "name": "web${each.key}", "address": "${terraform_data.web[each.key].output}", "groups": ["web"]}
    resources = {"terraform_data": {"web": machine}, "tfleet_host": {"web": host}}
    (folder / "main.tf.json").write_text(json.dumps({"variable": {"image": {"default": "v1"}}, "resource": resources}))
    (folder / "tfleet.toml").write_text("[[steps]]\nrun = 'true'\nwatch = '*'")
    run(folder, ["tfleet", "init"])
    run(folder, ["terraform", "apply", "-auto-approve"])
    run(folder, ["terraform", "plan", "-var=image=v2", "-out=saved"])
    shown = subprocess.check_output(["terraform", "show", "-json", "saved"], cwd=folder, env=environment(folder))
    (folder / "plan.json").write_text(json.dumps(repeated(json.loads(shown), count)))
    command = ["tfleet", "plan", "--plan", "plan.json"]
    assert f"{count} to replace" in subprocess.check_output(command, cwd=folder, env=environment(folder), text=True)
    return cost_of(folder, command, runs=5)


def puppet_check(folder: Path, count: int) -> Cost:
    """Three rounds: every node exports, one collects all that and then exports too, and ten collect from that one."""
    site = """
    define member () { if $title == 'node0' { @@notify { 'joined': } } }
    node /^node\\d$/ { @@member { $trusted['certname']: } Notify <<| |>> }
    node 'balancer' { Member <<| |>> }
    node default { @@member { $trusted['certname']: } }
    """
    (folder / "manifests").mkdir()
    (folder / "manifests/site.pp").write_text(site)
    nodes = ["balancer", *(f"node{number}" for number in range(count - 1))]
    (folder / "fleet.json").write_text(json.dumps({"hosts": dict.fromkeys(nodes, {})}))
    return cost_of(folder, ["tfleet", "--from", "fleet.json", "puppet", "check"], runs=1)


def tenfold(folder: Path) -> None:
    rows = []
    for name, measure, usual in [("status", status, 50), ("plan", plan, 1000), ("puppet check", puppet_check, 100)]:
        costs = []
        for count in [usual, 10 * usual]:
            project = folder / f"{measure.__name__}{count}"
            project.mkdir()
            costs.append(measure(project, count))
        rows.append(growth_row(f"`{name}`, {usual:,} and {10 * usual:,} hosts", costs))
    table(["Command", "Usual size", "Ten times that", "Ratio"], rows)
