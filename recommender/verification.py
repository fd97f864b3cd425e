"""Decides which of our own predictions in an annotator's copy a person has verified.

A person who checks a model's output corrects its errors, and the scores say how many errors to expect. So a copy counts
as verified if its number of corrections is plausible for a person. Otherwise only the corrected sentences do.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache
from math import exp
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from recommender.coverage import Coverage, read_parts
from recommender.documents import Annotation, Document, ModelOutput, OutputSource
from recommender.tasks import Shape

SIGNIFICANCE_LEVEL = 0.05
"""A person's work is taken for unverified output with about this probability."""
MAX_SCORE = 0.9
"""Higher scores are clipped, since an overconfident model would otherwise vouch for its own output."""
ERRORS_PER_FALSE_POSITIVE = 1.5
"""Scores predict only false positives. A model misses about as many, but a wrong boundary or label is both at once."""
MIN_CONCLUSIVE_CORRECTIONS = 2
"""One correction proves only that a person saw its sentence."""


class Provenance(Struct, frozen=True, omit_defaults=True):
    """The origin of one copy's annotations. Those that it does not list are a person's, or another tool's."""

    source: OutputSource
    accepted: tuple[Annotation, ...] = ()
    """Our predictions that a person has verified."""
    unverified: tuple[Annotation, ...] = ()
    outputs: tuple[ModelOutput, ...] = ()
    """Those that are not fully verified. They are kept here, since the record of outputs drops old ones."""
    correction_count: int = 0
    expected_correction_count: float = 0.0
    """Both for the output that the copy is closest to."""
    is_provisional: bool = False
    """The output may simply have been right. `resolve_batch` decides, from the copies that arrived with it."""
    is_excluded: bool = False
    """The copy holds nothing but unverified output."""
    is_single_arrival: bool = False
    """It was the only such copy in its `/train`, as after a click or an auto-accept."""


class EarlierCopy(NamedTuple):
    """A copy of the same text, from which a new copy may have its annotations."""

    annotator: str
    verified: frozenset[Annotation]
    unverified: tuple[Annotation, ...]
    outputs: tuple[ModelOutput, ...]
    is_complete: bool

    @classmethod
    def from_document(cls, document: Document, shape: Shape, annotator: str, provenance: Provenance | None) -> Self:
        unverified, outputs = (provenance.unverified, provenance.outputs) if provenance else ((), ())
        verified = frozenset(shape.annotations(document)).difference(unverified)
        return cls(annotator, verified, unverified, outputs, document.complete)


class _Comparison(NamedTuple):
    probability: float
    """That a person who checked the whole output makes no more than `correction_count` corrections."""
    correction_count: int
    expected_correction_count: float
    addition_count: int
    """Terms that were added or relabelled. A removal may be INCEpTION's, which drops what a layer does not allow."""
    corrections: set[Annotation]
    source: OutputSource


def assess_copy(
    document: Document,
    shape: Shape,
    outputs: Sequence[ModelOutput],
    earlier: Sequence[EarlierCopy],
    *,
    annotator: str,
    is_opened: bool,
) -> Provenance | None:
    """None if `document` has no bearing on `outputs`. `is_opened` is False for a pre-annotated copy."""
    annotations = set(shape.annotations(document))
    outputs = [*outputs, *(output for copy in earlier for output in copy.outputs)]
    outputs = [output for output in dict.fromkeys(outputs) if _fits(output, shape)]
    verified = set(document.accepted).union(*(copy.verified for copy in earlier))
    unverified_before = {annotation for copy in earlier for annotation in copy.unverified}
    was_complete = any(copy.is_complete and copy.outputs and copy.annotator == annotator for copy in earlier)
    is_newly_complete = document.complete and not was_complete
    predicted, unverified, is_provisional = set[Annotation](), set[Annotation](), True
    comparisons, unverified_outputs = list[_Comparison](), list[ModelOutput]()

    @cache  # The outputs for one text repeat most of their annotations.
    def get_term(annotation: Annotation) -> tuple[str, str]:
        return document.quote(annotation.position).casefold(), annotation.label

    # An output that was added on top of another goes first, or it would pass for corrections of that one.
    for output in sorted(outputs, key=lambda output: -len(output.existing)):
        present = annotations.intersection(annotation for annotation, _ in output.predictions)
        predicted |= present
        candidates = present - verified
        is_empty_output = document.complete and not (annotations or output.predictions or output.existing)
        if not (candidates or (is_empty_output and not verified)):
            if document.complete:  # Without the copies that are verified already, a batch would look uncorrected.
                comparisons.append(_compare(get_term, annotations, output, set(), unverified))
            continue
        was_unverified = not candidates.isdisjoint(unverified_before)
        comparison = _compare(get_term, annotations, output, set() if was_unverified else verified, unverified)
        comparisons.append(comparison)
        is_plausible = comparison.probability >= SIGNIFICANCE_LEVEL
        if is_plausible and comparison.correction_count >= MIN_CONCLUSIVE_CORRECTIONS:
            continue
        # A model that is better than `MAX_SCORE` leaves improbably few errors in a long document.
        if document.complete and comparison.addition_count >= MIN_CONCLUSIVE_CORRECTIONS:
            continue
        corrected = _find_sentences(document, comparison.corrections)
        candidates = {annotation for annotation in candidates if not corrected.covers(annotation.begin, annotation.end)}
        if candidates or is_empty_output:
            unverified |= candidates
            unverified_outputs.append(output)
            # Accepting a suggestion, or finishing a document, can be a person's act. Receiving a file is not.
            may_be_accepted = output.source == "suggestions" and is_opened and not was_unverified
            is_provisional &= is_plausible and (may_be_accepted or is_newly_complete)
    if not (predicted or comparisons):
        return None
    if not comparisons:
        return Provenance(outputs[0].source, accepted=tuple(sorted(predicted)))
    closest = min(comparisons, key=lambda comparison: (comparison.correction_count > 0, comparison.probability))
    return Provenance(
        source=unverified_outputs[-1].source if unverified_outputs else closest.source,
        accepted=tuple(sorted(predicted - unverified)),
        unverified=tuple(sorted(unverified)),
        outputs=tuple(unverified_outputs),
        correction_count=closest.correction_count,
        expected_correction_count=closest.expected_correction_count,
        is_provisional=is_provisional and bool(unverified_outputs),
        is_excluded=bool(unverified_outputs) and annotations == unverified and not closest.correction_count,
    )


def resolve_batch(batch: Sequence[Provenance], *, is_person: bool) -> list[Provenance]:
    """Decides the provisional copies among those of one annotator that arrived together.

    `is_person` says whether anything outside the batch shows that this annotator works by hand.
    """
    is_verified = (is_person or any(item.correction_count for item in batch)) and not _is_bulk_output(batch)
    return [_resolve(item, is_verified=is_verified) if item.is_provisional else item for item in batch]


def remove_unverified(document: Document, shape: Shape, provenance: Provenance) -> Document:
    """What is left of a copy with unverified output. It is no longer complete."""
    remaining = set(shape.annotations(document)).difference(provenance.unverified)
    document = replace(shape.with_annotations(document, remaining), complete=False)
    # Where a missing annotation would be learned as a negative, the removed one must count as unknown.
    annotated_regions = read_parts(document, shape)
    unknown = (a for a in provenance.unverified if annotated_regions.overlaps(a.begin, a.end))
    return replace(document, disputed=tuple(sorted({*document.disputed, *unknown})))


def _fits(output: ModelOutput, shape: Shape) -> bool:
    """An output that was read from a file may have been edited."""
    annotations = (*output.existing, *(annotation for annotation, _ in output.predictions))
    offset_count = 4 if shape.relational else 2
    return output.is_relation == shape.relational and all(len(a.position) == offset_count for a in annotations)


def _resolve(provenance: Provenance, *, is_verified: bool) -> Provenance:
    if not is_verified:
        return replace(provenance, is_provisional=False)
    accepted = tuple(sorted(provenance.accepted + provenance.unverified))
    return replace(provenance, accepted=accepted, unverified=(), outputs=(), is_provisional=False, is_excluded=False)


def _is_bulk_output(batch: Sequence[Provenance]) -> bool:
    """Whether more copies are uncorrected than chance allows, and a person's work explains under half of those."""
    from scipy.special import bdtr  # Most commands open the store and never get here.

    compared = [item for item in batch if item.expected_correction_count]
    if not compared:
        return False
    uncorrected_rate = sum(exp(-item.expected_correction_count) for item in compared) / len(compared)
    corrected_count = sum(item.correction_count > 0 for item in compared)
    explained_count = corrected_count * uncorrected_rate / (1 - uncorrected_rate)
    is_significant = bdtr(corrected_count, len(compared), 1 - uncorrected_rate) < SIGNIFICANCE_LEVEL
    return bool(is_significant and len(compared) - corrected_count > 2 * explained_count)


def _compare(
    get_term: Callable[[Annotation], tuple[str, str]],
    annotations: Set[Annotation],
    output: ModelOutput,
    verified: Set[Annotation],
    other_output: Set[Annotation],
) -> _Comparison:
    """The occurrences of one term are right or wrong together, so each term counts once."""
    from scipy.special import pdtr

    scores = dict(output.predictions)
    term_scores = {get_term(annotation): score for annotation, score in scores.items() if annotation not in verified}
    expected_count = ERRORS_PER_FALSE_POSITIVE * sum(
        1 - min(max(score, 0), MAX_SCORE) for score in term_scores.values()
    )
    relabelled = {annotation.position for annotation in scores.keys() & annotations}
    removed = scores.keys() - annotations
    removed |= {a for a in output.existing if a not in annotations and a.position not in relabelled}
    added = set(annotations).difference(scores, output.existing, other_output)
    # A new label or boundary is one correction, not a removal and an addition.
    if output.is_relation:
        removed_positions = {annotation.position for annotation in removed}
        new = {annotation for annotation in added if annotation.position not in removed_positions}
    else:
        removed_regions = Coverage((annotation.begin, annotation.end) for annotation in removed)
        new = {annotation for annotation in added if not removed_regions.overlaps(annotation.begin, annotation.end)}
    count, addition_count = len(set(map(get_term, removed | new))), len(set(map(get_term, added)))
    probability = float(pdtr(count, expected_count))
    return _Comparison(probability, count, expected_count, addition_count, removed | added, output.source)


def _find_sentences(document: Document, annotations: Iterable[Annotation]) -> Coverage:
    regions = Coverage((annotation.begin, annotation.end) for annotation in annotations)
    return Coverage([*regions.stretches, *(sentence for sentence in document.sentences if regions.overlaps(*sentence))])
