"""Which parts of a document its annotator has read. Only there does a missing annotation mean "nothing here"."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise
from statistics import median_low

from recommender.documents import UNLABELLED, Document, Offsets
from recommender.tasks import Shape

# A stretch of sentences with no annotation was skipped, not read, if it is longer than both of these.
_LONGEST_READ_GAP = 4
_TIMES_THE_USUAL_GAP = 4


class Coverage:
    """Stretches of text, merged and sorted."""

    def __init__(self, stretches: Iterable[Offsets]) -> None:
        self.stretches: list[Offsets] = []
        for begin, end in sorted(stretches):
            if self.stretches and begin <= self.stretches[-1][1]:
                self.stretches[-1] = self.stretches[-1][0], max(end, self.stretches[-1][1])
            else:
                self.stretches.append((begin, end))

    @property
    def length(self) -> int:
        return sum(end - begin for begin, end in self.stretches)

    def intersect(self, other: "Coverage") -> "Coverage":
        common = []
        for begin, end in self.stretches:
            first = bisect_right(other.stretches, begin, key=lambda stretch: stretch[1])
            stop = bisect_left(other.stretches, end, key=lambda stretch: stretch[0])
            common += [(max(begin, low), min(end, high)) for low, high in other.stretches[first:stop]]
        return Coverage(common)

    def covers(self, begin: int, end: int) -> bool:
        index = bisect_right(self.stretches, begin, key=lambda stretch: stretch[0]) - 1
        return index >= 0 and end <= self.stretches[index][1]

    def overlaps(self, begin: int, end: int) -> bool:
        index = bisect_right(self.stretches, begin, key=lambda stretch: stretch[1])
        return index < len(self.stretches) and self.stretches[index][0] < end


def read_parts(document: Document, shape: Shape) -> Coverage:
    """Annotated sentences, and the ordinary gaps before them. Nothing after the last annotation counts as read."""
    if document.complete:
        return Coverage([(0, len(document.text))])
    if reviewed := document.reviewed_relations if shape.relational else document.reviewed_spans:
        return Coverage(reviewed.regions)
    annotations = shape.annotations(document) + document.disputed
    # An empty feature is no sign of work on that feature, unless the document has no values at all.
    annotations = tuple(a for a in annotations if a.label != UNLABELLED) or annotations
    edges = [0, *(begin for begin, _ in document.sentences[1:]), len(document.text) + 1]
    touched = sorted(
        {
            sentence
            for annotation in annotations
            for sentence in range(
                bisect_right(edges, annotation.begin) - 1,
                bisect_right(edges, max(annotation.begin, annotation.end - 1)),
            )
        }
    )
    stretches = [(edges[sentence], edges[sentence + 1]) for sentence in touched]
    # A lone annotated sentence is what active learning leaves behind, and says nothing of the text above it.
    if len(touched) > 1 and not document.in_hand:
        gaps = [(before + 1, after) for before, after in pairwise([-1, *touched])]
        usual = median_low(stop - first for first, stop in gaps)
        longest = max(_LONGEST_READ_GAP, _TIMES_THE_USUAL_GAP * usual)
        stretches += [(edges[first], edges[stop]) for first, stop in gaps if stop - first <= longest]
    return Coverage(stretches)
