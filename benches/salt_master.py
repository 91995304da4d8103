"""A Salt master: a run through it, publishing to it, and what one pillar costs it."""

import getpass
import json
import os
import shutil
import subprocess
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from big_state import Machine, write_state
from measure import ROOT, TOOLS, Command, against, duration, environment, race, run, table

MINIONS = 10
COMPILE = """
import statistics, sys, time, salt.config, salt.pillar
opts, times = salt.config.master_config(sys.argv[1] + "/master"), []
for _ in range(21):
    started = time.perf_counter()
    pillar = salt.pillar.Pillar(opts, {}, sys.argv[2], "base").compile_pillar()
    times.append(time.perf_counter() - started)
    assert pillar["tfleet"]["self"]["name"] == sys.argv[2] and pillar["site"] == "up"
print(statistics.median(times))
"""


@contextmanager
def lab(folder: Path) -> Iterator[list[str]]:
    """Gives the words that run a command in it."""
    enter: Command = [folder / "lab/lab", "enter", "sh", "-c", "echo $LAB_PROCESS; read line"]
    with subprocess.Popen(enter, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        process = holder.stdout.readline().strip() if holder.stdout else ""
        yield ["nsenter", "--net", "--target", process, "env", f"LAB_PROCESS={process}"]


def salt_steps(folder: Path) -> None:
    """`examples/salt-master` with ten minions, and a `configure` that has nothing to change. It needs root."""
    for name in ["lab", "salt-master"]:
        shutil.copytree(ROOT / "examples" / name, folder / name)
    project = folder / "salt-master"
    machines = {f"db{n}": {"address": f"198.18.0.{20 + n}", "role": "db"} for n in range(MINIONS)}
    machines["master"] = {"address": "198.18.0.10", "role": "master"}
    (project / "terraform.tfvars.json").write_text(json.dumps({"machines": machines, "salt": str(TOOLS / "salt")}))
    run(project, ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "id"])
    with lab(folder) as inside:
        run(project, ["tfleet", "init", "--salt"])
        run(project, [*inside, "tfleet", "up", "--yes"])
        (project / "tfleet.toml").write_text('[salt.master]\nhost = "master"\nminions = "not master"\n')
        configure = [*inside, "tfleet", "configure", "not master"]
        by_hand = [*inside, "../lab/lab", "exec", "master", "/usr/local/bin/salt", "*"]
        commands = {
            "tfleet configure, through the master": configure,
            "tfleet configure, through salt-ssh": [*configure, "--salt-args=--via-ssh"],
            "salt '*' state.apply, on the master": [*by_hand, "state.apply"],
            "salt '*' state.single test.nop, on the master": [*by_hand, "state.single", "test.nop", "nothing"],
        }
        against(race(project, commands, runs=5), "tfleet configure, through salt-ssh")


def project_with_master(folder: Path, hosts: int, settings: str) -> Path:
    """The master is on this computer and stopped, so nothing connects to the hosts."""
    project, config = folder / f"project{hosts}", folder / f"master{hosts}"
    for made in [project / "srv/pillar", project / "srv/salt", config]:
        made.mkdir(parents=True, exist_ok=True)
    write_state(hosts, project / "terraform.tfstate")
    (project / "srv/pillar/top.sls").write_text("base: {N@live: [site]}")
    (project / "srv/pillar/site.sls").write_text("site: up")
    (config / "master").write_text(f"root_dir: {config}/root\nuser: {getpass.getuser()}\nid: master\n")
    (project / "tfleet.toml").write_text(f"{settings}\n[salt.master]\nconfig_dir = '{config}'")
    return project


def declare_keys(project: Path, hosts: int) -> None:
    """Has the master accept a key for each host. Later syncs know them by its record, as they do verified ones."""
    state = (project / "terraform.tfstate").read_text()
    declared = json.loads(state)
    for host in declared["resources"][0]["instances"][:hosts]:
        body = b64encode(os.urandom(294)).decode()
        lines = ["-----BEGIN PUBLIC KEY-----", *(body[at : at + 64] for at in range(0, 392, 64))]
        host["attributes"]["vars"]["salt_minion_key"] = "\n".join([*lines, "-----END PUBLIC KEY-----"])
    (project / "terraform.tfstate").write_text(json.dumps(declared))
    run(project, ["tfleet", "salt", "sync"])
    (project / "terraform.tfstate").write_text(state)


def salt_sync(folder: Path) -> None:
    """10,000 hosts. Before each sync a state file changes, so that all is published anew."""
    project = project_with_master(folder, 10_000, "")

    def change_state_file(_: str) -> None:
        (project / "srv/salt/top.sls").write_text(f"# {os.urandom(8).hex()}")

    for keys in [0, 10_000]:
        declare_keys(project, keys)
        case = f"{keys:,} keys accepted"
        commands = {"tfleet roster": ["tfleet", "roster"], f"tfleet salt sync, {case}": ["tfleet", "salt", "sync"]}
        against(race(project, commands, runs=21, before_each=change_state_file), "tfleet roster")


def salt_pillar(folder: Path) -> None:
    """One minion's pillar through Salt's own compiler, in a process that has read its settings, as a master has."""
    projects = {
        hosts: project_with_master(folder, hosts, f"salt.peers = '{Machine(0).name}'") for hosts in [100, 10_000]
    }
    rows = []
    for version in ["salt-3006", "salt"]:
        seconds = []
        for hosts, project in projects.items():
            run(project, ["tfleet", "salt", "sync"])
            command: Command = [
                TOOLS / version / "bin/python",
                "-c",
                COMPILE,
                folder / f"master{hosts}",
                Machine(50).name,
            ]
            seconds.append(float(subprocess.check_output(command, env=environment(folder))))
        rows.append([version, *map(duration, seconds), f"{seconds[1] / seconds[0]:.2f}"])
    table(["Salt", "100 hosts", "10,000 hosts", "Ratio"], rows)
