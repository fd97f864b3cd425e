"""Abbreviations that a text defines, as in "Wilson disease (WD)", after Schwartz and Hearst (2003)."""

import numpy as np
import regex

from recommender.documents import Offsets
from recommender.normalization import normalize_text

_BRACKETED = regex.compile(r"\(\s?([\p{L}\p{N}][\p{L}\p{N}/+ -]{0,10}?[\p{L}\p{N}])\s?[);,]")


def find_abbreviations(text: str) -> dict[str, Offsets]:
    """Each short form, with the place of the long form at its first definition."""
    found: dict[str, Offsets] = {}
    normalized = normalize_text(text)
    source, text = text, normalized.text
    for match in _BRACKETED.finditer(text):
        short = match[1]
        if short == short.lower():
            continue
        short_begin, short_end = normalized.to_source(np.array(match.span(1)))
        if (written := source[short_begin:short_end]) in found:
            continue
        origin = max(0, match.start() - 20 * len(short))
        before = text[origin : match.start()].rstrip()
        begin = _long_form_start(before, short)
        if begin is not None and len(before[begin:].split()) <= min(len(short) + 5, 2 * len(short)):
            long_begin, long_end = normalized.to_source(origin + np.array([begin, len(before)])).tolist()
            found[written] = long_begin, long_end
    return found


def _long_form_start(before: str, short: str) -> int | None:
    """Matches the short form's letters from the right; the first must start a word."""
    letters = [letter.lower() for letter in short if letter.isalnum()]
    for at in reversed(range(len(before))):
        if before[at].lower() == letters[-1] and (len(letters) > 1 or not before[at - 1 : at].isalnum()):
            letters.pop()
            if not letters:
                return at
    return None
