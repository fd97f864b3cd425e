"""The figures that the dashboard shows, all taken on documents that the scored head did not train on.

Each function calls `check` often, which may raise to stop it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean

from recommender.documents import UNLABELLED, Document
from recommender.model.encoder.pretrained import Encodes
from recommender.model.model import NOTHING, Card
from recommender.store.findings import Bin, CurvePoint, LearningCurve, Scorecard
from recommender.store.records import Counts, digest
from trainer.evaluation import by_label, counts_by_label, evaluate
from trainer.fitting import MOST_HELD_OUT_DOCUMENTS, Fold, iterate_splits, train_afresh
from trainer.lessons.lesson import Lesson

_BINS = 10
_CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)


def score_folds(
    card: Card, folds: Sequence[Fold], encoder: Encodes, all_documents: int, check: Callable[[], None]
) -> Scorecard:
    """`card` is that of the model which the folds were fitted for."""
    binned = defaultdict[int, list[tuple[float, bool]]](list)

    def note(score: float, is_right: bool) -> None:
        binned[min(int(score * _BINS), _BINS - 1)].append((score, is_right))

    tallies = [evaluate(model, encoder, _checking(held_out, check), note) for model, held_out in folds]
    classes = zip(card.classes, card.class_weights[NOTHING + 1 :], strict=True)
    return Scorecard(
        documents=sum(len(fold.held_out) for fold in folds),
        finished_documents=sum(document.complete for fold in folds for document in fold.held_out),
        all_documents=all_documents,
        by_label=by_label(map(counts_by_label, tallies)),
        bins=[
            Bin(fmean(score for score, _ in outcomes), sum(is_right for _, is_right in outcomes), len(outcomes))
            for _, outcomes in sorted(binned.items())
        ],
        weights={
            labels[0] if labels else UNLABELLED: weight
            for labels, weight in classes
            if len(labels) <= 1 and not card.links
        },
        weight_of_nothing=card.class_weights[NOTHING],
    )


def learning_curve(lesson: Lesson, check: Callable[[], None]) -> LearningCurve:
    """Heads that train on more and more of the documents, each scored on the same held-out ones."""
    split = next((split for split in iterate_splits(lesson) if lesson.count_annotations(split[1])), ([], []))
    rest, held_out = (sorted(part, key=lambda units: digest(units.document.text)) for part in split)
    held_out, points = held_out[:MOST_HELD_OUT_DOCUMENTS], []
    for size in sorted({round(share * len(rest)) for share in _CURVE_SHARES}):
        if (annotations := lesson.count_annotations(rest[:size])) and lesson.count_annotations(held_out):
            model = train_afresh(lesson, rest[:size], lambda _: check())
            tally = evaluate(model, lesson.encoder, _checking((units.document for units in held_out), check))
            points.append(CurvePoint(size, annotations, Counts.total(list(counts_by_label(tally).values()))))
    return LearningCurve(len(held_out), points)


def _checking(documents: Iterable[Document], check: Callable[[], None]) -> Iterator[Document]:
    for document in documents:
        check()
        yield document
