"""Suggestions from a published head alone, decoded as its paper does."""

from collections.abc import Callable

from recommender.documents import Document, Suggestion, labels_by_position
from recommender.model.encoder.pretrained import Encodes
from recommender.model.published.model import PublishedModel, calibrated
from recommender.model.suggesting import Prediction, entropy
from recommender.model.units import AlignedUnits
from recommender.tasks import Shape


def suggest_published(
    model: PublishedModel, encoder: Encodes, document: Document, shape: Shape, out_of_time: Callable[[], bool]
) -> Prediction:
    """Leaves alone the positions that have a label."""
    card, units = model.card, AlignedUnits(document, "tokens", encoder)
    existing, suggestions = labels_by_position(shape.annotations(document)), []
    for found, stop in model.find(encoder, units, relational=shape.relational):
        suggestions += [
            Suggestion(annotation, score, f"entropy {entropy((score, 1 - score)):.2f} bits; {card.architecture}")
            for annotation, score in calibrated(
                found, card.relation_scaling if shape.relational else card.span_scaling
            ).items()
            if not existing.get(annotation.position)
        ]
        if stop < len(units) and out_of_time():
            return Prediction(sorted(suggestions), complete=False)
    return Prediction(sorted(suggestions), complete=True)
