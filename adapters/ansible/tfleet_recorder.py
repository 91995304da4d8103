"""Writes down what a playbook run reads, and for whom, as one line of JSON each."""

from __future__ import annotations

import inspect
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

EVERYONE = ("*",)
NOBODY = ("",)


class Scope(threading.local):
    """What the code that is running is doing. A forked worker keeps it."""

    # Each is `*`, a play's id, or `host:NAME`. With none, a read is for the play that is running.
    audience: tuple[str, ...] = ()
    # Logging in is no input, whatever it reads.
    is_muted = False
    # The user's code has named the path, so it counts wherever it is.
    is_named = False
    # How the files that are opened now are used.
    use = "bytes"
    # The lookup or vars plugin that is running, in words.
    plugin = ""


scope = Scope()


@contextmanager
def within(**changes: Any) -> Iterator[None]:
    before = {name: getattr(scope, name) for name in changes}
    vars(scope).update(changes)
    try:
        yield
    finally:
        vars(scope).update(before)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` gets the function as it was, and then the arguments of the call."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)


def run_within(**changes: Any) -> Callable[..., Any]:
    def around(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with within(**changes):
            return call(*args, **kwargs)

    return around


def of_host(name: str) -> tuple[str, ...]:
    return (f"host:{name}",)


class Recorder:
    def __init__(self, file: str) -> None:
        self.file = file
        self.main_process = os.getpid()
        self.running = EVERYONE
        self.written: set[tuple[str, str, str, str]] = set()
        # A process that is no task's, such as Mitogen's, reads only what a task has found before.
        os.register_at_fork(after_in_child=lambda: vars(scope).update(audience=NOBODY))

    def is_main_process(self) -> bool:
        return os.getpid() == self.main_process

    def note(self, kind: str, name: str, detail: str = "", time: float | None = None) -> None:
        if scope.is_muted:
            return
        for audience in scope.audience or self.running:
            read = (audience, kind, str(name), str(detail))
            if read not in self.written:
                self.written.add(read)
                self.write(json.dumps([*read, time]))

    def note_for(self, audience: tuple[str, ...], kind: str, name: str) -> None:
        with within(audience=audience):
            self.note(kind, name)

    def write(self, line: str) -> None:
        try:
            with within(is_muted=True), open(self.file, "ab", buffering=0) as file:
                file.write(line.encode() + b"\n")
        except OSError as error:
            print(f"tfleet-notice: unrecorded {error.strerror}", flush=True)
