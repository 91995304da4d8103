"""Times whole commands side by side, and starts the servers that they need."""

import os
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release"
PROGRAMS = [
    RELEASE,
    RELEASE / "examples",
    *(TOOLS / name / "bin" for name in ["terraform", "terragrunt", "servers", "ansible", "salt"]),
]

Command = Sequence[str | Path]


@dataclass
class Cost:
    seconds: float
    megabytes: float


def environment(folder: Path) -> dict[str, str]:
    """No credentials, and nowhere to call out to."""
    path = ":".join([*map(str, PROGRAMS), "/usr/bin", "/bin", "/usr/sbin"])
    offline = {"CHECKPOINT_DISABLE": "1", "AWS_EC2_METADATA_DISABLED": "true", "HTTPS_PROXY": "http://127.0.0.1:9"}
    return {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8", **offline}


def run(folder: Path, command: Command) -> float:
    """Runs a command that must succeed, and returns its wall time."""
    started = time.perf_counter()
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment(folder),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if done.returncode != 0:
        raise SystemExit(f"{command} failed:\n{done.stderr.decode()[-2000:]}")
    return time.perf_counter() - started


def peak_megabytes(folder: Path, command: Command) -> float:
    """GNU time measures it, since a child of Python would start with Python's own size."""
    run(folder, ["/usr/bin/time", "-f", "%M", "-o", folder / "peak", *command])
    return int((folder / "peak").read_text()) * 1024 / 1e6


def race(
    folder: Path, commands: Mapping[str, Command], runs: int, before_each: Callable[[str], object] = lambda _: None
) -> dict[str, Cost]:
    """The median time of each command, which take turns so that a busy moment hits all. A warm-up gives the memory."""
    peaks, times = {}, {name: list[float]() for name in commands}
    for name, command in commands.items():
        before_each(name)
        peaks[name] = peak_megabytes(folder, command)
    for turn in range(runs):
        # A command that follows a large one waits longer for its memory, so none keeps its place.
        for name, command in random.Random(turn).sample(list(commands.items()), len(commands)):
            before_each(name)
            times[name].append(run(folder, command))
    return {name: Cost(statistics.median(times[name]), peaks[name]) for name in commands}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def server(folder: Path, command: Command, is_ready: Command) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env=environment(folder), stdout=quiet, stderr=quiet) as process:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(is_ready, cwd=folder, env=environment(folder), stdout=quiet, stderr=quiet).returncode:
                if time.monotonic() > deadline:
                    raise SystemExit(f"{command} did not start")
                time.sleep(0.2)
            yield
        finally:
            process.kill()


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def against(costs: Mapping[str, Cost], peer: str) -> None:
    rows = [[name, duration(cost.seconds), f"{costs[peer].seconds / cost.seconds:.2f}"] for name, cost in costs.items()]
    table(["Command", "Time", "Speed"], rows)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f} ms"
