"""A project whose hosts are real sshd servers on loopback."""

import getpass
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from measure import free_port, run, server


@contextmanager
def loopback_hosts(folder: Path, count: int) -> Iterator[tuple[list[str], int]]:
    """Wires the folder to Ansible, and gives the hosts' addresses and their port."""
    port, addresses = free_port(), [f"127.0.{number // 250}.{number % 250 + 2}" for number in range(count)]
    for key in ["id", "host_key"]:
        run(folder, ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    host = {"port": port, "user": getpass.getuser(), "identity_file": "id"}
    (folder / "fleet.json").write_text(json.dumps({"hosts": dict.fromkeys(addresses, host)}))
    run(folder, ["tfleet", "init", "--ansible"])
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with ExitStack() as servers:
        # One sshd listens on at most 16 addresses.
        for start in range(0, len(addresses), 10):
            listens = [f"ListenAddress={address}:{port}" for address in addresses[start : start + 10]]
            settings = [f"HostKey={folder}/host_key", f"AuthorizedKeysFile={folder}/id.pub", f"SetEnv=HOME={folder}"]
            settings += ["StrictModes=no", "UsePAM=no", "PidFile=none", "MaxStartups=100"]
            settings += ["Subsystem=sftp internal-sftp"]
            sshd = ["/usr/sbin/sshd", "-D", "-f", "/dev/null", *(f"-o{it}" for it in listens + settings)]
            servers.enter_context(server(folder, sshd, ["ssh-keyscan", "-p", str(port), addresses[start]]))
        yield addresses, port
