"""Exact-match scores on documents that a model has not seen."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from recommender.coverage import read_parts
from recommender.documents import UNLABELLED, Document
from recommender.model.encoder.pretrained import Encodes
from recommender.model.model import Model
from recommender.model.suggesting import suggest
from recommender.store.records import Counts
from trainer.measures.tally import Tally

ByLabel = dict[str, Counts]


def evaluate(
    model: Model,
    encoder: Encodes,
    documents: Iterable[Document],
    on_judged: Callable[[float, bool], None] = lambda score, is_right: None,
) -> Tally:
    """A suggestion in unread text, or at a disputed position, is neither right nor wrong."""
    shape, tally = model.card.shape, Tally()
    for document in documents:
        truth = {a for a in shape.annotations(document) if a.label != UNLABELLED or model.labels == [UNLABELLED]}
        read = read_parts(document, shape)
        undecided = {a.position for a in document.disputed} - {a.position for a in truth}
        prediction = suggest(model, encoder, shape.with_annotations(document, ()))
        tally.annotated.update(annotation.label for annotation in truth)
        for annotation, score, _ in prediction.suggestions:
            is_judged = read.covers(annotation.begin, annotation.end) and annotation.position not in undecided
            if is_judged or annotation in truth or annotation in document.rejected:
                tally.suggested[annotation.label] += 1
                tally.right[annotation.label] += annotation in truth
                on_judged(score, annotation in truth)
    return tally


def counts_by_label(tally: Tally) -> ByLabel:
    return {label: Counts(tally.right[label], tally.suggested[label], tally.annotated[label]) for label in tally.labels}


def by_label(documents: Iterable[ByLabel], only: Collection[str] | None = None) -> ByLabel:
    parts = defaultdict(list)
    for document in documents:
        for label, counts in document.items():
            if only is None or label in only:
                parts[label].append(counts)
    return {label: Counts.total(counts) for label, counts in parts.items()}
