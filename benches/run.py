"""Benchmarks tfleet beside its peers, and prints the tables of benches/README.md. Run it through scripts/bench."""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from big_state import write_state
from calls import calls
from growth import growth
from loopback import loopback_hosts
from measure import RELEASE, TOOLS, Command, Cost, against, duration, free_port, race, run, server, table
from puppet_server import puppet_sync
from record import record
from roles import roles
from rollouts import step_counts, tiers
from salt_master import salt_pillar, salt_steps, salt_sync
from stores import minio, s3_backend
from tenfold import tenfold

INVENTORY, FLOOR, PULL = "tfleet inventory --list", "Bare JSON scan in Rust", "terraform state pull"
SALT_ROSTER = "import salt.roster.terraform as t; t.__opts__ = {'pki_dir': '.'}; assert t._parse_state_file()"
JQ_HOSTS = '.resources[] | select(.type == "salt_host") | .instances[].attributes.salt_id'
READERS: dict[str, Command] = {
    **{line: line.split() for line in ["tfleet hosts", "tfleet roster", INVENTORY, "tfleet state list"]},
    "tfleet hosts --discover": ["tfleet", "hosts", "--discover"],
    FLOOR: ["floor", "terraform.tfstate"],
    "Python's json.load": ["python3", "-c", "import json; json.load(open('terraform.tfstate'))"],
    "jq": ["jq", "-r", JQ_HOSTS, "terraform.tfstate"],
    "Salt 3006's roster": [TOOLS / "salt-3006/bin/python", "-c", SALT_ROSTER],
    **{line: line.split() for line in ["terraform state list", PULL]},
}
UNIT = """
include "root" { path = find_in_parent_folders("root.hcl") }
terraform { source = "../../module" }
inputs = { name = basename(get_terragrunt_dir()) }
"""
ROOT_OF_UNITS = """
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${get_parent_terragrunt_dir()}/../states/${path_relative_to_include()}.tfstate" }
}
"""


def reading(folder: Path) -> None:
    costs, megabytes = {}, {}
    for size in options.sizes:
        write_state(size, folder / "terraform.tfstate")
        megabytes[size] = (folder / "terraform.tfstate").stat().st_size / 1e6
        costs[size] = race(folder, READERS, runs=5 if size > 10_000 else 21)
    heading = ["Machines", *(f"{size:,} ({megabytes[size]:.3g} MB)" for size in costs)]
    cells = {
        name: [f"{duration(c[name].seconds)}, {c[name].megabytes:.0f} MB" for c in costs.values()] for name in READERS
    }
    table(heading, [[name, *row] for name, row in cells.items()])
    if options.plot:
        plot(costs, options.plot)


def plot(costs: Mapping[int, Mapping[str, Cost]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name in READERS:
        style = "o-" if name.startswith("tfleet") else "k:" if name == FLOOR else ".--"
        axes.loglog(list(costs), [cost[name].seconds for cost in costs.values()], style, label=name, markersize=4)
    axes.set(xlabel="Machines in the state", ylabel="Seconds (median)")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(file, dpi=100)


def remote(folder: Path) -> None:
    """1,000 machines in Consul and in S3, with the state unchanged since the last read and with no copy at all."""
    write_state(1000, folder / "big.json")
    consul = free_port()
    ports = f"ports={{http={consul},server={free_port()},serf_lan={free_port()},serf_wan=-1,dns=-1,grpc=-1}}"
    with (
        server(
            folder,
            ["consul", "agent", "-dev", "-bind", "127.0.0.1", "-hcl", f"disable_update_check=true {ports}"],
            ["curl", "-sf", "-X", "PUT", f"http://127.0.0.1:{consul}/v1/kv/ready"],
        ),
        minio(folder) as s3,
    ):
        in_consul = {"backend": {"consul": {"address": f"127.0.0.1:{consul}", "path": "a", "gzip": True}}}
        for kind, block in {"consul": in_consul, "s3": s3_backend(s3, "a")}.items():
            (folder / "main.tf.json").write_text(json.dumps({"terraform": block}))
            run(folder, ["terraform", "init", "-reconfigure"])
            run(folder, ["terraform", "state", "push", "big.json"])
            commands = {f"{kind}: {INVENTORY}{case}": INVENTORY.split() for case in [", first read", ", unchanged"]}

            def drop_copy(name: str) -> None:
                if "first" in name:
                    shutil.rmtree(folder / ".tfleet/copies", ignore_errors=True)

            against(race(folder, {**commands, PULL: PULL.split()}, runs=15, before_each=drop_copy), PULL)


def terragrunt(folder: Path) -> None:
    """100 units of 10 hosts each. Terragrunt has run in each of them, as it has on the computer that applied them."""
    hosts = '${{for n in range(10) : "${var.name}-${n}" => {}}}'
    module = {"variable": {"name": {}}, "output": {"tfleet": {"value": {"hosts": hosts}}}}
    (folder / "module").mkdir()
    (folder / "module/main.tf.json").write_text(json.dumps(module))
    for number in range(100):
        unit = folder / f"live/unit{number}"
        unit.mkdir(parents=True)
        (unit / "terragrunt.hcl").write_text(UNIT)
    (folder / "live/root.hcl").write_text(ROOT_OF_UNITS)
    run(folder, ["git", "init", "-q"])
    run(folder, ["tfleet", "init"])
    each_unit = ["terragrunt", "run", "--all", "--non-interactive", "--working-dir", "live", "--"]
    run(folder, [*each_unit, "apply"])

    peer = "terragrunt run --all state pull"
    call = ["tfleet", "inventory", "--known-hosts"]
    commands: dict[str, Command] = {
        "tfleet, units unchanged": call,
        "tfleet, first read": call,
        peer: [*each_unit, "state", "pull"],
    }

    def forget_units(name: str) -> None:
        if "first" in name:
            shutil.rmtree(folder / ".tfleet/units")

    against(race(folder, commands, runs=3, before_each=forget_units), peer)


def provider(folder: Path) -> None:
    """Applies 1,000 resources from an empty state."""
    host = {"name": "web${count.index}", "address": "192.0.2.1", "groups": ["web"], "vars": {"n": "${count.index}"}}
    commands: dict[str, Command] = {}
    bodies: dict[str, Mapping[str, object]] = {"tfleet_host": host, "terraform_data": {"input": host}}
    for kind, body in bodies.items():
        (folder / kind).mkdir()
        (folder / kind / "main.tf.json").write_text(json.dumps({"resource": {kind: {"a": {"count": 1000, **body}}}}))
        commands[kind] = ["terraform", f"-chdir={kind}", "apply", "-auto-approve"]
    run(folder, ["tfleet", "--dir", "tfleet_host", "init"])
    costs = race(folder, commands, 3, lambda kind: (folder / kind / "terraform.tfstate").unlink(missing_ok=True))
    against(costs, "terraform_data")


def plan(folder: Path) -> None:
    """1,000 hosts, each a machine and a declaration: with nothing to do, and with every machine to be replaced."""
    machine = {"input": '${cidrhost("10.0.0.0/16", count.index)}', "triggers_replace": "${var.image}"}
    host = {
        "name": "web${count.index}",
        "address": "${terraform_data.web[count.index].output}",
        "groups": ["web", "zone${count.index % 4}"],
        "vars": {"n": "${count.index}", "image": "${var.image}"},
    }
    resources = {"terraform_data": {"web": {"count": 1000, **machine}}, "tfleet_host": {"web": {"count": 1000, **host}}}
    (folder / "main.tf.json").write_text(json.dumps({"variable": {"image": {"default": "v1"}}, "resource": resources}))
    (folder / "tfleet.toml").write_text("[[steps]]\nrun = 'true'\nwatch = '*'")
    run(folder, ["tfleet", "init"])
    run(folder, ["terraform", "apply", "-auto-approve"])
    for image, case in [("v1", "no change"), ("v2", "all replaced")]:
        peer = f"terraform plan and show -json, {case}"
        commands: dict[str, Command] = {
            f"tfleet plan, {case}": ["tfleet", "plan", "--", f"-var=image={image}"],
            peer: ["sh", "-c", f"terraform plan -no-color -var=image={image} -out=saved && terraform show -json saved"],
        }
        against(race(folder, commands, runs=7), peer)


def puppet(folder: Path) -> None:
    """100 nodes that each export a host key and collect everyone's. The peer compiles them without collecting."""
    nodes = [f"node{number}" for number in range(100)]
    (folder / "manifests").mkdir()
    body = "@@sshkey { 'NAME': type => 'ssh-ed25519', key => 'AAAA' } Sshkey <<| |>>"
    site = "".join(f"node 'NAME' {{ {body} }}\n".replace("NAME", node) for node in nodes)
    (folder / "manifests/site.pp").write_text(site)
    (folder / "fleet.json").write_text(json.dumps({"hosts": dict.fromkeys(nodes, {})}))
    own = [f"--{name}={folder}/puppet" for name in ["confdir", "vardir", "codedir"]]
    flags = [*own, "--manifest=manifests", "--facts_terminus=memory", "--basemodulepath=/usr/share/puppet/modules"]
    peer = sum(run(folder, ["puppet", "catalog", "compile", f"--certname={node}", *flags]) for node in nodes)
    ours = race(folder, {"tfleet puppet check": ["tfleet", "--from", "fleet.json", "puppet", "check"]}, runs=3)
    against({**ours, "100 × puppet catalog compile": Cost(peer, 0)}, "100 × puppet catalog compile")


def ssh(folder: Path) -> None:
    """One command on 50 loopback hosts, 10 at a time: with new connections, and with those of an earlier run."""
    with loopback_hosts(folder, 50) as (addresses, port):
        ansible = ["env", "ANSIBLE_SSH_ARGS=-C", "ansible", "all", "-f", "10", "-m", "raw", "-a", "true"]
        bare = f"ssh -i id -p {port} -o UserKnownHostsFile=.tfleet/known_hosts {{}} true"
        commands: dict[str, Command] = {
            "tfleet run": ["tfleet", "run", "*", "--parallel", "10", "--", "true"],
            "xargs -P 10 ssh": ["sh", "-c", f"printf '%s\\n' {' '.join(addresses)} | xargs -P 10 -I{{}} {bare}"],
            "ansible -m raw": ansible,
        }
        against(race(folder, commands, runs=3), "ansible -m raw")
        with (folder / "tfleet.toml").open("a") as settings_file:
            settings_file.write("ssh.reuse = '60s'")
        shared = {"tfleet run, reusing": commands["tfleet run"], "ansible -m raw, reusing": ansible[2:]}
        against(race(folder, shared, runs=3), "ansible -m raw, reusing")


def targets(_: Path) -> None:
    results = map(json.loads, subprocess.check_output([RELEASE / "examples/targets"]).splitlines())
    rows = [[f"`{it['target']}`".replace("|", "\\|"), f"{it['matched']:,}", duration(it["seconds"])] for it in results]
    table(["Target", "Matches", "Time"], rows)


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part
    for part in [calls, growth, tenfold, reading, remote, terragrunt, provider, plan, puppet, ssh]
    + [roles, record, tiers, step_counts, targets, salt_steps, salt_sync, salt_pillar, puppet_sync]
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"from {', '.join(PARTS)}; default: all")
parser.add_argument("--sizes", type=int, nargs="+", default=[10, 1000, 10_000, 100_000])
parser.add_argument("--plot", type=Path, help="draw the reading times in this file")
options = parser.parse_args()
for part in options.parts or PARTS:
    print(f"## {part}\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[part](Path(scratch))
