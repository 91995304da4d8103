"""The external pillar that tfleet serves. `tfleet init --salt` writes and updates this file."""

import copy
import json
import os
import subprocess
import sys
from typing import Any


def ext_pillar(minion_id: str, pillar: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    answer = vars(sys).get("tfleet_answer")
    if answer and minion_id in answer["pillars"]:
        ours = {**answer["shared"], "self": answer["selves"][minion_id]}
        return copy.deepcopy({**answer["pillars"][minion_id], "tfleet": ours})
    # The roster did not run in this process, as on a master or with another roster.
    program = os.environ.get("TFLEET_BIN") or "tfleet"
    # A master runs in `/`, so there the project is found from this file.
    folder = os.path.dirname(os.path.realpath(__file__)) + "/../.." if os.getcwd() == "/" else None
    command = [program, "pillar", "--", minion_id]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise RuntimeError(f"cannot run {program}: {error.strerror}; install tfleet, or set TFLEET_BIN") from None
    if done.returncode == 1:  # The minion is not one of the fleet.
        return {}
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace").strip())
    data: dict[str, Any] = json.loads(done.stdout)
    return data
