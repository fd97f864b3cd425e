"""Examples for a published head. Its loss takes every gap for a negative, so only read text counts."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from recommender.coverage import read_parts
from recommender.documents import UNLABELLED, Annotation, Document, in_text_order
from recommender.model.candidates import sentences_crossed
from recommender.model.encoder.pretrained import Encodes
from recommender.model.heads.batch import Passage
from recommender.model.published.card import PublishedCard
from recommender.model.published.head import Span
from recommender.model.units import AlignedUnits
from recommender.tasks import Shape
from trainer.lessons.examples import covered
from trainer.lessons.habits import estimate_omissions
from trainer.lessons.survey import placed

_SPANS, _RELATIONS = Shape(), Shape(relational=True)


class Relation(NamedTuple):
    row: tuple[int, ...]
    label: int


class Example(NamedTuple):
    """Words are counted from the start of the passage."""

    passage: Passage
    spans: list[Span]
    relations: list[Relation] | None
    """None where nobody has looked for any."""


def survey_labels(documents: Sequence[Document], *, relational: bool) -> tuple[str, ...]:
    """The empty label counts only in a layer that has no other."""
    labels = {label for document in documents for _, label in Shape(relational).annotations(document)}
    return tuple(sorted(labels - {UNLABELLED} or labels))


def make_examples(documents: Sequence[Document], encoder: Encodes, card: PublishedCard) -> list[Example]:
    aligned = [AlignedUnits(document, "tokens", encoder) for document in documents]
    thorough = (units for units, omitted in zip(aligned, estimate_omissions(aligned), strict=True) if not omitted)
    return [example for units in thorough for example in _examples(units, card)]


def _examples(units: AlignedUnits, card: PublishedCard) -> list[Example]:
    spans = [Span(row[0], row[1], label) for row, label in _numbered(units, _SPANS, card.span_labels)]
    relations = [
        Relation(in_text_order(row) if card.relation_labels[label] in card.symmetric else row, label)
        for row, label in _numbered(units, _RELATIONS, card.relation_labels)
    ]
    settled, related = _settled(units, _SPANS, card.span_labels), _settled(units, _RELATIONS, card.relation_labels)
    passages = []
    for first, stop in units.blocks(1):
        for is_settled, run in groupby(range(first, stop), settled.__getitem__):
            if is_settled and (words := list(run)):
                passages.append(Passage(units, words[0], words[-1] + 1))
    examples = [Example(p, [], [] if related[p.first : p.stop].all() else None) for p in passages]
    holder = {word: example for example in examples for word in range(example.passage.first, example.passage.stop)}
    for first, last, label, _ in spans:
        if (example := holder.get(first)) and example is holder.get(last):
            example.spans.append(Span(first - example.passage.first, last - example.passage.first, label))
    for row, label in sorted(set(relations)):
        if (example := holder.get(min(row))) and example is holder.get(max(row)) and example.relations is not None:
            example.relations.append(Relation(tuple(word - example.passage.first for word in row), label))
    return examples


def _numbered(units: AlignedUnits, shape: Shape, labels: Sequence[str]) -> Iterator[tuple[tuple[int, ...], int]]:
    numbers = {label: number for number, label in enumerate(labels)}
    annotations = [a for a in shape.annotations(units.document) if a.label in numbers]
    positions, rows = placed(units, shape, {a.position for a in annotations})
    row_at = dict(zip(positions, rows.tolist(), strict=True))
    return ((tuple(row_at[position]), numbers[label]) for position, label in annotations if position in row_at)


def _settled(units: AlignedUnits, shape: Shape, labels: Sequence[str]) -> np.ndarray:
    """For each word, whether its sentence was read, and has nothing disputed, unlabelled or only half inside it."""
    document = units.document
    unsettled: list[Annotation] = [a for a in document.disputed if (len(a.position) == 4) == shape.relational]
    unsettled += [a for a in shape.annotations(document) if a.label not in labels and not document.complete]
    rows = units.rows([(a.begin, a.end) for a in unsettled], 2)
    if not shape.relational:
        _, spans = placed(units, shape, {span.position for span in document.spans})
        rows = np.vstack([rows, spans[sentences_crossed(units, spans) > 0]])
    touched = units.sentence[covered(units, rows)]
    return np.asarray(
        covered(units, units.rows(read_parts(document, shape).stretches, 2)) & ~np.isin(units.sentence, touched)
    )
