"""Splits documents into balanced folds. A fold belongs to a text, so no copy of a held-out document is trained on."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from recommender.documents import Document
from recommender.store.records import digest
from recommender.tasks import Shape

FOLD_COUNT = 4
HELD_OUT_FOLD = 0
"""Fine-tuning never trains on this fold."""

Folds = Mapping[str, int]
"""The fold index of each text, by `digest(text)`."""


def assign_folds(
    documents: Iterable[Document],
    shape: Shape,
    assigned: Folds,
    get_allowed_folds: Callable[[str], Sequence[int]] = lambda text: range(FOLD_COUNT),
) -> dict[str, int]:
    """Return the folds of `documents`. A text in `assigned` keeps its fold, and any other joins the smallest one.

    Documents with and without annotations are balanced separately, so that a sparse layer has some in every fold.
    """
    annotation_counts = Counter[str]()
    for document in documents:
        annotation_counts[document.text] = max(annotation_counts[document.text], len(shape.annotations(document)))
    entries = [(digest(text), text, annotation_count) for text, annotation_count in annotation_counts.items()]
    # Assigned texts are counted first. Largest-first order then balances the annotations as well as the documents.
    entries.sort(key=lambda entry: (entry[0] not in assigned, -entry[2], entry[0]))
    folds, document_totals, annotation_totals = {}, Counter[tuple[int, bool]](), Counter[int]()
    for key, text, annotation_count in entries:
        is_annotated = annotation_count > 0
        candidates = [assigned[key]] if key in assigned else get_allowed_folds(text)
        *_, fold = min((document_totals[index, is_annotated], annotation_totals[index], index) for index in candidates)
        folds[key] = fold
        document_totals[fold, is_annotated] += 1
        annotation_totals[fold] += annotation_count
    return folds


def get_fold(document: Document, folds: Folds) -> int:
    return folds[digest(document.text)]
