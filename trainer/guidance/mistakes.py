"""Finds likely mistakes: labels with which a model that never saw their document confidently disagrees."""

from collections.abc import Callable

from msgspec.structs import replace

from recommender.documents import Annotation, Document, labels_by_position
from recommender.model.model import Card, Model
from recommender.model.suggesting import suggest
from recommender.store.doubts import Doubt
from trainer.fitting import iterate_splits, train_afresh
from trainer.lessons.lesson import Lesson

_CONFIDENT = 0.6


def find_doubts(
    lesson: Lesson, serving: Card | None = None, check: Callable[[], None] = lambda: None
) -> dict[Document, list[Doubt]]:
    """`serving` lends its calibration and version. `check` is called often, and may raise to stop the review."""
    found: dict[Document, list[Doubt]] = {}
    for training, held_out in iterate_splits(lesson):
        model = train_afresh(lesson, training, lambda _: check())
        if serving:
            model = Model(replace(model.card, calibration=serving.calibration, version=serving.version), model.head)
        for document in (units.document for units in held_out):
            check()
            labels = labels_by_position(lesson.shape.annotations(document))
            suggestions, _ = suggest(model, lesson.encoder, lesson.shape.with_annotations(document, ()))
            for suggestion in suggestions:
                position, label = suggestion.annotation
                # Of several labels at one position, none can be singled out as the wrong one.
                is_other = len(labels.get(position, ())) == 1 and label not in labels[position]
                if is_other and suggestion.score >= _CONFIDENT and suggestion.annotation not in document.rejected:
                    found.setdefault(document, []).append(Doubt(Annotation(position, labels[position][0]), suggestion))
    return found
