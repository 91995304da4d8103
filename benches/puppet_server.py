"""Publishing to a Puppet server, which is on this computer and stopped, so nothing connects to the hosts."""

import getpass
import grp
import os
from pathlib import Path

from big_state import Machine, write_state
from measure import Command, against, race, run


def project_with_server(folder: Path, hosts: int) -> Path:
    project, config = folder / f"project{hosts}", folder / f"server{hosts}"
    for made in [project / "manifests", config]:
        made.mkdir(parents=True)
    write_state(hosts, project / "terraform.tfstate")
    (project / "manifests/site.pp").write_text("")
    (project / "tfleet.toml").write_text(f"[puppet.server]\nconfig_dir = '{config}'")
    settings = {"certname": "puppet", "user": getpass.getuser(), "group": grp.getgrgid(os.getgid()).gr_name}
    settings |= {name: f"{config}/{name}" for name in ["codedir", "vardir", "ssldir", "cadir"]}
    (config / "puppet.conf").write_text("[main]\n" + "".join(f"{name} = {it}\n" for name, it in settings.items()))
    run(project, ["tfleet", "puppet", "sync"])
    return project


def puppet_sync(folder: Path) -> None:
    """Before each sync a manifest changes, so that all is published anew."""
    project_with_server(folder, 100)
    project = project_with_server(folder, 10_000)

    def change_manifest(_: str) -> None:
        (project / "manifests/site.pp").write_text(f"# {os.urandom(8).hex()}")

    commands: dict[str, Command] = {line: line.split() for line in ["tfleet roster", "tfleet puppet sync"]}
    against(race(project, commands, runs=21, before_each=change_manifest), "tfleet roster")
    commands = {
        f"Classifying one of {hosts:,} nodes": [folder / f"server{hosts}/tfleet/enc", Machine(50).name]
        for hosts in [100, 10_000]
    }
    against(race(project, commands, runs=21), "Classifying one of 100 nodes")
