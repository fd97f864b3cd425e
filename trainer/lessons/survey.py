"""What a task's documents say about the model that it needs: its units, its reach and its classes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from recommender.coverage import read_parts
from recommender.documents import UNLABELLED_NAME, Document, Position, labels_by_position
from recommender.labels import MAX_CLASS_COUNT, get_linking_reason
from recommender.model.candidates import LISTED_WIDTH, Geometry, sentences_crossed
from recommender.model.pairs import endpoints
from recommender.model.units import Level, Units
from recommender.tasks import Shape

_INSIDE_TOKENS = 0.1
"""Past this share of spans that cut a token, a character-anchored task is learned on characters."""
_NESTED = 0.02
_OPTIONAL_FEATURE = 0.2
"""Past this share of unlabelled annotations, the feature is meant to be empty at times, not just unfinished."""
_PAIR_REACH = range(32, 129)


def survey_geometry(documents: Sequence[Document], shape: Shape) -> Geometry:
    level = _level(documents, shape)
    lengths, crossed, overlapping = [], [0], 0
    for document in documents:
        units = Units(document, level)
        positions, rows = placed(units, shape, {a.position for a in shape.annotations(document)})
        crossed += sentences_crossed(units, rows).tolist()
        if shape.relational:
            rank = {position: index for index, position in enumerate(endpoints(units))}
            lengths += [abs(rank.get(p[:2], 0) - rank.get(p[2:], 0)) for p in positions]
            overlapping += sum(p[:2] == p[2:] for p in positions)
        else:
            lengths += (rows[:, 1] - rows[:, 0] + 1).tolist()
            earlier_ends = accumulate((end for _, end in positions), max)
            overlapping += sum(begin < end for (begin, _), end in zip(positions[1:], earlier_ends, strict=False))
    sentences = _ordinary_maximum(crossed) if shape.cross_sentence else 0
    longest = _ordinary_maximum(lengths or [1])
    if shape.relational:
        return Geometry(level, int(np.clip(longest, _PAIR_REACH[0], _PAIR_REACH[-1])), sentences, overlapping > 0)
    # Very many spans of one unit and not one longer, as with parts of speech, is no accident.
    single = shape.anchoring == "singleToken" or (max(lengths, default=1) == 1 and len(lengths) > 500)
    reach = 1 if single else max(2 * longest, LISTED_WIDTH)
    return Geometry(level, reach, 2 * sentences, overlapping > _NESTED * len(lengths))


def _ordinary_maximum(values: list[int]) -> int:
    """One stray annotation across half a book must not set the cost of every prediction."""
    return int(np.quantile(values, 0.99, method="higher"))


def placed(units: Units, shape: Shape, positions: Iterable[Position]) -> tuple[list[Position], np.ndarray]:
    """The positions, in order, whose spans touch a unit, and their rows."""
    ordered = sorted(positions)
    rows = units.rows(ordered, 4 if shape.relational else 2)
    touching = np.flatnonzero((rows[:, 0::2] <= rows[:, 1::2]).all(1))
    return [ordered[at] for at in touching], rows[touching]


def survey_classes(documents: Iterable[Document], shape: Shape) -> tuple[tuple[str, ...], ...]:
    """The sets of labels that occur at one position. Of too many, the commonest."""
    counts, is_optional = Counter[tuple[str, ...]](), False
    for document in documents:
        read = read_parts(document, shape)
        for position, labels in labels_by_position(shape.annotations(document)).items():
            counts[labels] += bool(labels) or read.covers(min(position), max(position))
            is_optional |= document.complete and not labels
    # A feature with a single value, such as a flag, says something only by being empty at times.
    is_optional |= counts[()] >= max(2, _OPTIONAL_FEATURE * counts.total() if len(counts) > 2 else 0)
    if not is_optional and len(counts) > 1:
        counts.pop((), None)
    return tuple(sorted(labels for labels, _ in counts.most_common(MAX_CLASS_COUNT)))


def names_concepts(documents: Iterable[Document]) -> bool:
    return bool(get_linking_reason(Counter(label for document in documents for _, label in document.spans if label)))


def count_labels(documents: Iterable[Document], shape: Shape) -> dict[str, int]:
    counts = Counter(label for document in documents for _, label in shape.annotations(document))
    return {label or UNLABELLED_NAME: count for label, count in counts.most_common()}


def _level(documents: Sequence[Document], shape: Shape) -> Level:
    if shape.relational:
        return "tokens"
    if shape.anchoring != "characters":
        return "sentences" if shape.anchoring == "sentences" else "tokens"
    inside = []
    for document in documents:
        edges = {offset for token in document.tokens for offset in token}
        inside += [not edges.issuperset(span.position) for span in document.spans]
    return "characters" if sum(inside) > _INSIDE_TOKENS * len(inside) else "tokens"
