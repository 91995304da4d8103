"""Puts the verdicts of the project's own matchers into a top file, where Salt would take their terms for globs."""

import re
from typing import Any

import salt.utils.minions as salt_minions

SALTS_LETTERS = "GPIJLNSERTM"


class OwnMatchers:
    """`letters` has each matcher's letter, or `None`. `is_match(matcher, expression, delimiter)` judges the minion."""

    def __init__(self, letters: Any, is_match: Any, nodegroups: Any) -> None:
        self.letters, self.is_match, self.nodegroups = letters, is_match, nodegroups or {}

    def in_top(self, top: Any) -> Any:
        return {environment: self.in_targets(targets or {}) for environment, targets in top.items()}

    def in_targets(self, targets: Any) -> Any:
        rewritten = {}
        for target, items in targets.items():
            items = [self.in_item(item) for item in ([items] if isinstance(items, str) else items or [])]
            named = [item for item in items if isinstance(item, dict) and "match" in item]
            compound = self.as_compound(str(target), named[-1]["match"] if named else "compound")
            if compound is None:
                rewritten[target] = items
                continue
            # Two targets may come to the same words.
            while compound in rewritten or compound in targets:
                compound += " "
            rewritten[compound] = [item for item in items if item not in named]
        return rewritten

    def in_item(self, item: Any) -> Any:
        if isinstance(item, dict) and "subfilter" in item:
            return {**item, "subfilter": self.in_targets(item["subfilter"])}
        return item

    def as_compound(self, target: str, matcher: str) -> Any:
        """`None` if Salt can evaluate it as it is."""
        if matcher in self.letters:
            return self.verdict(matcher, target, ":")
        if matcher not in ["compound", "nodegroup"]:
            return None
        words = target.split() if matcher == "compound" else [f"N@{target}"]
        decided = [self.in_word(word) for word in words]
        return " ".join(decided) if decided != words else None

    def in_word(self, word: str) -> str:
        term = re.fullmatch(r"([A-Z])(.?)@(.+)", word)
        if not term:
            return word
        letter, delimiter, expression = term.groups()
        for matcher, own_letter in self.letters.items():
            if own_letter == letter:
                return self.verdict(matcher, expression, delimiter or ":")
        if letter == "N" and self.letters and expression in self.nodegroups:
            words = list(salt_minions.nodegroup_comp(expression, self.nodegroups) or [])
            decided = [self.in_word(it) for it in words]
            return word if decided == words else " ".join(["(", *decided, ")"])
        if letter not in SALTS_LETTERS and not delimiter:
            raise ValueError(f"the top file has the term `{word}`, and no matcher has the letter {letter}")
        return word

    def verdict(self, matcher: str, expression: str, delimiter: str) -> str:
        return "*" if self.is_match(matcher, expression, delimiter) else "E@(?!)"
