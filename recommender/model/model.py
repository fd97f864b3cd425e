"""A trained head with everything that it needs to suggest, and its file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from recommender.documents import UNLABELLED
from recommender.errors import WeltError
from recommender.model.candidates import Geometry
from recommender.model.heads.pair import PairHead
from recommender.model.heads.span import SpanHead
from recommender.model.lexicon import Lexicon, TermFinder
from recommender.model.linking import Linker, Vocabulary
from recommender.model.weights import as_damage, read_weights, weights_to_bytes
from recommender.tasks import Shape

Floats = NDArray[np.float64]

NOTHING = 0
USUAL_CUT = 0.33
MENTIONS = (("mention",),)
"""The classes of a model that finds mentions, and leaves their labels to a linker."""
_EVIDENCE = {False: 16, True: 6}
"""How many features speak for a candidate, by whether it is a pair."""


class Calibration(Struct, frozen=True):
    presence: tuple[float, ...]
    """A logistic regression from `scoring.evidence` to whether anything is annotated at a position."""
    sharpness: float
    """Multiplies the logits of the labels, given that something is."""
    linking: tuple[float, ...]
    """A logistic regression from a link's evidence to whether it is right."""
    cut: float = USUAL_CUT
    """The least score that is suggested. Active learning asks about the lowest first, so junk must stay out."""


class Card(Struct, frozen=True):
    """All that a model knows besides its weights."""

    shape: Shape
    geometry: Geometry
    classes: tuple[tuple[str, ...], ...]
    """The labels of each class after `NOTHING`. A class is a set, so that one softmax also serves stacked labels."""
    class_counts: tuple[float, ...]
    """The annotations of each of those classes."""
    class_weights: tuple[float, ...]
    """In the loss, with `NOTHING`'s first."""
    width: int
    calibration: Calibration
    lexicon: Lexicon
    links: bool
    version: int = 0


def list_labels(classes: Sequence[tuple[str, ...]]) -> list[str]:
    return sorted({label for labels in classes for label in labels or [UNLABELLED]})


def build_membership(classes: Sequence[tuple[str, ...]], labels: Sequence[str]) -> Floats:
    """`(classes, labels)`: 1 where a class holds a label."""
    membership, columns = np.zeros((len(classes), len(labels))), {label: index for index, label in enumerate(labels)}
    for row, held in enumerate(classes):
        membership[row, [columns[label] for label in held or [UNLABELLED]]] = 1
    return membership


class Model:
    def __init__(self, card: Card, head: SpanHead | PairHead | None = None) -> None:
        self.card = card
        self.vocabulary: Vocabulary | None = None
        self.head = head or (PairHead if card.shape.relational else SpanHead)(card.width, len(card.classes) + 1)
        self.head.eval()

    @cached_property
    def labels(self) -> list[str]:
        return list_labels(self.card.classes)

    @cached_property
    def membership(self) -> Floats:
        return build_membership(self.card.classes, self.labels)

    @cached_property
    def term_finder(self) -> TermFinder:
        return TermFinder(self.card.lexicon.terms)

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.card.lexicon, self.vocabulary)

    def to_bytes(self) -> bytes:
        if not all(weight.isfinite().all() for weight in self.head.parameters()):
            raise WeltError("Training gave no numbers; check that the encoder's files are whole, or lower the rate.")
        return weights_to_bytes(self.head.state_dict(), card=self.card)

    @classmethod
    def load(cls, path: Path) -> "Model":
        with as_damage(path, msgspec.DecodeError, KeyError, RuntimeError):
            weights, notes = read_weights(path)
            model = cls(msgspec.json.decode(notes["card"], type=Card))
            if len(model.card.calibration.presence) != _EVIDENCE[model.card.shape.relational]:
                raise WeltError(f"The model file {path} is from another release; train it, or copy it, again.")
            model.head.load_state_dict(weights)
        return model
