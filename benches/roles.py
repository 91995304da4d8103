"""A repository as teams have them: 30 hosts in five tiers, and ten roles of ordinary tasks."""

import json
import statistics
import time
from pathlib import Path

from loopback import loopback_hosts
from measure import TOOLS, Command, Cost, against, run

TIERS = ["lb", "web", "api", "queue", "db"]
HOSTS_IN_TIER = 6
ROUNDS = 2
PLAIN = "ansible-playbook"
OUTDATED: Command = ["tfleet", "configure", "--outdated"]
TEMPLATE = "release={{ release }}\n{% for it in groups[tier] %}peer={{ hostvars[it].ansible_port }}\n{% endfor %}"


def tasks_of(role: str) -> list[object]:
    home = f"{{{{ root }}}}/{{{{ inventory_hostname }}}}/{role}"
    return [
        {"file": {"path": f"{home}/{{{{ item }}}}", "state": "directory"}, "loop": ["etc", "log"]},
        {"template": {"src": "main.conf.j2", "dest": f"{home}/etc/main.conf"}, "notify": f"reload {role}"},
        {"copy": {"src": "start.sh", "dest": f"{home}/start.sh", "mode": "0755"}},
        {"lineinfile": {"path": f"{home}/etc/limits", "line": "files=1024", "create": True}},
        {"file": {"src": f"{home}/etc", "dest": f"{home}/current", "state": "link"}},
        {"stat": {"path": f"{home}/etc/main.conf"}},
        {"command": {"cmd": f"{home}/start.sh"}, "changed_when": False},
    ]


def write_repository(folder: Path) -> None:
    files, plays = {}, []
    for tier in TIERS:
        own = [f"{tier}_base", f"{tier}_service"]
        plays.append({"hosts": tier, "roles": own})
        files[f"group_vars/{tier}.yml"] = json.dumps({"tier": tier, "release": 1})
        for role in own:
            files[f"roles/{role}/tasks/main.yml"] = json.dumps(tasks_of(role))
            files[f"roles/{role}/handlers/main.yml"] = json.dumps([{"name": f"reload {role}", "command": "true"}])
            files[f"roles/{role}/templates/main.conf.j2"] = TEMPLATE
            files[f"roles/{role}/files/start.sh"] = "#!/bin/sh\n"
    login = {"ansible_python_interpreter": "/usr/bin/python3", "ansible_pipelining": True}
    files["group_vars/all.yml"] = json.dumps(
        {"root": f"{folder}/hosts", "ansible_remote_tmp": f"{folder}/tmp", **login}
    )
    files["site.yml"] = json.dumps(plays)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)

    fleet = json.loads((folder / "fleet.json").read_text())
    for number, host in enumerate(fleet["hosts"].values()):
        host["groups"] = [TIERS[number // HOSTS_IN_TIER]]
    (folder / "fleet.json").write_text(json.dumps(fleet))


def roles(folder: Path) -> None:
    """Each run but the last follows an edit to a template of one tier, and starts with no connection open."""
    strategies = next(TOOLS.glob("ansible/lib/*/site-packages/ansible_mitogen/plugins/strategy"))
    mitogen: Command = ["env", "ANSIBLE_STRATEGY=mitogen_linear", f"ANSIBLE_STRATEGY_PLUGINS={strategies}"]
    commands: dict[str, Command] = {
        PLAIN: [PLAIN, "site.yml"],
        "tfleet configure, the whole run": ["tfleet", "configure"],
        "tfleet configure --outdated": OUTDATED,
        "The same with Mitogen": [*mitogen, *OUTDATED],
        "The same with nothing changed": OUTDATED,
    }
    times = {name: list[float]() for name in commands}
    with loopback_hosts(folder, len(TIERS) * HOSTS_IN_TIER):
        write_repository(folder)
        run(folder, [*mitogen, *OUTDATED])
        for _ in range(ROUNDS):
            for name, command in commands.items():
                if "nothing" not in name:
                    (folder / "roles/web_service/templates/main.conf.j2").write_text(f"{TEMPLATE}{time.time_ns()}")
                times[name].append(run(folder, command))
                for socket in folder.glob(".ansible/cp/*"):
                    run(folder, ["sh", "-c", 'ssh -O exit -S "$0" unused || true', socket])
    against({name: Cost(statistics.median(seconds), 0) for name, seconds in times.items()}, PLAIN)
