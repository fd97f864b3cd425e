"""What a published head knows besides its weights."""

from msgspec import Struct

from recommender.architectures import Architecture, Published
from recommender.model.encoder.reading import Reading

READINGS: dict[Architecture, Reading] = {
    "span": Reading(),
    "tagger": Reading(packed=False, mixed=False),
    "conner": Reading(window=510, mixed=False),
    "spert": Reading(packed=False, mixed=False, summary=True),
    "aspert": Reading(packed=False, mixed=False, summary=True, attention=True),
    "tablert-cnn": Reading(packed=False, mixed=False),
}

Scaling = tuple[float, ...]
"""The intercept and slope that turn a head's log odds into those of being right."""

UNCALIBRATED: Scaling = (-0.2, 0.5)
"""A fine-tuned head is about twice as sure as it should be."""


class PublishedCard(Struct, frozen=True):
    architecture: Published
    span_labels: tuple[str, ...]
    relation_labels: tuple[str, ...]
    width: int
    attention_width: int = 0
    """How many of the encoder's columns, at the end, are attention features."""
    symmetric: tuple[str, ...] = ()
    """Relation labels that have no direction."""
    table_layers: int = 2
    span_scaling: Scaling = UNCALIBRATED
    relation_scaling: Scaling = UNCALIBRATED
