"""Changes the minions' keys, as tfleet has decided."""

from __future__ import annotations

import os
from typing import Any

from tfleet_settings import master_options
from tfleet_store import beside, create, remove


def delete(config_dir: str, names: list[str]) -> None:
    """As `salt-key -d` does it, which also has the master change the key that the deleted minions still know."""
    opts = master_options(config_dir)
    import salt.cache
    import salt.key

    # A master that has never run has none.
    os.makedirs(opts["cachedir"], exist_ok=True)
    with salt.key.get_key(opts) as keys:
        held = {status: [name for name in listed if name in names] for status, listed in keys.list_keys().items()}
        keys.delete_key(match_dict=held)
    # Salt 3008 leaves the mine behind, and 3006 has all of a minion's data in one bank. The session key stays, as
    # it does for salt-key: 3006's workers remember it, and would disagree about the next machine of that name.
    cache = salt.cache.factory(opts)
    for name in names:
        remove(f"{opts['cachedir']}/pillar_cache/{name}")
        cache.flush(f"minions/{name}")
        for bank in ["mine", "grains", "pillar"]:
            cache.flush(bank, name)


def accept(pki_dir: str, keys: dict[str, str]) -> None:
    """Writes the very key that was verified. `salt-key -a` would take whichever is pending by then."""
    os.makedirs(f"{pki_dir}/minions", exist_ok=True)
    for name, key in keys.items():
        draft = beside(f"{pki_dir}/minions/{name}")
        create(draft, key.encode(), 0o644)
        os.replace(draft, f"{pki_dir}/minions/{name}")
        remove(f"{pki_dir}/minions_pre/{name}")
        remove(f"{pki_dir}/minions_denied/{name}")


def announce(config_dir: str, names: list[str]) -> None:
    """For the reactors that wait for a key to be accepted."""
    opts = master_options(config_dir)
    import salt.utils.event

    with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
        for name in names:
            event: dict[str, Any] = {"result": True, "act": "accept", "id": name}
            bus.fire_event(event, "salt/key")
