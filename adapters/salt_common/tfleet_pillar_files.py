"""Lets pillar files and their top file see the fleet's values.

Salt's own way, `ext_pillar_first`, would also let the files win over those.
"""

from typing import Any

import salt.pillar as salt_pillar


def showing(opts: Any, values: Any) -> Any:
    earlier = opts.get("pillar") or {}
    # That setting would merge them into the result a second time.
    merges = bool(earlier) and opts.get("ssh_merge_pillar")
    return {**opts, "pillar": {**values, **earlier}, "ssh_merge_pillar": merges}


def show_to_pillar_files(values_for: Any) -> None:
    """`values_for` takes a `Pillar`, and gives `None` for a minion outside the fleet."""
    compile_pillar = salt_pillar.Pillar.compile_pillar

    def compile_with_fleet(pillar: Any, *args: Any, **kwargs: Any) -> Any:
        is_due = "tfleet" not in (pillar.opts.get("pillar") or {}) and any(pillar.avail[it] for it in pillar.avail)
        values = values_for(pillar) if is_due else None
        if values is None:
            return compile_pillar(pillar, *args, **kwargs)
        # Its loaders took their copies of the pillar when it was made.
        again = type(pillar)(
            showing(pillar.opts, values),
            pillar.opts["grains"],
            pillar.minion_id,
            pillar.saltenv,
            pillar_override=pillar.pillar_override,
            extra_minion_data=pillar.extra_minion_data,
        )
        again.ext = pillar.ext
        return compile_pillar(again, *args, **kwargs)

    salt_pillar.Pillar.compile_pillar = compile_with_fleet
