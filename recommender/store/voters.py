"""What each annotator's copy says about the annotations that only their colleagues made."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from recommender.coverage import Coverage, read_parts
from recommender.documents import UNLABELLED, Annotation, Position
from recommender.partial_annotation import (
    SAMPLING_SHARE,
    SINGLE_LABEL_PASS_COUNT,
    THOROUGH_EVIDENCE,
    find_pending_labels,
    is_dense,
    misses_few,
    weigh_thoroughness,
)
from recommender.store.copies import CURATOR, Copy, Stage
from recommender.store.overlaps import OverlapIndex
from recommender.tasks import Shape

_SAMPLED_EVIDENCE = weigh_thoroughness(1, 1, 1, 1)
"""Below the evidence of one mention marked and one missed, a copy is sampled whoever made it."""
_SAMPLER_EVIDENCE = 2 * THOROUGH_EVIDENCE
"""What a copy must reach if its annotator often samples: more than three accepted suggestions can give."""
_MIN_THOROUGH_SHARE = 2 / 3
"""An annotator with fewer annotations than this share of the colleagues', in the same documents, is not done."""


class Habits(NamedTuple):
    """How one annotator works, over all documents that they share with a colleague."""

    samples: bool
    marks_repeats: bool
    """Whether they annotate nearly every occurrence of a term that they annotate once."""
    skipped_labels: Set[str]
    """Mostly absent from their copies where colleagues have them."""
    delegated_labels: Set[str]
    """Left to colleagues, also in finished copies."""


class Voter:
    """One of the copies of a document that vote."""

    def __init__(self, copy: Copy, voting: Sequence[Copy], copies: Sequence[Copy], shape: Shape) -> None:
        """`copies` are the document's at every stage, and `voting` those that vote."""
        self.annotator, self.content, self._shape = copy.key.annotator, copy.content, shape
        self.annotations = set(shape.annotations(copy.content))
        self.given = {a for c in copies if c.key.stage == Stage.PREANNOTATED for a in shape.annotations(c.content)}
        self._rejected = {a for c in copies if c.key.annotator == self.annotator for a in c.content.rejected}
        self._unknown = set(copy.content.disputed)
        self._labelled = {position for position, label in self.annotations if label != UNLABELLED}
        self._endpoints = {span.position for span in copy.content.spans} if shape.relational else None
        half_curated = self.annotator == CURATOR and not self.content.complete
        self.removed = {a for a in self.given - self.annotations if not half_curated or a.position in self._labelled}
        """The pre-annotations that this annotator deleted or changed."""
        self._abstains = half_curated or (bool(self.given) and self.annotations == self.given)
        self._others = [set(shape.annotations(c.content)) for c in voting if c is not copy]
        self.known = set[Annotation]().union(*self._others) - self.given
        # A pre-annotation that was left as it was does not show that anyone read it.
        self.work = (self.annotations - self.given) | self.removed
        self.used_labels = {label for _, label in self.work}
        self.pending_labels: Set[str] = set()
        self.is_thorough = False
        """Whether its gaps are votes. `assess` sets this and `pending_labels`."""

    @cached_property
    def index(self) -> OverlapIndex:
        return OverlapIndex(self.annotations - self.given if self.given else self.annotations)

    @cached_property
    def gaps(self) -> set[Annotation]:
        """The colleagues' annotations that it has no version of, in text that its annotator has read."""
        absent = self.known - self.annotations - self._unknown
        return {a for a in absent if self._could_annotate(a) and not self._find_alternatives(a)}

    @cached_property
    def evidence(self) -> int:
        """That the labels in use were annotated thoroughly."""
        missed_count = sum(label in self.used_labels for _, label in self.gaps)
        return weigh_thoroughness(len(self.work), len(self.work & self.known), len(self.work), missed_count)

    @cached_property
    def is_corroborated(self) -> bool:
        """Whether it is dense and one colleague made nearly the same annotations, however many a third one adds."""

        def weigh_agreement(other: Set[Annotation]) -> int:
            common_count = len(self.work & other)
            return weigh_thoroughness(common_count, common_count, common_count, len(self.gaps & other))

        return is_dense(self.content, self.work) and max(map(weigh_agreement, self._others)) >= _SAMPLER_EVIDENCE

    def count_missed_repeats(self) -> int:
        """Count the gaps with the same text as one of its own annotations."""
        terms = {self.content.quote(position) for position, _ in self.work}
        return sum(self.content.quote(position) in terms for position, _ in self.gaps)

    def assess(self, habits: Habits) -> None:
        self.pending_labels, self.is_thorough = habits.delegated_labels, not self._abstains
        if self.content.complete:
            return
        gap_counts = Counter(label for _, label in self.gaps)
        skipped = habits.skipped_labels | {label for label, n in gap_counts.items() if n >= SINGLE_LABEL_PASS_COUNT}
        pending = find_pending_labels({label for _, label in self.known}, self.used_labels, len(self.work), skipped)
        self.pending_labels = habits.delegated_labels | pending
        if self.content.in_hand or not self.work:
            self.is_thorough = False
        elif self.evidence < (_SAMPLER_EVIDENCE if habits.samples else _SAMPLED_EVIDENCE):
            self.is_thorough &= habits.marks_repeats and self.is_corroborated

    def opposes(self, annotation: Annotation) -> bool:
        """Whether there is evidence that the annotator saw `annotation` and decided against it."""
        if annotation in self.annotations or annotation in self._unknown:
            return False
        if annotation in self._rejected:
            return True
        is_pending = annotation.label in self.pending_labels
        # Under a pending label, an overlapping annotation with other bounds may be nested and not a rival.
        if any(not is_pending or a.position == annotation.position for a in self._find_alternatives(annotation)):
            return True
        return self.is_thorough and not is_pending and self._could_annotate(annotation)

    def _find_alternatives(self, annotation: Annotation) -> set[Annotation]:
        """Its own versions of the mention. One that a supporter has as well is stacked or nested, and no version."""
        rivals = self.index.rivals(annotation)
        if self._shape.relational:
            source, target = get_endpoints(annotation)
            rivals |= self.index.rivals(annotation._replace(position=target + source))
        supporters = [other for other in self._others if annotation in other]
        return {a for a in rivals if a.label != UNLABELLED or annotation.label == UNLABELLED}.difference(*supporters)

    def _could_annotate(self, annotation: Annotation) -> bool:
        if self._endpoints is not None and not self._endpoints.issuperset(get_endpoints(annotation)):
            return False
        if self.content.complete:
            return True
        is_awaiting_label = Annotation(annotation.position, UNLABELLED) in self.annotations
        return not is_awaiting_label and self._read.covers(annotation.begin, annotation.end)

    @cached_property
    def _read(self) -> Coverage:
        read = read_parts(self._shape.with_annotations(self.content, self.work), self._shape)
        if not (self.work and any(annotation.end > read.stretches[-1][1] for annotation in self.known)):
            return read
        # The annotator stopped before the colleagues did, and possibly within a sentence.
        return read.intersect(Coverage([(0, max(annotation.end for annotation in self.work))]))


def assess_voters(voters: Iterable[Voter], delegated_labels: dict[str, set[str]]) -> None:
    """Judge each copy together with its annotator's others, since one document is often too short to tell."""
    by_annotator = defaultdict[str, list[Voter]](list)
    for voter in voters:
        by_annotator[voter.annotator].append(voter)
    for annotator, own_voters in by_annotator.items():
        habits = _estimate_habits(own_voters, delegated_labels.get(annotator, set()))
        for voter in own_voters:
            voter.assess(habits)


def _estimate_habits(voters: Sequence[Voter], delegated_labels: Set[str]) -> Habits:
    begun = [voter for voter in voters if voter.work and not voter.content.complete]
    annotation_count, known_count = sum(len(voter.work) for voter in begun), sum(len(voter.known) for voter in begun)
    sampled_count = sum(voter.evidence < _SAMPLED_EVIDENCE for voter in begun)
    use_counts = Counter(label for voter in begun for label in voter.used_labels)
    skip_counts = Counter(label for voter in begun for label in {a.label for a in voter.gaps} - voter.used_labels)
    return Habits(
        samples=sampled_count >= SAMPLING_SHARE * len(begun) or annotation_count < _MIN_THOROUGH_SHARE * known_count,
        marks_repeats=misses_few(sum(voter.count_missed_repeats() for voter in begun), annotation_count),
        skipped_labels={label for label, skip_count in skip_counts.items() if skip_count > use_counts[label]},
        delegated_labels=delegated_labels,
    )


def get_endpoints(relation: Annotation) -> tuple[Position, Position]:
    return relation.position[:2], relation.position[2:]
