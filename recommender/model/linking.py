"""Links mentions to concepts by how they are spelled. It serves features with too many values for a classifier."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from recommender.documents import UNLABELLED, Position
from recommender.model.abbreviations import find_abbreviations
from recommender.model.lexicon import Lexicon
from recommender.segmentation import find_tokens

_NEIGHBOURS = 20
_QUERIES_AT_ONCE = 64
_count_trigrams = HashingVectorizer(
    analyzer="char_wb", ngram_range=(3, 3), n_features=2**18, alternate_sign=False, norm=None, strip_accents="unicode"
).transform


class Link(NamedTuple):
    label: str
    name: str
    """The known name that the mention resembles."""
    evidence: tuple[float, ...]
    runner_up: str | None


class Vocabulary:
    """Names with their identifiers. Hashed, so that a large one is prepared once and not for each model."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self.entries = list(entries)
        """`(identifier, name)`"""
        self.trigrams = _count_trigrams([_words(name) for _, name in self.entries] or [""])[: len(self.entries)]


class Linker:
    def __init__(self, lexicon: Lexicon, vocabulary: Vocabulary | None) -> None:
        counts = {(label, term): n for term, e in lexicon.terms.items() for label, n in e.labels.items()}
        counts = {entry: n for entry, n in counts.items() if entry[0] != UNLABELLED}
        parts = [Vocabulary(counts), vocabulary or Vocabulary([])]
        self._entries = parts[0].entries + parts[1].entries
        # Of equally similar names the more often annotated wins, and any annotated one beats the vocabulary's.
        self._counts = np.array([*counts.values(), *[0.5] * len(parts[1].entries)])
        if self._entries:
            self._weighting = TfidfTransformer(sublinear_tf=True)
            self._names = self._weighting.fit_transform(vstack([part.trigrams for part in parts])).T.tocsr()

    def link(self, text: str, positions: Sequence[Position]) -> list[Link | None]:
        """A short form is looked up as it stands and as the text defines it; the definition usually wins."""
        long_forms = {short: text[begin:end] for short, (begin, end) in find_abbreviations(text).items()}
        plain = [_words(text[begin:end]) for begin, end in positions]
        expanded = [_words(text[begin:end], long_forms) for begin, end in positions]
        queries = sorted({*plain, *expanded}) if self._entries else []
        found: dict[str, Link | None] = {}
        for at in range(0, len(queries), _QUERIES_AT_ONCE):
            chunk = queries[at : at + _QUERIES_AT_ONCE]
            similarities = self._weighting.transform(_count_trigrams(chunk)) @ self._names
            found |= {
                query: self._nearest(row.indices, row.data) for query, row in zip(chunk, similarities, strict=True)
            }

        def better(as_written: Link | None, as_defined: Link | None) -> Link | None:
            if as_written and as_defined and as_defined.evidence[1] < 0.6 * as_written.evidence[1]:
                return as_written
            return as_defined or as_written

        return [better(found.get(short), found.get(long)) for short, long in zip(plain, expanded, strict=True)]

    def _nearest(self, indices: np.ndarray, similarities: np.ndarray) -> Link | None:
        if not len(indices):
            return None
        order = np.argsort(-similarities - 0.002 * np.log(self._counts[indices]), kind="stable")[:_NEIGHBOURS]
        (label, name), best = self._entries[indices[order[0]]], float(similarities[order[0]])
        rival = next((at for at in order if self._entries[indices[at]][0] != label), None)
        margin = best - (0 if rival is None else float(similarities[rival]))
        tied = indices[order][similarities[order] > best - 1e-6]
        share = float(self._counts[indices[order[0]]] / self._counts[tied].sum())
        runner_up = self._entries[indices[rival]][0] if rival is not None and margin < 0.05 else None
        return Link(label, name, (1.0, best, float(best > 0.999), margin, share), runner_up)


def _words(mention: str, long_forms: Mapping[str, str] = {}) -> str:
    """Lower case, without punctuation unless that is all there is, and with short forms written out."""
    if mention in long_forms:
        return _words(long_forms[mention])
    tokens = [mention[begin:end] for begin, end in find_tokens(mention)]
    words = [_words(long_forms[t]) if t in long_forms else t.lower() for t in tokens if t[0].isalnum()]
    return " ".join(words or tokens)
