"""Counts annotated and rejected strings into a lexicon."""

from collections import Counter
from collections.abc import Mapping, Sequence

from recommender.coverage import Coverage, read_parts
from recommender.documents import UNLABELLED, Annotation, labels_by_position
from recommender.model.casing import is_homograph
from recommender.model.lexicon import Lexicon, TermFinder, terms_at
from recommender.model.units import AlignedUnits, Units
from recommender.tasks import Shape
from trainer.lessons.habits import Omissions

_PRIOR_REPEATS = 10


def build_lexicon(documents: Mapping[AlignedUnits, Omissions], shape: Shape) -> Lexicon:
    lexicon = Lexicon(rejections=_net_rejections(list(documents), shape))
    if shape.relational:
        return lexicon
    annotated = []
    for units in documents:
        spans = labels_by_position(units.document.spans)
        annotated.append(Counter(terms := terms_at(units, list(spans))))
        firsts = units.rows(list(spans), 2)[:, 0].tolist()
        for term, labels, first in zip(terms, spans.values(), firsts, strict=True):
            if term:
                lexicon.add_annotation(term, labels or [UNLABELLED], units.get_case(first))

    finder = TermFinder(lexicon.terms)
    repeated, missed = _PRIOR_REPEATS * lexicon.repeat_rate, _PRIOR_REPEATS * (1 - lexicon.repeat_rate)
    for units, own in zip(documents, annotated, strict=True):
        document = units.document
        read, taken = (
            read_parts(document, shape),
            Coverage((a.begin, a.end) for a in document.spans + document.disputed),
        )
        rejected = {annotation.position for annotation in document.rejected}
        repeated += own.total() - len(own)
        for first, last, term in finder.find(units):
            position = units.position(first, last)
            is_passed_over = (read.covers(*position) or position in rejected) and not taken.overlaps(*position)
            if is_passed_over and not is_homograph(lexicon.get_case_factor(term, units.get_case(first))):
                entry, left_out = lexicon.terms[term], documents[units]
                weight = 1 if position in rejected else 1 - min(left_out.get(label, 0) for label in entry.labels)
                entry.passed_over += weight
                missed += weight * (term in own)
    lexicon.repeat_rate = repeated / (repeated + missed)
    return lexicon


def _net_rejections(documents: Sequence[Units], shape: Shape) -> dict[str, dict[str, int]]:
    def named(units: Units, annotations: Sequence[Annotation]) -> list[tuple[str, str]]:
        return list(
            zip(terms_at(units, [a.position for a in annotations]), (a.label for a in annotations), strict=True)
        )

    net = Counter(key for units in documents for key in named(units, units.document.rejected))
    if net:
        net -= Counter(key for units in documents for key in named(units, shape.annotations(units.document)))
    rejections: dict[str, dict[str, int]] = {}
    for (term, label), count in net.items():
        rejections.setdefault(term, {})[label] = count
    return rejections
