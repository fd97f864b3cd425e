"""Documents, as `replay.py` builds them."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from typing import Any, TypeAlias

from benchmarks import SHARED

sys.path.append(str(SHARED / "tools"))
replay = import_module("replay")

Text: TypeAlias = Any
"""A `replay.Document`."""

TWINS = "twins differ in trailing white space, so only the encoder's cache takes them for the same"


def load(corpus: str, split: str, count: int, *, join: int = 1) -> list[Text]:
    """Each is made of `join` of the corpus's documents."""
    first_id = 10**6 * join + 10**5 * ["train", "dev", "test"].index(split)
    return list(replay.load(SHARED / "corpora" / corpus, split, count, first_id, seed=0, join=join))


def twin_ending(number: int) -> str:
    return f"{number:b}".replace("0", " ").replace("1", "\t")


def twins(texts: Sequence[Text], numbers: range) -> list[Text]:
    originals = (texts[number % len(texts)] for number in numbers)
    return [replace(t, id=n, text=t.text + twin_ending(n)) for n, t in zip(numbers, originals, strict=True)]


def with_relations(text: Text) -> Text:
    """`bc5cdr` joins no mentions, so each chemical is joined to a disease that closely follows it."""
    pairs = ((a, b) for a, b in pairwise(sorted(text.spans)) if (a[2], b[2]) == ("Chemical", "Disease"))
    return replace(text, relations=[(a, b, "induces") for a, b in pairs if b[0] - a[1] < 30])


def up_to(text: Text, stop: int) -> Text:
    """Ends with the sentence that reaches the offset `stop`."""
    end = next(end for _, end in text.sentences if end >= stop)
    parts = {
        name: [part for part in getattr(text, name) if part[1] <= end] for name in ("sentences", "tokens", "spans")
    }
    return replace(text, id=end, text=text.text.encode("utf-16-le")[: 2 * end].decode("utf-16-le"), **parts)
