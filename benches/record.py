"""What the team's record costs, on a store that is as far away as a cloud's."""

import json
import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopback import loopback_hosts
from measure import Command, against, duration, free_port, race, run, table
from stores import minio, s3_backend

ROUND_TRIP_SECONDS = 0.02
REQUEST_LINE = re.compile(rb"^[A-Z]+ /\S* HTTP/1\.1\r\n")
PLAY = {"hosts": "all", "gather_facts": False, "tasks": [{"raw": "true"}]}
MANY_HOSTS = 10_000


@contextmanager
def distant(port: int, requests: list[bytes]) -> Iterator[int]:
    """A proxy that notes each request, and holds it back. It gives its own port."""

    def pass_on(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                if request := REQUEST_LINE.match(chunk):
                    requests.append(request[0])
                    time.sleep(ROUND_TRIP_SECONDS)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as store:
                for end in [store, self.request]:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                answers = threading.Thread(target=pass_on, args=[store, self.request])
                answers.start()
                pass_on(self.request, store)
                answers.join()

    own_port = free_port()
    with socketserver.ThreadingTCPServer(("127.0.0.1", own_port), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield own_port
        finally:
            proxy.shutdown()


def apply_hosts(folder: Path, port: int, key: str, hosts: object) -> None:
    output = {"tfleet": {"value": {"hosts": hosts}}}
    (folder / "main.tf.json").write_text(json.dumps({"terraform": s3_backend(port, key), "output": output}))
    run(folder, ["terraform", "init", "-reconfigure"])
    run(folder, ["terraform", "apply", "-auto-approve"])


def record(folder: Path) -> None:
    requests: list[bytes] = []
    with minio(folder) as near, distant(near, requests) as port:
        with loopback_hosts(folder, 50):
            apply_hosts(folder, port, "few", json.loads((folder / "fleet.json").read_text())["hosts"])
            for name in ["fleet.json", "tfleet.toml"]:
                (folder / name).unlink()
            (folder / "site.yml").write_text(json.dumps([PLAY]))
            current_hosts(folder, requests)
        apply_hosts(
            folder, port, "many", {f"host{n}": {"vars": {"ansible_connection": "local"}} for n in range(MANY_HOSTS)}
        )
        many_hosts(folder, folder / "data/states/many.tfleet")


def current_hosts(folder: Path, requests: list[bytes]) -> None:
    """The peer is a dry run, which logs in to the same hosts, and takes no lock and writes nothing."""
    outdated: Command = ["tfleet", "configure", "--outdated"]
    run(folder, outdated)
    commands = {"tfleet configure --outdated": outdated, "The same with --check": [*outdated, "--check"]}
    against(race(folder, commands, runs=9), "The same with --check")

    rows = []
    for name, command in {**commands, "Ansible's call": ["./tfleet-inventory", "--list"]}.items():
        requests.clear()
        run(folder, command)
        to_record = sum(b".tfleet/" in request for request in requests)
        rows.append([name, str(len(requests) - to_record), str(to_record)])
    table(["Command", "Requests for the state", "Requests for the record"], rows)


def many_hosts(folder: Path, stored: Path) -> None:
    """No host has SSH, so the record alone knows what each was built from."""
    (folder / "tfleet.toml").write_text("[[steps]]\ncommand = ['true']\ncode = []\n")
    lines = ["tfleet configure", "tfleet configure --outdated", "tfleet status", "tfleet history"]
    rows = [[line, duration(run(folder, line.split()))] for line in lines]
    megabytes = sum(file.stat().st_size for file in stored.rglob("*") if file.is_file()) / 1e6
    table([f"{MANY_HOSTS:,} hosts, in a record of {megabytes:.1f} MB", "Time"], rows)
