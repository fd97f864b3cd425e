"""One training document from all the copies of a document."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import groupby, permutations

from msgspec.structs import replace

from recommender.coverage import Coverage, read_parts
from recommender.documents import UNLABELLED, Annotation, Document, Reviewed
from recommender.store.copies import CURATOR, Copy, Stage
from recommender.store.overlaps import OverlapIndex
from recommender.store.voters import Voter, assess_voters, get_endpoints
from recommender.tasks import Shape

__all__ = ["CURATOR", "reconcile", "reconcile_all"]

_BEST_FIRST = (Stage.CURATED, Stage.FINISHED, Stage.IN_PROGRESS, Stage.IMPORTED, Stage.PREANNOTATED, Stage.REJECTIONS)
_MIN_DIVISION_ANNOTATION_COUNT = 10
"""With fewer annotations each, two annotators may have no label in common by chance."""


def reconcile_all(copies: Iterable[Copy], shape: Shape) -> dict[str, Document]:
    """Takes copies sorted by document. The copies at the best stage vote on each annotation, unless locked."""
    groups = {name: _drop_locked(list(group)) for name, group in groupby(copies, lambda copy: copy.key.document)}
    delegated_labels = _find_delegated_labels(list(groups.values()), shape)
    ballots = {name: _Ballot(group, shape, delegated_labels) for name, group in groups.items() if group}
    assess_voters((voter for ballot in ballots.values() for voter in ballot.voters), delegated_labels)
    assess_voters((voter for ballot in ballots.values() for voter in ballot.endpoint_voters), {})
    return {name: ballot.build_document() for name, ballot in ballots.items()}


def reconcile(copies: list[Copy], shape: Shape) -> Document | None:
    """For the copies of one document. None if all of them are locked."""
    return next(iter(reconcile_all(copies, shape).values()), None)


def _drop_locked(copies: list[Copy]) -> list[Copy]:
    locked = {copy.key.annotator for copy in copies if copy.key.stage == Stage.LOCKED}
    return [copy for copy in copies if copy.key.stage == Stage.REJECTIONS or copy.key.annotator not in locked]


def _find_delegated_labels(groups: Sequence[list[Copy]], shape: Shape) -> dict[str, set[str]]:
    """Return, for each annotator, the labels of colleagues who share a document with them but no label anywhere.

    Such a team has divided the labels, so a finished copy is complete only for its annotator's own.
    """
    label_counts, pairs = defaultdict[str, Counter[str]](Counter), set[tuple[str, str]]()
    for group in groups:
        copies = [copy for copy in group if copy.key.stage in (Stage.FINISHED, Stage.IN_PROGRESS)]
        pairs.update(permutations({copy.key.annotator for copy in copies} - {CURATOR}, 2))
        for copy in copies:
            label_counts[copy.key.annotator].update(label for _, label in shape.annotations(copy.content) if label)
    delegated_labels: dict[str, set[str]] = {}
    for annotator, colleague in pairs:
        own, other = label_counts[annotator], label_counts[colleague]
        if min(own.total(), other.total()) >= _MIN_DIVISION_ANNOTATION_COUNT and own.keys().isdisjoint(other):
            delegated_labels.setdefault(annotator, set()).update(other)
    return delegated_labels


class _Ballot:
    """The copies of one document."""

    def __init__(self, copies: list[Copy], shape: Shape, delegated_labels: dict[str, set[str]]) -> None:
        self._copies, self._shape = copies, shape
        self._stage = min((copy.key.stage for copy in copies), key=_BEST_FIRST.index)
        self._best = best = [copy for copy in copies if copy.key.stage == self._stage]
        self._unfinished_labels = set[str]()
        if self._stage == Stage.FINISHED:
            self._unfinished_labels = set.intersection(*(delegated_labels.get(c.key.annotator, set()) for c in best))
        if self._unfinished_labels:  # Whoever is at work on those labels votes too.
            drafts = (c for c in copies if c.key.stage == Stage.IN_PROGRESS and c.key.annotator in delegated_labels)
            best += [c for c in drafts if not self._unfinished_labels <= delegated_labels[c.key.annotator]]
        voting = best if len(best) > 1 or self._unfinished_labels else []
        self.voters = [Voter(copy, voting, copies, shape) for copy in voting]
        self.endpoint_voters = [Voter(copy, voting, copies, Shape()) for copy in voting if shape.relational]

    def build_document(self) -> Document:
        shape, document = self._shape, self._merge() if self.voters else self._best[0].content
        rejected = {annotation for copy in self._copies for annotation in copy.content.rejected}
        if self._stage == Stage.PREANNOTATED:
            document = shape.with_annotations(document, set(shape.annotations(document)) - rejected)
        return replace(document, rejected=tuple(sorted(rejected - {*shape.annotations(document), *document.disputed})))

    def _merge(self) -> Document:
        shape, contents = self._shape, [copy.content for copy in self._best]
        agreed, disputed = _vote(self.voters)
        complete = any(content.complete for content in contents) and not self._unfinished_labels
        if not complete:  # A copy lists our own unverified output here, which must not become a negative.
            disputed |= {annotation for content in contents for annotation in content.disputed} - agreed
        in_hand = any(content.in_hand for content in contents) and not complete
        merged = replace(contents[0], complete=complete, in_hand=in_hand, disputed=tuple(sorted(disputed)))
        if shape.relational:  # Annotators disagree on endpoints too, but a relation must not lose its own.
            spans, _ = _vote(self.endpoint_voters)
            lost = {end for a in agreed | disputed for end in get_endpoints(a)} - {span.position for span in spans}
            spans |= {span for content in contents for span in content.spans if span.position in lost}
            merged = Shape().with_annotations(merged, spans)
        merged = shape.with_annotations(merged, agreed)
        reviewed = None if complete else self._find_reviewed({label for _, label in agreed} | self._unfinished_labels)
        return replace(merged, **{"reviewed_relations" if shape.relational else "reviewed_spans": reviewed})

    def _find_reviewed(self, labels: set[str]) -> Reviewed | None:
        """Where some annotator was thorough for each label. The union of their annotations would suggest more."""
        regions = {voter: read_parts(voter.content, self._shape) for voter in self.voters if voter.is_thorough}
        by_label = {
            label: Coverage(s for v, read in regions.items() if label not in v.pending_labels for s in read.stretches)
            for label in labels
        }
        if not (longest := max((read.length for read in by_label.values()), default=0)):
            return None
        # A label that has barely been begun would shrink the region for all others, so it counts as pending instead.
        pending_labels = {label for label, read in by_label.items() if 2 * read.length < longest}
        read = reduce(Coverage.intersect, (by_label[label] for label in labels - pending_labels))
        return Reviewed(tuple(read.stretches), tuple(sorted(pending_labels)))


def _vote(voters: list[Voter]) -> tuple[set[Annotation], set[Annotation]]:
    """The annotations that a majority agrees on, and the disputed ones."""
    given, corrected = voters[0].given, OverlapIndex(annotation for voter in voters for annotation in voter.removed)
    agreed, disputed, outvoted = set[Annotation](), set[Annotation](), set[Annotation]()
    for annotation in {a for voter in voters for a in voter.annotations} - corrected.annotations:
        support = sum(annotation in voter.annotations for voter in voters)
        # Leaving a pre-annotation as it was is no vote against what someone put in its place.
        replaced = corrected.rivals(annotation) if corrected.annotations and annotation not in given else set()
        opposition = sum(v.opposes(annotation) and not (replaced and replaced <= v.annotations) for v in voters)
        (agreed if support > opposition else disputed if support == opposition else outvoted).add(annotation)

    # Where most annotators see something but no version wins, "nothing here" would be the one certainly wrong answer.
    if outvoted:
        winners, marked = OverlapIndex(agreed), [OverlapIndex(v.annotations - corrected.annotations) for v in voters]
        for annotation in (annotation for annotation in outvoted if not winners.rivals(annotation)):
            if 2 * sum(bool(own.rivals(annotation)) for own in marked) >= len(voters):
                disputed.add(annotation)
    superseded = {Annotation(position, UNLABELLED) for position, label in agreed if label != UNLABELLED}
    return agreed - superseded, disputed - superseded
