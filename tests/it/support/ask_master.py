"""Prints what Salt's own code makes of a master's settings, whether or not that master runs."""

import json
import sys

import salt.config
import salt.fileserver
import salt.loader
import salt.pillar
import salt.utils.minions

config_dir, question, *names = sys.argv[1:]
opts = salt.config.master_config(f"{config_dir}/master")


def pillar(name):
    # A minion may claim any grain.
    compiled = salt.pillar.Pillar(opts, {"id": name, "role": "claimed"}, name, "base").compile_pillar()
    return {key: compiled[key] for key in compiled}


def nodegroup(name):
    words = salt.utils.minions.nodegroup_comp(name, opts["nodegroups"])
    match = salt.loader.matchers(opts)["compound_match.match"]
    return words and [host for host in json.loads(names[0]) if match(list(words), dict(opts), host)]


def files(environment):
    return salt.fileserver.Fileserver(opts).file_list({"saltenv": environment})


if question == "nodegroups":
    answer = {name: nodegroup(name) for name in names[1:]}
else:
    answer = {name: {"pillars": pillar, "settings": opts.get, "files": files}[question](name) for name in names}
print(json.dumps(answer))
