"""Lets a model fill in the documents that people only sampled, as active learning does.

Single decisions show a head nothing of the ordinary text around them. Its own confident guesses do, and it learns
more from the two together. The guesses are never stored.
"""

from collections.abc import Callable

from msgspec.structs import replace

from recommender.coverage import read_parts
from recommender.documents import Annotation, Document
from recommender.model.encoder.pretrained import Encodes
from recommender.model.model import Model
from recommender.model.suggesting import suggest
from recommender.model.units import AlignedUnits
from trainer.lessons.lesson import Lesson

_FEWEST_DOCUMENTS, _LEAST_SHARE = 5, 0.5
_UNSURE, _SURE = 0.2, 0.6


def filled_in(model: Model, lesson: Lesson, on_document: Callable[[], None] = lambda: None) -> Lesson | None:
    """None unless most of the documents are sampled."""
    sampled = {u for u in lesson.units if lesson.omissions[u] or not (u.document.spans or u.document.complete)}
    if (
        lesson.shape.relational
        or lesson.links
        or len(sampled) < max(_FEWEST_DOCUMENTS, _LEAST_SHARE * len(lesson.units))
    ):
        return None

    def fill(units: AlignedUnits) -> Document:
        on_document()
        read, omitted = read_parts(units.document, lesson.shape), lesson.omissions[units]
        return with_guesses(
            model, lesson.encoder, units.document, lambda span: span.label in omitted or not read.covers(*span.position)
        )

    return lesson.with_documents([fill(units) if units in sampled else units.document for units in lesson.units])


def with_guesses(
    model: Model, encoder: Encodes, document: Document, is_open: Callable[[Annotation], bool] = lambda annotation: True
) -> Document:
    """Complete, with the model's sure guesses as annotations. Its unsure ones count as neither right nor wrong."""
    shape, suggestions = model.card.shape, suggest(model, encoder, document, threshold=_UNSURE).suggestions
    guesses = [(guess, score) for guess, score, _ in suggestions if guess not in document.rejected and is_open(guess)]
    sure = (guess for guess, score in guesses if score >= _SURE)
    return replace(
        shape.with_annotations(document, [*shape.annotations(document), *sure]),
        disputed=(*document.disputed, *(guess for guess, score in guesses if score < _SURE)),
        complete=True,
    )
