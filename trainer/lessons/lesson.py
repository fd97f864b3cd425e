"""A task's documents, prepared for one encoder."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from recommender.coverage import read_parts
from recommender.documents import Annotation, Document
from recommender.folds import Folds, assign_folds, get_fold
from recommender.model.encoder.pretrained import Encodes
from recommender.model.heads.pair import PairHead
from recommender.model.heads.span import SpanHead
from recommender.model.lexicon import Lexicon
from recommender.model.model import MENTIONS, Calibration, Card
from recommender.model.units import AlignedUnits, aligned
from recommender.store.folds import load_folds
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.tasks import Shape
from trainer.lessons.examples import Example, Targets, make_examples
from trainer.lessons.habits import Omissions, estimate_omissions
from trainer.lessons.survey import names_concepts, survey_classes, survey_geometry
from trainer.lessons.terms import build_lexicon
from trainer.losses import count_classes
from trainer.weighting import WELT, Weighting


class Lesson:
    def __init__(
        self,
        documents: Sequence[Document],
        shape: Shape,
        encoder: Encodes,
        *,
        has_vocabulary: bool = False,
        weighting: Weighting = WELT,
        folds: Folds | None = None,
    ) -> None:
        """`folds` are the stored ones. Documents that lack one are spread over the folds evenly."""
        self.shape, self.encoder, self._stored_folds = shape, encoder, folds or {}
        self._weigh = weighting.of_relations if shape.relational else weighting.of_entities
        self.links = not shape.relational and (has_vocabulary or names_concepts(documents))
        self.classes = MENTIONS if self.links else survey_classes(documents, shape)
        self.geometry = survey_geometry(documents, shape)
        self.targets = Targets(self.classes, links=self.links)
        self._prepare(documents)

    def with_documents(self, documents: Sequence[Document]) -> "Lesson":
        """For the same classes and geometry."""
        lesson = copy(self)
        lesson._prepare(documents)
        return lesson

    def _prepare(self, documents: Sequence[Document]) -> None:
        shape, encoder = self.shape, self.encoder
        distinct: dict[AlignedUnits, None] = {}
        for units in (aligned(document, self.geometry.level, encoder) for document in documents):
            distinct[copy(units) if units in distinct else units] = None  # Equal documents each count.
        self.units = list(distinct)
        self.omissions: dict[AlignedUnits, Omissions] = {units: {} for units in self.units}
        if not (shape.relational or self.links):
            self.omissions = dict(zip(self.units, estimate_omissions(self.units), strict=True))
        self._examples: dict[AlignedUnits, list[Example]] = {}

    @cached_property
    def unread_odds(self) -> float:
        """The chance that text outside the read parts really is unread: small only where there is little of it."""
        annotated = [units.document for units in self.units if self.shape.annotations(units.document)]
        read = sum(read_parts(document, self.shape).length for document in annotated)
        return float(np.interp(1 - read / sum(len(d.text) for d in annotated), [0.15, 0.35], [0.2, 1]))

    def split_fold(self, fold: int) -> tuple[list[AlignedUnits], list[AlignedUnits]]:
        """Return the documents outside `fold`, and those in it."""
        folds = assign_folds((units.document for units in self.units), self.shape, self._stored_folds)
        held_out = dict.fromkeys(units for units in self.units if get_fold(units.document, folds) == fold)
        return [units for units in self.units if units not in held_out], list(held_out)

    def examples(self, documents: Iterable[AlignedUnits] | None = None) -> list[Example]:
        """Made when first asked for, since a quick update needs those of only a few documents."""
        examples = []
        for units in self.units if documents is None else documents:
            if units not in self._examples:
                self._examples[units] = self.examples_rejecting(units, ())
            examples += self._examples[units]
        return examples

    def examples_rejecting(self, units: AlignedUnits, annotations: tuple[Annotation, ...]) -> list[Example]:
        """As if someone had turned these down in the document."""
        omissions, document = self.omissions[units], units.document
        if annotations:
            units = AlignedUnits(replace(document, rejected=document.rejected + annotations), units.level, self.encoder)
        return list(make_examples(units, self.shape, self.geometry, self.targets, omissions))

    def count_annotations(self, documents: Iterable[AlignedUnits] | None = None) -> int:
        """Those that a head could find."""
        targets = (example.targets for example in self.examples(documents))
        return sum(int(self.targets.is_annotated(found).sum()) for found in targets)

    def card(self, documents: Iterable[AlignedUnits], calibration: Calibration) -> Card:
        """For a model that trains on these documents."""
        counts = count_classes(self.examples(), PairHead if self.shape.relational else SpanHead, self.targets)
        return Card(
            shape=self.shape,
            geometry=self.geometry,
            classes=self.classes,
            class_counts=tuple(counts[1:]),
            class_weights=tuple(self._weigh(counts).tolist()),
            width=self.encoder.width,
            calibration=calibration,
            lexicon=self.lexicon(documents),
            links=self.links,
        )

    def lexicon(self, documents: Iterable[AlignedUnits]) -> Lexicon:
        return build_lexicon({units: self.omissions[units] for units in documents}, self.shape)


def lesson_of(store: Store, task: Task, documents: dict[str, Document], encoder: Encodes) -> Lesson:
    has_vocabulary = store.vocabulary_path(task.id).exists()
    folds = load_folds(store.database, task, documents.values())
    return Lesson(list(documents.values()), task.shape, encoder, has_vocabulary=has_vocabulary, folds=folds)
