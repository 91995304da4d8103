"""A stand-in for EC2, inside a lab: moto answers the API, and each instance that it makes becomes a host of the lab.

An instance boots from its user data, has no network while it is stopped, and ends when it is terminated.
"""

import base64
import pathlib
import subprocess
import time

from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.server import ThreadedMotoServer


def lab(*arguments):
    subprocess.run(["../lab/lab", *arguments], check=True)


def follow(instance, earlier, state):
    if state == "terminated":
        lab("destroy", instance.id)
    elif earlier is None:
        image = pathlib.Path(f"../{instance.id}.sh")
        image.write_bytes(base64.b64decode(str(instance.user_data or "")))
        lab("create", instance.id, "--key", "id.pub", "--image", str(image), f"public={instance.private_ip}")
    else:
        lab("exec", instance.id, "ip", "link", "set", "public", "up" if state == "running" else "down")


ThreadedMotoServer("127.0.0.1", 5000, verbose=False).start()
states = {}
while True:
    for instance in list(ec2_backends[DEFAULT_ACCOUNT_ID]["eu-west-1"].all_instances()):
        earlier, state = states.get(instance.id), instance.state
        if state != earlier:
            states[instance.id] = state
            follow(instance, earlier, state)
            print(state, flush=True)
    time.sleep(0.1)
