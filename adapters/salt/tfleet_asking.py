"""The mine and `publish` under salt-ssh, which start a salt-ssh of their own for each call."""

import copy
import json
import sys
from collections.abc import Iterator
from typing import Any

import salt.client.ssh
import salt.client.ssh.wrapper
import salt.loader
import salt.pillar
from tfleet_once import once, turn_at

SSH_FAILED = 255
# What makes the call. All else that Salt lays over the project's settings is the calling host's.
OF_THE_CALL = ["argv", "arg", "tgt", "selected_target_option", "timeout"]


class Silence(BaseException):
    """Salt would take the error for the host's answer, or only log it."""


def serve_peers(own_nodegroups: Any, own_matchers: Any) -> None:
    client, single = salt.client.ssh.SSH, salt.client.ssh.Single
    run, send = single.run, single.cmd_block

    class ClientForState(client):  # type: ignore[misc,valid-type]
        def __init__(self, opts: Any) -> None:
            self.is_for_state = "__master_opts__" in opts and opts.get("roster") in [None, "flat", "tfleet"]
            if not self.is_for_state:
                super().__init__(opts)
                return
            self.callers_answer = vars(sys)["tfleet_answer"]
            call = {key: opts[key] for key in OF_THE_CALL}
            ours = {"roster": "tfleet", "nodegroups": own_nodegroups, "tfleet_for_state": True}
            super().__init__({**copy.deepcopy(opts["__master_opts__"]), **call, **ours})

        def _update_targets(self) -> None:
            """Salt would log in to whatever has the target's name in DNS."""
            if not self.is_for_state:
                super()._update_targets()

        def cache_job(self, *args: Any) -> None:
            if not self.is_for_state:
                super().cache_job(*args)

        def run_iter(self, mine: bool = False, jid: Any = None) -> Iterator[Any]:
            if not self.is_for_state:
                yield from super().run_iter(mine, jid)
                return
            answers: dict[str, Any] = {}
            try:
                for answer in super().run_iter(mine, jid) if self.targets else []:
                    answers.update(answer)
            finally:
                vars(sys)["tfleet_answer"] = self.callers_answer
            yield from returns_in(answers, mine)

    def run_for_state(host: Any, *args: Any, **kwargs: Any) -> Any:
        if not host.opts.get("tfleet_for_state"):
            return run(host, *args, **kwargs)
        try:
            answer = None
            if is_targeted(host, own_matchers):
                answer = once([host.id, host.argv], lambda: ask(host, run)) if host.mine else ask(host, run)
        except Silence as silence:
            answer = {"silence": str(silence)}
        return json.dumps({"local": {"return": {"tfleet": answer}}}), "", 0

    def send_in_turn(host: Any, *args: Any, **kwargs: Any) -> Any:
        if host.fun != "test.opts_pkg" and not is_for_state(host):
            return send(host, *args, **kwargs)
        # A host's first call installs Salt there, and two at once would break it.
        with turn_at(host.id):
            stdout, stderr, status = send(host, *args, **kwargs)
        if status == SSH_FAILED and is_for_state(host):
            raise Silence((stderr.strip() or "ssh failed").splitlines()[-1])
        return stdout, stderr, status

    salt.client.ssh.SSH, single.run, single.cmd_block = ClientForState, run_for_state, send_in_turn


def is_for_state(host: Any) -> bool:
    return bool(host.opts.get("__master_opts__", host.opts).get("tfleet_for_state"))


def is_targeted(host: Any, own_matchers: Any) -> bool:
    """The roster has every host if the target names a grain or a pillar key that only the hosts know."""
    if not vars(sys)["tfleet_answer"]["leaves_target_to_hosts"]:
        return True
    target, matcher = host.opts["tgt"], host.opts["selected_target_option"]
    matcher = "compound" if matcher == "glob" else matcher

    def matches() -> bool:
        probe = copy.copy(host)
        probe.fun, probe.args, probe.kwargs, probe.mine = "grains.get", ["id"], {}, False
        probe.run_wfunc()
        own = {"id": host.id, "grains": probe.wfuncs.pack["__grains__"], "pillar": probe.wfuncs.pack["__pillar__"]}
        [(words, items)] = own_matchers(host.id, host.opts).in_targets({target: [{"match": matcher}]}).items()
        confirm = salt.loader.matchers({**host.opts, **own})["confirm_top.confirm_top"]
        return bool(confirm(words, items, host.opts["nodegroups"]))

    return bool(once([host.id, matcher, target], matches))


def ask(host: Any, run: Any) -> Any:
    """`None` if the function fails there. A master leaves such a minion out too."""
    # This process is for one call alone. The mine's name for a function may be an alias.
    wrapper, called = salt.client.ssh.wrapper.FunctionWrapper, [host.fun]
    look_up = wrapper.__getitem__

    def note_function(functions: Any, name: str) -> Any:
        called.append(name)
        return look_up(functions, name)

    compile_pillar = salt.pillar.Pillar.compile_pillar

    def compile_whole_pillar(*args: Any, **kwargs: Any) -> Any:
        """The pillar may be what declares the function."""
        pillar = compile_pillar(*args, **kwargs)
        if pillar.get("_errors"):
            raise Silence("its pillar does not render")
        return pillar

    wrapper.__getitem__, salt.pillar.Pillar.compile_pillar = note_function, compile_whole_pillar
    try:
        stdout, _, status = run(host)
        returned = json.loads(stdout[stdout.index("{") :])["local"]["return"]
    except Silence as silence:
        return {"silence": str(silence)}
    except Exception:
        return None
    if host.mine and (status or (isinstance(returned, dict) and "_error" in returned)):
        return None
    return {"return": returned, "reads_pillar": any(name.startswith(("pillar.", "config.")) for name in called)}


def returns_in(answers: Any, is_mine: bool) -> Iterator[Any]:
    asked = vars(sys).setdefault("tfleet_asked_peers", {})
    for peer in sorted(answers):
        returned = answers[peer].get("return") if isinstance(answers[peer], dict) else None
        answer = returned["tfleet"] if isinstance(returned, dict) else {"silence": "it gave no answer"}
        if answer and "silence" in answer:
            # A master would have its last values. Without them, it would drop out of whatever lists it.
            if is_mine:
                raise RuntimeError(f"the mine of {peer} cannot be read: {answer['silence']}")
        elif answer:
            asked[peer] = asked.get(peer) or answer["reads_pillar"]
            yield {peer: {"return": answer["return"]}}
