"""Which predictions match which gold annotations."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from itertools import accumulate

from recommender.documents import Annotation, Document, in_text_order, labels_by_position
from trainer.measures.tally import OverlapTally, Tally

LabelPair = tuple[str | None, str | None]
"""A gold label and the predicted one. None stands for no annotation."""


def count_matches(tally: Tally, gold: Set[Annotation], predicted: Set[Annotation], right: Set[Annotation]) -> None:
    tally.annotated.update(annotation.label for annotation in gold)
    tally.suggested.update(annotation.label for annotation in predicted)
    tally.right.update(annotation.label for annotation in right)


def count_overlaps(tally: OverlapTally, gold: Set[Annotation], predicted: Set[Annotation]) -> None:
    count_matches(tally, gold, predicted, _overlapping(predicted, gold))
    tally.touched.update(span.label for span in _overlapping(gold, predicted))


def _overlapping(spans: Set[Annotation], others: Set[Annotation]) -> set[Annotation]:
    """The spans that equal, or share a character with, one of the others that has their label."""
    ordered = sorted((other.label, other.begin, other.end) for other in others)
    # Labels ascend, so the running maximum starts afresh with each one.
    furthest = list(accumulate(((label, end) for label, _, end in ordered), max))

    def overlaps(span: Annotation) -> bool:
        begun = bisect_left(ordered, (span.label, span.end))
        return begun > 0 and furthest[begun - 1] > (span.label, span.begin)

    return {span for span in spans if span in others or overlaps(span)}


def in_one_order(relations: Iterable[Annotation], symmetric: Set[str]) -> set[Annotation]:
    """A symmetric relation starts at its earlier end, so that both ways of drawing it are equal."""
    return {Annotation(in_text_order(at) if label in symmetric else at, label) for at, label in relations}


def with_right_ends(relations: Set[Annotation], gold: Document, predicted: Document) -> set[Annotation]:
    """The relations whose source and target carry the same labels in both documents."""
    wanted, given = labels_by_position(gold.spans), labels_by_position(predicted.spans)
    return {
        relation
        for relation in relations
        if all(wanted.get(end, ()) == given.get(end, ()) for end in (relation.position[:2], relation.position[2:]))
    }


def find_mislabelled(
    gold: Set[Annotation], predicted: Set[Annotation], symmetric: Set[str] = frozenset()
) -> dict[Annotation, Annotation]:
    """For a missed annotation, the wrong prediction in its place. Stacked ones pair off in the order of labels."""
    waiting, pairs = defaultdict(list), {}
    for guess in sorted(predicted - gold):
        waiting[in_text_order(guess.position)].append(guess)
    for missed in sorted(gold - predicted):
        guesses = waiting[in_text_order(missed.position)]
        for guess in guesses:
            if guess.position == missed.position or guess.label in symmetric or missed.label in symmetric:
                pairs[missed] = guess
                guesses.remove(guess)
                break
    return pairs


def count_label_pairs(
    gold: Set[Annotation], predicted: Set[Annotation], symmetric: Set[str] = frozenset()
) -> Counter[LabelPair]:
    """The cells of a confusion matrix, in which each annotation and each prediction appears once."""
    mislabelled = find_mislabelled(gold, predicted, symmetric)
    pairs: Counter[LabelPair] = Counter((right.label, right.label) for right in gold & predicted)
    pairs.update((missed.label, guess.label) for missed, guess in mislabelled.items())
    pairs.update((missed.label, None) for missed in gold - predicted if missed not in mislabelled)
    pairs.update((None, guess.label) for guess in predicted - gold - set(mislabelled.values()))
    return pairs
