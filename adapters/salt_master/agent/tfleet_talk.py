"""The agent's half of the conversation: a request on stdin, and one JSON reply a line on stdout."""

from __future__ import annotations

import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Salt and login scripts print too.
MARK = "tfleet: "


class Refusal(Exception):
    """An error that the user can fix."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


def read_request() -> Any:
    return json.loads(sys.stdin.buffer.readline())


def read_bytes(size: int) -> bytes:
    content = sys.stdin.buffer.read(size)
    if len(content) != size:
        raise Refusal("the connection ended before all files had arrived", "run this again")
    return content


def say(kind: str, content: Any) -> None:
    """Fails once tfleet is gone, which stops the agent."""
    print(MARK + json.dumps({kind: content}, default=as_text), flush=True)


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
