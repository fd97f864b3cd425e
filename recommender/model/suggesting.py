"""From probabilities to suggestions. Serving, evaluation and bulk prediction all come through `suggest`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import chain
from math import log2
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from recommender.documents import UNLABELLED, Annotation, Document, Position, Suggestion, labels_by_position
from recommender.labels import match_spellings
from recommender.model.casing import Case, compute_case_factor
from recommender.model.encoder.pretrained import Encodes
from recommender.model.lexicon import Lexicon, TermFinder, terms_at
from recommender.model.linking import Link
from recommender.model.model import USUAL_CUT, Floats, Model, build_membership, list_labels
from recommender.model.scoring import find_candidates
from recommender.model.units import Units, aligned
from recommender.tasks import Shape

_PLAUSIBLE_RUNNER_UP = 0.1


class Prediction(NamedTuple):
    suggestions: list[Suggestion]
    complete: bool
    """False if time ran out, so that the end of the text has suggestions from annotated strings only."""


class Proposal(NamedTuple):
    """All that is suggested at one position."""

    score: float
    position: Position
    suggestions: list[Suggestion]


def suggest(
    model: Model,
    encoder: Encodes,
    document: Document,
    *,
    tagset: Set[str] | None = None,
    threshold: float | None = None,
    out_of_time: Callable[[], bool] = lambda: False,
) -> Prediction:
    """Suggests new annotations, and labels for unlabelled ones. What the document already has is not repeated."""
    card = model.card
    cut = card.calibration.cut if threshold is None else threshold
    units = aligned(document, card.geometry.level, encoder)
    existing = labels_by_position(card.shape.annotations(document))
    candidates = find_candidates(model, encoder, units, wanted=set(existing), out_of_time=out_of_time)
    presence, classes = candidates.presence(card.calibration), candidates.classes(card.calibration)
    # A span may have been widened to whole units, but its label belongs at its own offsets.
    exact = {} if card.shape.relational else _widened(units, existing)

    positions = [exact.get(position, position) for position in candidates.positions]
    # An existing span is certain, but not that it wants one of the labels seen so far: Laplace's rule of succession.
    presence[[position in existing for position in positions]] = 1 - 1 / (sum(card.class_counts) + 2)
    likely = np.flatnonzero(presence >= cut).tolist()
    if card.links:
        links = model.linker.link(document.text, [positions[at] for at in likely])
        proposals = [
            _propose_link(model, positions[at], float(presence[at]), link)
            for at, link in zip(likely, links, strict=True)
            if link
        ]
    else:
        spellings = match_spellings(model.labels, tagset or ())
        proposals = list(
            _propose(model, [positions[at] for at in likely], presence[likely], classes[likely], spellings)
        )
    if not card.shape.relational:
        proposals += _remembered(model, units, candidates.reached)
        repeats = _repeats(units, existing, card.lexicon, card.version, by_context=card.geometry.reach == 1)
        fresh = [proposal for proposal in repeats if proposal.score >= cut]
        overruled = {proposal.position for proposal in fresh}
        proposals = [proposal for proposal in proposals if proposal.position not in overruled] + fresh

    proposed = {suggestion.annotation.label for proposal in proposals for suggestion in proposal.suggestions}
    tags = match_spellings({*model.labels, *proposed, *chain(*existing.values())}, tagset) if tagset else {}
    stacks = any(len(labels) > 1 for labels in card.classes)

    def is_wanted(suggestion: Suggestion, term: str) -> bool:
        (position, label), score, _ = suggestion
        if score < cut:
            return False
        if label == UNLABELLED:
            return position not in existing and model.labels == [UNLABELLED]
        held = existing.get(position, ())
        is_taken = label in [tags.get(other, other) for other in held] if stacks else held
        rejections = card.lexicon.rejections.get(term, ())
        is_banned = any(tags.get(other, other) == label and card.lexicon.bans(term, other) for other in rejections)
        return not is_taken and not is_banned and (tagset is None or label in tagset)

    terms = terms_at(units, [proposal.position for proposal in proposals])
    proposals = [
        proposal._replace(suggestions=[s for s in _respell(proposal.suggestions, tags) if is_wanted(s, term)])
        for proposal, term in zip(proposals, terms, strict=True)
    ]
    if not card.shape.relational:
        proposals = without_clashes(proposals, existing, len(document.text), nested=card.geometry.overlaps)
    suggestions = sorted(suggestion for proposal in proposals for suggestion in proposal.suggestions)
    return Prediction(suggestions, candidates.reached == len(document.text))


def suggest_repeats(document: Document, shape: Shape, tagset: Set[str] | None) -> list[Suggestion]:
    """What can be suggested between the first annotation and the first model."""
    if shape.relational:
        return []
    units = Units(document, "sentences" if shape.anchoring == "sentences" else "tokens")
    existing = labels_by_position(document.spans)
    proposals = without_clashes(
        list(_repeats(units, existing, Lexicon(), 0, by_context=False)), existing, len(document.text), nested=False
    )
    return sorted(restrict_to_tagset([s for proposal in proposals for s in proposal.suggestions], tagset))


def restrict_to_tagset(suggestions: list[Suggestion], tagset: Set[str] | None) -> list[Suggestion]:
    """Return the suggestions whose label is in `tagset`, in its spelling."""
    if tagset is None:
        return suggestions
    tags = match_spellings((suggestion.annotation.label for suggestion in suggestions), tagset)
    return [suggestion for suggestion in _respell(suggestions, tags) if suggestion.annotation.label in tagset]


def _respell(suggestions: Iterable[Suggestion], tags: Mapping[str, str]) -> Iterator[Suggestion]:
    for (position, label), score, explanation in suggestions:
        yield Suggestion(Annotation(position, tags.get(label, label)), score, explanation)


def _widened(units: Units, existing: Iterable[Position]) -> dict[Position, Position]:
    positions = list(existing)
    rows = units.rows(positions, 2).tolist()
    return {units.position(*row): position for position, row in zip(positions, rows, strict=True) if row[0] <= row[1]}


def _propose(
    model: Model, positions: list[Position], presence: Floats, classes: Floats, tags: Mapping[str, str]
) -> Iterator[Proposal]:
    """The labels of the likeliest class, each scored by all the classes that hold it."""
    joint, class_labels, labels, membership = (
        presence[:, None] * classes,
        model.card.classes,
        model.labels,
        model.membership,
    )
    if any(label != tag for label, tag in tags.items()):  # Two spellings of a tag must not split its probability.
        respelled = [tuple(sorted({tags.get(label, label) for label in held})) for held in class_labels]
        class_labels = tuple(sorted(set(respelled)))
        joint = joint @ np.eye(len(class_labels))[[class_labels.index(held) for held in respelled]]
        labels = list_labels(class_labels)
        membership = build_membership(class_labels, labels)
    columns = positions, presence.tolist(), joint.tolist(), (joint @ membership).tolist()
    for position, present, outcomes, by_label in zip(*columns, strict=True):
        others = dict(zip(labels, by_label, strict=True))
        chosen = class_labels[outcomes.index(max(outcomes))] or (UNLABELLED,)
        scores = {label: others.pop(label) for label in chosen}
        explanation = explain([*outcomes, 1 - present], others, model.card.version)
        yield Proposal(present, position, [Suggestion(Annotation(position, c), scores[c], explanation) for c in chosen])


def _propose_link(model: Model, position: Position, present: float, link: Link) -> Proposal:
    score = present * float(expit(np.dot(link.evidence, model.card.calibration.linking)))
    reason = f'like "{link.name}"' + (f"; runner-up {link.runner_up}" if link.runner_up else "")
    return from_memory(position, [link.label], score, reason, model.card.version)


def entropy(outcomes: Iterable[float]) -> float:
    """In bits."""
    return sum(-p * log2(p) for p in outcomes if 0 < p < 1)


def explain(outcomes: Iterable[float], others: dict[str, float], version: int) -> str:
    parts = [f"entropy {entropy(outcomes):.2f} bits"]
    runner_up = max(others, key=others.__getitem__, default=None)
    if runner_up is not None and others[runner_up] >= _PLAUSIBLE_RUNNER_UP:
        parts.append(f"runner-up {runner_up or 'no label'} {others[runner_up]:.2f}")
    return "; ".join([*parts, f"model {version}"])


def from_memory(position: Position, labels: Iterable[str], score: float, reason: str, version: int) -> Proposal:
    explanation = f"{reason}; {explain((score, 1 - score), {}, version)}"
    return Proposal(score, position, [Suggestion(Annotation(position, label), score, explanation) for label in labels])


def _remembered(model: Model, units: Units, reached: int) -> Iterator[Proposal]:
    """Known terms in the text that the encoder did not get to."""
    if reached == len(units.document.text):
        return
    for first, last, term in model.term_finder.find(units):
        entry = model.card.lexicon.terms[term]
        label = max(entry.labels, key=entry.labels.__getitem__)
        score = entry.reliability * entry.labels[label] / entry.annotated
        score *= model.card.lexicon.get_case_factor(term, units.get_case(first))
        if units.begins[first] >= reached:
            yield from_memory(units.position(first, last), [label], score, "annotated before", model.card.version)


def _repeats(
    units: Units, existing: dict[Position, tuple[str, ...]], lexicon: Lexicon, version: int, *, by_context: bool
) -> Iterator[Proposal]:
    """Other occurrences of what was just annotated: INCEpTION asks for suggestions before any training can end."""

    def is_expected(term: str, labels: tuple[str, ...]) -> bool:
        """A term's rarer label is a correction, except in a layer that tags each word by its context."""
        counts = lexicon.terms[term].labels if term in lexicon.terms else {}
        least = 1 if by_context else max(counts.values(), default=1)
        return all(counts.get(label, 0) >= least for label in labels)

    whole = [position for widened, position in _widened(units, existing).items() if widened == position]
    annotated, fresh = Lexicon(), {}
    for position, (first, last) in zip(whole, units.rows(whole, 2).tolist(), strict=True):
        term, labels = units.term(first, last), existing[position]
        annotated.add_annotation(term, labels, units.get_case(first))
        if labels and not is_expected(term, labels):
            fresh[term] = labels
    if not fresh or lexicon.repeat_rate < USUAL_CUT:
        return
    occurrences = [(first, last, term, units.get_case(first)) for first, last, term in TermFinder(fresh).find(units)]
    # A term that only opened a sentence where it was annotated shows elsewhere in the text whether it is a name.
    names = {term for _, _, term, case in occurrences if case == Case.UPPER}

    def get_case_factor(term: str, case: Case) -> float:
        label, term_counts = fresh[term][0], annotated.terms[term].case_counts
        label_counts = np.add(annotated.case_counts[label], lexicon.case_counts.get(label, 0))
        label_counts[Case.UPPER] += term in names and not (term_counts[Case.LOWER] or term_counts[Case.UPPER])
        return compute_case_factor(case, term_counts, label_counts.tolist())

    for first, last, term, case in occurrences:
        score = lexicon.repeat_rate * get_case_factor(term, case)
        if not existing.get(position := units.position(first, last)) and score >= USUAL_CUT:
            yield from_memory(position, fresh[term], score, "annotated in this document", version)


def without_clashes(
    proposals: list[Proposal], existing: Iterable[Position], length: int, *, nested: bool
) -> list[Proposal]:
    """Keeps the better of two spans that overlap, or, where the project nests spans, of two that cross."""
    annotated = set(existing)
    covered = np.zeros(length + 1, bool)
    furthest_end, earliest_begin = np.zeros(length + 1, int), np.full(length + 1, length)

    def take(begin: int, end: int) -> None:
        covered[begin:end] = True
        furthest_end[begin], earliest_begin[end] = max(furthest_end[begin], end), min(earliest_begin[end], begin)

    def clashes(begin: int, end: int) -> bool:
        if not nested:
            return bool(covered[begin:end].any())
        return bool((furthest_end[begin + 1 : end] > end).any() or (earliest_begin[begin + 1 : end] < begin).any())

    for position in annotated:
        take(*position)
    kept = []
    for proposal in sorted(proposals, key=lambda p: (-p.score, p.position[0] - p.position[1])):
        if proposal.suggestions and (proposal.position in annotated or not clashes(*proposal.position)):
            take(*proposal.position)
            kept.append(proposal)
    return kept
