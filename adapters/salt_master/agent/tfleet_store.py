"""What tfleet keeps on a master, in a folder that only the master's user can enter.

fleets/NAME     a link to the fleet's current release. To replace it is to publish
previews/NAME   the same for `configure --check`, while that runs
releases/ID/    the fleet's manifest, names, pillars, nodegroups and top file, and a link to its code
code/DIGEST/    states and pillar files, which several releases may share
keys/NAME       whose keys the fleet manages
refreshed/NAME  the pillar that each minion last fetched
"""

from __future__ import annotations

import fcntl
import json
import os

from tfleet_talk import read_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

FOLDERS = ["fleets", "previews", "releases", "code", "keys", "refreshed"]


def names_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return []


def read(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except FileNotFoundError:
        return None


def create(path: str, content: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace(path: str, text: str, mode: int = 0o600) -> None:
    """A reader finds the old content or the new one."""
    if read(path) != text:
        draft = beside(path)
        create(draft, text.encode(), mode)
        os.replace(draft, path)


def beside(path: str) -> str:
    return f"{os.path.dirname(path)}/.{os.urandom(6).hex()}"


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


class Store:
    def __init__(self, config_dir: str) -> None:
        self.root = f"{config_dir}/tfleet/data"

    def path(self, *steps: str) -> str:
        return os.path.join(self.root, *steps)

    def lock(self, name: str = "store") -> IO[str]:
        """Held until the file is closed."""
        for folder in FOLDERS:
            os.makedirs(self.path(folder), exist_ok=True)
        file = open(self.path(f".{name}.lock"), "w")
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def revision(self) -> str:
        """Changes with each change to a fleet or to the keys that it manages."""
        return read(self.path("revision")) or ""

    def raise_revision(self) -> None:
        replace(self.path("revision"), os.urandom(6).hex())

    def manifest(self, fleet: str) -> Any:
        return json.loads(read(self.path("fleets", fleet, "manifest.json")) or "null")

    def entries(self, fleet: str) -> dict[str, tuple[str, str]]:
        """Each minion's digest, and its entry as text."""
        lines = (read(self.path("fleets", fleet, "minions")) or "").split("\n")
        return {name: (digest, entry) for name, digest, entry in (line.split("\t") for line in lines if line)}

    def last_fetched(self, fleet: str) -> Any:
        return json.loads(read(self.path("refreshed", fleet)) or "{}")

    def note_fetched(self, fleet: str, digests: dict[str, str | None]) -> None:
        """`None` has a minion fetch its pillar again. The caller holds the lock."""
        replace(self.path("refreshed", fleet), json.dumps({**self.last_fetched(fleet), **digests}))

    def receive(self, release: Any) -> str:
        """Stores the files that follow on stdin. Nothing reads them before they are linked."""
        code = self.path("code", release["code"])
        if release["code_files"] is not None:
            draft = receive_files(beside(code), release["code_files"])
            if not os.path.exists(code):
                os.rename(draft, code)
        folder = receive_files(self.path("releases", os.urandom(6).hex()), release["files"])
        os.symlink(f"../../code/{release['code']}", f"{folder}/code")
        return folder

    def link(self, kind: str, fleet: str, release: str) -> None:
        link = self.path(kind, fleet)
        draft = beside(link)
        os.symlink(f"../releases/{os.path.basename(release)}", draft)
        os.replace(draft, link)

    def sweep(self) -> None:
        """Removes what no link leads to: earlier releases, and all that a run left when it was cut off."""
        for fleet in names_in(self.path("previews")):
            if not self.is_locked(fleet):
                remove(self.path("previews", fleet))
        used = set()
        for kind in ["fleets", "previews"]:
            for fleet in names_in(self.path(kind)):
                used |= {os.path.realpath(self.path(kind, fleet)), os.path.realpath(self.path(kind, fleet, "code"))}
        for folder in FOLDERS:
            for name in os.listdir(self.path(folder)):
                path = self.path(folder, name)
                if name.startswith(".") or (folder in ["releases", "code"] and os.path.realpath(path) not in used):
                    remove(path)

    def lock_preview(self, fleet: str) -> IO[str]:
        return self.lock(f"preview-{fleet}")

    def is_locked(self, fleet: str) -> bool:
        with open(self.path(f".preview-{fleet}.lock"), "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


def receive_files(folder: str, files: list[Any]) -> str:
    os.mkdir(folder)
    for file in files:
        path = os.path.join(folder, file["path"])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        create(path, read_bytes(file["size"]), 0o700 if file["is_program"] else 0o600)
    return folder
