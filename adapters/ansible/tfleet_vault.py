"""Tells tfleet each value that Ansible takes out of a vault, before anything can print it."""

from __future__ import annotations

import json
import os
from typing import Any

import yaml
from ansible.parsing.vault import VaultLib, is_encrypted
from ansible.plugins.callback import CallbackBase

# Taken out of the environment, so that a playbook which a task runs does not write there too.
SECRETS_FILE = os.environ.pop("TFLEET_ANSIBLE_SECRETS", None)
# Anything longer is a file to copy, such as a database's dump. It would be slow to parse, and to look for.
LONGEST_VAULT = 1024 * 1024
LONGEST_SECRET = 64 * 1024


def leaves(value: Any) -> list[str]:
    if isinstance(value, dict):
        return leaves(list(value.values()))
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def secrets_in(plaintext: bytes) -> list[str]:
    """A vault holds a file of vars, whose names are no secrets, or else one text."""
    if len(plaintext) > LONGEST_VAULT:
        return []
    try:
        text = plaintext.decode()
        parsed = yaml.load(text, Loader=yaml.BaseLoader)
        values = leaves(parsed) if isinstance(parsed, dict) else []
    except UnicodeDecodeError:
        return []
    except (yaml.YAMLError, RecursionError):
        values = []
    # One line may as well be a password with a colon.
    return values if values and "\n" in text.strip() else [text, *values]


def record_decryptions(path: str) -> None:
    """A worker decrypts too, and what it prints goes by another way. So each process appends to one file."""
    decrypt = VaultLib.decrypt_and_get_vault_id

    def decrypt_and_record(*args: Any, **kwargs: Any) -> Any:
        decrypted = decrypt(*args, **kwargs)
        secrets = [secret for secret in secrets_in(decrypted[0]) if len(secret) <= LONGEST_SECRET]
        with open(path, "ab", buffering=0) as file:
            file.write(json.dumps(secrets).encode() + b"\n")
        return decrypted

    VaultLib.decrypt_and_get_vault_id = decrypt_and_record


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "tfleet_vault"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if SECRETS_FILE:
            record_decryptions(SECRETS_FILE)

    def v2_playbook_on_start(self, playbook: Any) -> None:
        # Some files, such as those of `-e @FILE`, are opened before any plugin is loaded.
        loader = playbook.get_loader()
        if loader._vault.secrets:
            for path in filter(os.path.isfile, list(loader._FILE_CACHE)):
                with open(path, "rb") as file:
                    content = file.read()
                if is_encrypted(content):
                    loader._vault.decrypt(content)
