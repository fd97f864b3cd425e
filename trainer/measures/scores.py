"""Every measure of a test set, taken in one pass. docs/evaluation.md defines them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set

from msgspec import Struct
from msgspec.structs import astuple

from recommender.documents import Annotation, Document
from trainer.measures.attributes import ATTRIBUTES, AttributeTallies, TrainingCounts
from trainer.measures.faireval import OUTCOMES, classify, fair_figures
from trainer.measures.matching import (
    LabelPair,
    count_label_pairs,
    count_matches,
    count_overlaps,
    in_one_order,
    with_right_ends,
)
from trainer.measures.tally import Figures, OverlapTally, Tally


class CountedFigures(Figures, frozen=True):
    support: int
    """Gold annotations."""
    predicted: int


class Measure(Struct, frozen=True):
    micro: CountedFigures
    macro: Figures
    labels: dict[str, CountedFigures]


class FairFigures(Figures, frozen=True):
    counts: dict[str, int]
    """By outcome, such as `TP` or `BES`."""


class FairEval(Struct, frozen=True):
    micro: FairFigures
    labels: dict[str, FairFigures]


class Cell(Struct, frozen=True):
    """Of a confusion matrix. None stands for no annotation."""

    gold: str | None
    predicted: str | None
    count: int


class Scores(Struct, frozen=True):
    documents: int
    entities: Measure
    approximate_entities: Measure
    relations: Measure | None
    strict_relations: Measure | None
    fair: FairEval
    attributes: dict[str, dict[str, CountedFigures]] | None
    """By attribute, then by bucket."""
    entity_confusion: list[Cell]
    """The cells that are not empty, fullest first."""
    relation_confusion: list[Cell] | None


def score(
    pairs: Iterable[tuple[Document, Document]],
    *,
    symmetric: Set[str] = frozenset(),
    training: TrainingCounts | None = None,
) -> Scores:
    """Each pair is a gold document, taken as fully annotated, and the prediction for the same text."""
    counts = _Counts(symmetric, training)
    for gold, predicted in pairs:
        counts.documents += 1
        if gold.text != predicted.text:
            raise ValueError(f"The gold and the prediction of document {counts.documents} have different texts.")
        counts.add_entities(gold, predicted)
        counts.add_relations(gold, predicted)
    return counts.scores()


class _Counts:
    def __init__(self, symmetric: Set[str], training: TrainingCounts | None) -> None:
        self.symmetric, self.documents = symmetric, 0
        self.entities, self.approximate_entities = Tally(), OverlapTally()
        self.relations, self.strict_relations = Tally(), Tally()
        self.outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.attributes = AttributeTallies(training) if training else None
        self.entity_pairs: Counter[LabelPair] = Counter()
        self.relation_pairs: Counter[LabelPair] = Counter()

    def add_entities(self, gold: Document, predicted: Document) -> None:
        wanted = set(gold.spans)
        given = _judged(set(predicted.spans), wanted, gold.disputed)
        count_matches(self.entities, wanted, given, wanted & given)
        count_overlaps(self.approximate_entities, wanted, given)
        self.entity_pairs.update(count_label_pairs(wanted, given))
        for outcome, label in classify(gold, wanted, given):
            self.outcomes[label][outcome] += 1
        if self.attributes:
            self.attributes.add(gold, wanted, given)

    def add_relations(self, gold: Document, predicted: Document) -> None:
        wanted, given, disputed = (
            in_one_order(relations, self.symmetric)
            for relations in (gold.relations, predicted.relations, gold.disputed)
        )
        given = _judged(given, wanted, disputed)
        count_matches(self.relations, wanted, given, wanted & given)
        count_matches(self.strict_relations, wanted, given, with_right_ends(wanted & given, gold, predicted))
        self.relation_pairs.update(count_label_pairs(wanted, given, self.symmetric))

    def scores(self) -> Scores:
        has_relations = bool(self.relations.annotated)
        return Scores(
            documents=self.documents,
            entities=_measure(self.entities),
            approximate_entities=_measure(self.approximate_entities),
            relations=_measure(self.relations) if has_relations else None,
            strict_relations=_measure(self.strict_relations) if has_relations else None,
            fair=FairEval(
                _fair(sum(self.outcomes.values(), Counter())),
                {label: _fair(self.outcomes[label]) for label in self.entities.labels},
            ),
            attributes=_by_bucket(self.attributes) if self.attributes else None,
            entity_confusion=_cells(self.entity_pairs),
            relation_confusion=_cells(self.relation_pairs) if has_relations else None,
        )


def _judged(predicted: Set[Annotation], gold: Set[Annotation], disputed: Iterable[Annotation]) -> set[Annotation]:
    """Where the annotators are split, a prediction is neither right nor wrong."""
    undecided = {annotation.position for annotation in disputed} - {annotation.position for annotation in gold}
    return {annotation for annotation in predicted if annotation.position not in undecided}


def _counted(figures: Figures, support: int, predicted: int) -> CountedFigures:
    precision, recall, f1 = astuple(figures.rounded())
    return CountedFigures(precision, recall, f1, support, predicted)


def _by_label(tally: Tally, labels: Iterable[str]) -> dict[str, CountedFigures]:
    return {label: _counted(tally.of_label(label), tally.annotated[label], tally.suggested[label]) for label in labels}


def _measure(tally: Tally) -> Measure:
    micro = _counted(tally.micro, tally.annotated.total(), tally.suggested.total())
    return Measure(micro, tally.macro.rounded(), _by_label(tally, tally.labels))


def _by_bucket(attributes: AttributeTallies) -> dict[str, dict[str, CountedFigures]]:
    return {
        name: _by_label(tally, sorted(tally.labels, key=ATTRIBUTES[name].buckets.index))
        for name, tally in attributes.tallies.items()
    }


def _fair(outcomes: Counter[str]) -> FairFigures:
    precision, recall, f1 = astuple(fair_figures(outcomes).rounded())
    return FairFigures(precision, recall, f1, {name: outcomes[name] for name in OUTCOMES})


def _cells(pairs: Counter[LabelPair]) -> list[Cell]:
    ordered = sorted(pairs, key=lambda pair: (-pairs[pair], repr(pair)))
    return [Cell(*pair, pairs[pair]) for pair in ordered]
