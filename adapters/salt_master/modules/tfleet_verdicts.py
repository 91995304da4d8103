"""The project's own matchers on a master, which has only the verdicts that were published."""

from typing import Any

from tfleet_own_matchers import OwnMatchers


def published_matchers(published: Any, minion_id: str, nodegroups: Any) -> OwnMatchers:
    def is_match(matcher: str, expression: str, delimiter: str) -> bool:
        verdict = published["verdicts"].get(f"{matcher} {delimiter} {expression}")
        if verdict is None:
            raise ValueError(f"a master has no `{matcher}` matcher, so write `{expression}` in the top file as it is")
        if isinstance(verdict, str):
            raise ValueError(verdict)
        return minion_id in verdict

    return OwnMatchers(published.get("letters", {}), is_match, nodegroups)
