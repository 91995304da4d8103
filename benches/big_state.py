"""Prints a state of N machines, each of them an aws_instance, an ansible_host and a salt_host."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

ROLES = ["web", "db", "cache", "queue"]
ZONES = ["us-east-2a", "us-east-2b", "us-east-2c"]
# The AWS provider writes every attribute, set or not, and so most of a real state is of no use to a fleet.
UNSET = ["host_id", "iam_instance_profile", "key_name", "outpost_arn", "placement_group", "public_dns", "timeouts"]
OFF = ["associate_public_ip_address", "disable_api_stop", "disable_api_termination", "ebs_optimized", "monitoring"]

Attributes = dict[str, object]


@dataclass
class Machine:
    number: int

    @property
    def role(self) -> str:
        return ROLES[self.number % len(ROLES)]

    @property
    def zone(self) -> str:
        return ZONES[self.number % len(ZONES)]

    @property
    def name(self) -> str:
        return f"{self.role}{self.number}.fleet.example"

    @property
    def address(self) -> str:
        return str(IPv4Address("10.0.0.1") + self.number)

    def aws_id(self, prefix: str) -> str:
        return f"{prefix}-{self.number:017x}"


def disk(machine: Machine, device: str, gigabytes: int) -> Attributes:
    return {
        "delete_on_termination": True,
        "device_name": device,
        "encrypted": False,
        "iops": 3 * gigabytes,
        "tags": {},
        "volume_id": machine.aws_id("vol"),
        "volume_size": gigabytes,
        "volume_type": "gp2",
    }


def aws_instance(machine: Machine) -> Attributes:
    tags = {"Name": machine.name, "Role": machine.role, "Team": f"team{machine.number % 7}"}
    return {
        **dict.fromkeys(UNSET),
        **dict.fromkeys(OFF, False),
        "ami": "ami-0f00ba40f00ba40f0",
        "arn": f"arn:aws:ec2:us-east-2:111122223333:instance/{machine.aws_id('i')}",
        "availability_zone": machine.zone,
        "credit_specification": [{"cpu_credits": "unlimited"}],
        "ebs_block_device": [disk(machine, "/dev/sdf", 200)],
        "id": machine.aws_id("i"),
        "instance_state": "running",
        "instance_type": "t3.medium",
        "maintenance_options": [{"auto_recovery": "default"}],
        "primary_network_interface_id": machine.aws_id("eni"),
        "private_dns": f"ip-{machine.address.replace('.', '-')}.us-east-2.compute.internal",
        "private_dns_name_options": [{"enable_resource_name_dns_a_record": False, "hostname_type": "ip-name"}],
        "private_ip": machine.address,
        "public_ip": "",
        "root_block_device": [disk(machine, "/dev/sda1", 50)],
        "source_dest_check": True,
        "subnet_id": "subnet-0a1b2c3d4e5f60718",
        "tags": tags,
        "tags_all": tags,
        "tenancy": "default",
        "user_data": f'#!/bin/sh\nhostnamectl set-hostname "{machine.name}"\napt-get install -y python3\n',
        "vpc_security_group_ids": ["sg-0a1b2c3d4e5f60718"],
    }


def ansible_host(machine: Machine) -> Attributes:
    return {
        "groups": [machine.role, "live"],
        "id": machine.name,
        "inventory_hostname": machine.name,
        "variable_priority": 50,
        "vars": {"ansible_host": machine.address, "ansible_user": "admin", "zone": machine.zone},
    }


def salt_host(machine: Machine) -> Attributes:
    return {
        **dict.fromkeys(["cmd_umask", "minion_opts", "passwd", "port", "priv", "sudo_user", "thin_dir", "timeout"]),
        "host": machine.address,
        "id": machine.name,
        "salt_id": machine.name,
        "sudo": True,
        "user": "admin",
    }


def resource(provider: str, attributes: Callable[[Machine], Attributes], count: int) -> Attributes:
    instances = [
        {"index_key": n, "schema_version": 0, "attributes": attributes(Machine(n)), "sensitive_attributes": []}
        for n in range(count)
    ]
    return {
        "mode": "managed",
        "type": attributes.__name__,
        "name": "fleet",
        "provider": f'provider["registry.terraform.io/{provider}"]',
        "instances": instances,
    }


def write_state(count: int, file: Path) -> None:
    resources = [
        resource("nbering/ansible", ansible_host, count),
        resource("hashicorp/aws", aws_instance, count),
        resource("dmacvicar/salt", salt_host, count),
    ]
    state = {"version": 4, "terraform_version": "1.9.0", "serial": 1, "lineage": "benchmark", "outputs": {}}
    with file.open("w") as out:
        json.dump({**state, "resources": resources}, out, indent=2)


if __name__ == "__main__":
    write_state(int(sys.argv[1]), Path("/dev/stdout"))
