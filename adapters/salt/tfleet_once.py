"""Does a piece of work once for all the processes of a salt-ssh run, which forks for each host."""

import contextlib
import fcntl
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

# It has no name, so nothing is left of it however the run ends.
RESULTS = tempfile.TemporaryFile("a+b", buffering=0)


@contextlib.contextmanager
def turn_at(key: Any) -> Iterator[None]:
    place = zlib.crc32(json.dumps(key).encode())
    fcntl.lockf(RESULTS, fcntl.LOCK_EX, 1, place)
    try:
        yield
    finally:
        fcntl.lockf(RESULTS, fcntl.LOCK_UN, 1, place)


def once(key: Any, work: Callable[[], Any]) -> Any:
    start = json.dumps(key).encode() + b"\t"
    with turn_at(key):
        for line in os.pread(RESULTS.fileno(), os.fstat(RESULTS.fileno()).st_size, 0).split(b"\n"):
            if line.startswith(start):
                return json.loads(line[len(start) :])
        result = work()
        RESULTS.write(start + json.dumps(result).encode() + b"\n")
        return result
