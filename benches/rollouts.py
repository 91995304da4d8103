"""Rollouts whose steps only sleep, so that what is measured is the schedule."""

import json
from pathlib import Path

from loopback import loopback_hosts
from measure import against, race, run, table

TIERS = {"web": 4, "api": 4, "db": 3}
SLEEPING_STEPS = """
[[steps]]
when = "drain"
run = "sleep 2"

[[steps]]
run = "sleep 6"

[[steps]]
when = "health"
run = "true"

[[steps]]
when = "undrain"
run = "sleep 2"
"""
COUNTED_STEPS = """
[[steps]]
ansible = ["site.yml"]

[[steps]]
when = "health"
run = "echo check >>counted"
"""
COUNTED_PLAY = {"hosts": "all", "gather_facts": False, "tasks": [{"raw": "echo play >>counted"}]}
MACHINES = """
variable "image" {}
variable "hosts" { type = number }
locals { declared = jsondecode(file("declared.json")).hosts }
resource "terraform_data" "machine" {
  for_each         = toset(slice(keys(local.declared), 0, var.hosts))
  triggers_replace = var.image
}
resource "tfleet_host" "machine" {
  for_each      = terraform_data.machine
  name          = each.key
  machine_id    = each.value.id
  port          = local.declared[each.key].port
  user          = local.declared[each.key].user
  identity_file = "id"
}
"""


def tiers(folder: Path) -> None:
    """Three tiers with a budget each. A host's turn sleeps for 10 seconds."""
    with loopback_hosts(folder, sum(TIERS.values())):
        fleet = json.loads((folder / "fleet.json").read_text())
        names = [tier for tier, size in TIERS.items() for _ in range(size)]
        for tier, host in zip(names, fleet["hosts"].values(), strict=True):
            host["groups"] = [tier]
        (folder / "fleet.json").write_text(json.dumps(fleet))
        budgets = "".join(f'[[budgets]]\ntarget = "N@{tier}"\nmax_unavailable = 1\n' for tier in TIERS)
        (folder / "tfleet.toml").write_text(f'sources = ["fleet.json"]\n{SLEEPING_STEPS}{budgets}')
        commands = {"The slowest tier alone": ["tfleet", "configure", "N@web"], "All three": ["tfleet", "configure"]}
        against(race(folder, commands, runs=1), "The slowest tier alone")


def step_counts(folder: Path) -> None:
    """How often the steps run while every machine is replaced."""
    sizes, rows = [4, 8, 16], []
    with loopback_hosts(folder, max(sizes)):
        (folder / "fleet.json").rename(folder / "declared.json")
        (folder / "main.tf").write_text(MACHINES)
        (folder / "tfleet.toml").write_text(COUNTED_STEPS.replace("counted", str(folder / "counted")))
        (folder / "site.yml").write_text(json.dumps([COUNTED_PLAY]).replace("counted", str(folder / "counted")))
        run(folder, ["tfleet", "init", "--ansible"])
        for size in sizes:
            for image in ["old", "new"]:
                (folder / "counted").write_text("")
                run(folder, ["tfleet", "up", "--yes", "--", f"-var=hosts={size}", f"-var=image={image}"])
            lines = (folder / "counted").read_text().split()
            rows.append([str(size), str(lines.count("play")), str(lines.count("check"))])
    table(["Hosts", "Plays, on all hosts together", "Health checks"], rows)
