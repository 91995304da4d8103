"""Renders the templates that ask other hosts before they are sent. On the host, the mine would be empty."""

import re
from typing import Any

import salt.client.ssh.state

ASKS_PEERS = re.compile(r"""salt(__)?\W{1,3}(mine\W{1,5}get|publish\W{1,5}(publish|full_data))\b""")
IMPORTS = re.compile(r"\{%-?\s*(from|import|include)\b")


def render_before_sending() -> None:
    module, states = salt.client.ssh.state, []
    load_modules, make_package = module.SSHState.load_modules, module.prep_trans_tar

    def note_state(state: Any, *args: Any, **kwargs: Any) -> Any:
        states.append(state)
        return load_modules(state, *args, **kwargs)

    def render_and_package(client: Any, chunks: Any, references: Any, *args: Any, **kwargs: Any) -> Any:
        for chunk in chunks:
            if states and chunk.get("template"):
                Template(client, states[-1], chunk, references).render_if_it_asks_peers()
        return make_package(client, chunks, references, *args, **kwargs)

    module.SSHState.load_modules, module.prep_trans_tar = note_state, render_and_package


class Template:
    def __init__(self, client: Any, state: Any, chunk: Any, references: Any) -> None:
        self.client, self.state, self.chunk = client, state, chunk
        self.saltenv = chunk.get("saltenv") or chunk.get("__env__", "base")
        self.sent_along = [source for sources in references.get(self.saltenv, []) for source in sources]

    def files_of(self, source: Any) -> list[str]:
        if not str(source).startswith("salt://"):
            return []
        cache = f"salt-ssh/{self.state.opts['id']}"
        file = self.client.cache_file(source, self.saltenv, cachedir=cache)
        return [file] if file else list(self.client.cache_dir(source, self.saltenv, cachedir=cache))

    def text_of(self, source: Any) -> str:
        texts = []
        for path in self.files_of(source):
            with open(path, encoding="utf-8", errors="replace") as file:
                texts.append(file.read())
        return "\n".join(texts)

    def asks_peers(self, source: Any) -> bool:
        text = self.text_of(source)
        if IMPORTS.search(text):
            text += "".join(self.text_of(it) for it in self.sent_along if it.rpartition("/")[2] in text)
        return bool(ASKS_PEERS.search(text))

    def render_if_it_asks_peers(self) -> None:
        chunk = self.chunk
        sources = chunk.get("source") or chunk.get("sources") or []
        found = [source for source in (sources if isinstance(sources, list) else [sources]) if self.files_of(source)]
        if not found or not any(map(self.asks_peers, found if "sources" in chunk else found[:1])):
            return
        function = f"{chunk['state']}.{chunk['fun']}"
        if function != "file.managed":
            raise RuntimeError(
                f"{found[0]} asks other hosts, and `{function}` renders it on the host, which cannot; "
                "ask in the state file, and pass the answer in `context`"
            )
        [path] = self.files_of(found[0])
        context = {key: chunk.get(key) for key in ["name", "user", "group", "mode", "attrs"]}
        context.update({"source": found[0], **(chunk.get("defaults") or {}), **(chunk.get("context") or {})})
        rendered = self.state.rend[chunk["template"]](path, self.saltenv, "", context=context, tmplpath=path)
        for key in ["source", "template", "defaults", "context"]:
            chunk.pop(key, None)
        chunk.update(contents=rendered if isinstance(rendered, str) else rendered.read(), contents_newline=False)
