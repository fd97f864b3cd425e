"""How likely an annotator was to leave a real span unmarked, even in text that they read.

People work through one label at a time, click in any order, or accept single suggestions all over a project. A gap in
such a document is weak evidence or none, and the loss treats it so.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

import numpy as np

from recommender.coverage import Coverage
from recommender.documents import UNLABELLED, Annotation
from recommender.model.lexicon import TermFinder, terms_at
from recommender.model.units import Units
from recommender.partial_annotation import (
    SAMPLING_SHARE,
    THOROUGH_EVIDENCE,
    find_pending_labels,
    is_dense,
    misses_few,
    weigh_thoroughness,
)

Omissions = dict[str, float]
"""For each label, the probability that a span which should have it is not annotated."""

LEFT_OUT = 1.0
_SAMPLED_SENTENCE = 0.6
"""Roughly the share of a sentence's spans that one accepted suggestion leaves unmarked."""
_MANY_SAMPLED_DOCUMENTS, _ENOUGH_THOROUGH_SPANS = 5, 30


class _Work:
    """One document's annotations, held against the terms that are annotated anywhere in the project."""

    def __init__(self, units: Units) -> None:
        self.units, self.document = units, units.document
        self.spans = [span for span in self.document.spans if span.label != UNLABELLED]
        self.terms = terms_at(units, [span.position for span in self.spans])
        self.labels = {span.label for span in self.spans}

    def is_beyond_doubt(self, passed: list[Annotation]) -> bool:
        """Whether its spans vary and, up to the last, are in most sentences and pass over hardly any known term."""
        starts = [begin for begin, _ in self.document.sentences]
        last = bisect_right(starts, max(span.begin for span in self.spans))
        missed = sum(bisect_right(starts, occurrence.begin) <= last for occurrence in passed)
        is_varied = 4 * len(set(self.terms)) >= len(self.spans)
        return len(starts) <= 2 or (
            is_dense(self.document, self.spans) and is_varied and misses_few(missed, len(self.spans))
        )

    def passed_over(self, finder: TermFinder) -> list[Annotation]:
        """The unannotated occurrences of known terms, each under its term."""
        taken = Coverage(
            (a.begin, a.end) for a in self.document.spans + self.document.rejected + self.document.disputed
        )
        found = (Annotation(self.units.position(first, last), term) for first, last, term in finder.find(self.units))
        return [occurrence for occurrence in found if not taken.overlaps(*occurrence.position)]


def estimate_omissions(documents: Sequence[Units]) -> list[Omissions]:
    works = [_Work(units) for units in documents]
    uses, labels_of = Counter(term for work in works for term in work.terms), dict[str, set[str]]()
    for work in works:
        for term, span in zip(work.terms, work.spans, strict=True):
            labels_of.setdefault(term, set()).add(span.label)
    labels, finder = set[str]().union(*labels_of.values()), TermFinder(labels_of)

    def is_thorough(work: _Work, passed: list[Annotation]) -> bool:
        """Marking known terms speaks for reading word by word, and passing them over speaks against it."""
        last = max(span.end for span in work.spans)
        # Short words, such as pronouns, are often not entities at all.
        missed = {t for (_, end), t in passed if end <= last and len(t) > 3 and labels_of[t] & work.labels}
        marked = set(work.terms) - missed
        confirmed = sum(uses[term] > 1 for term in marked)
        if len(work.document.sentences) <= 2:
            return len(missed) <= len(marked)
        return weigh_thoroughness(len(marked), confirmed, len(work.spans), len(missed)) >= THOROUGH_EVIDENCE

    vouched_for = sum(len(work.spans) for work in works if work.document.complete)
    rates, sampled, doubtful = {work: Omissions() for work in works}, set[_Work](), set[_Work]()
    for work in (work for work in works if work.spans and not work.document.complete):
        passed, reviewed = work.passed_over(finder), work.document.reviewed_spans
        skipped = {label for _, term in passed for label in labels_of[term]}
        pending = find_pending_labels(labels, work.labels, len(work.spans), skipped)
        if reviewed:  # The vote knows what each annotator has done, and whose copy is in hand.
            pending.update(reviewed.pending_labels)
            read = Coverage(reviewed.regions)
            passed = [a for a in passed if read.covers(*a.position) and labels_of[a.label] - pending]
        rates[work] = dict.fromkeys(pending, LEFT_OUT)
        if (work.document.in_hand and not reviewed) or not is_thorough(work, passed):
            sampled.add(work)
        elif vouched_for >= _ENOUGH_THOROUGH_SPANS or not work.is_beyond_doubt(passed):
            doubtful.add(work)

    # Active learning piles spans up in some documents by chance, and leaves out just the most obvious ones. A few such
    # piles, taken for thorough work, would teach that the obvious is wrong.
    if len(sampled) >= max(2 * _MANY_SAMPLED_DOCUMENTS, SAMPLING_SHARE * len(works)):
        sampled |= doubtful

    # Something must teach what is not a span: the thorough documents if there are enough, or else the sampled ones.
    thorough = sum(len(work.spans) for work in set(works) - sampled)
    least = _SAMPLED_SENTENCE if len(sampled) >= _MANY_SAMPLED_DOCUMENTS else 0
    rate = float(np.interp(thorough, [0, min(_ENOUGH_THOROUGH_SPANS, uses.total() / 3 + 1)], [least, LEFT_OUT]))
    for work in sampled if rate else ():
        rates[work] = dict.fromkeys(labels, rate)
    return list(rates.values())
