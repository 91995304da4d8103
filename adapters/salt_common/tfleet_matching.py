"""Matches a top file's target, and raises what Salt would only log. tfleet pastes this where it is imported."""

import logging
import re
from typing import Any


class Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def is_match(matches: Any, nodegroups: Any, target: str, items: Any) -> bool:
    """A group that this environment lacks matches nobody, which is surely right only without `not` and `or`."""
    unknown = [name for name in re.findall(r"(?:^|\s)N@(\S+)", target) if name not in nodegroups]
    if unknown and {"not", "or"} & set(target.split()):
        raise ValueError(f"the top file's target `{target}` names the unknown group `{unknown[0]}`")
    if unknown:
        return False
    # Salt only logs a target that it cannot evaluate.
    errors = Errors()
    logging.getLogger("salt").addHandler(errors)
    try:
        is_matched = bool(matches(target, items, nodegroups))
    finally:
        logging.getLogger("salt").removeHandler(errors)
    if errors.messages:
        raise ValueError(errors.messages[0])
    return is_matched
