"""Makes scores mean what they say, on documents that the head has not trained on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, softmax

from recommender.documents import labels_by_position
from recommender.model.lexicon import terms_at
from recommender.model.model import NOTHING, USUAL_CUT, Calibration, Floats, Model
from recommender.model.scoring import find_candidates
from recommender.model.units import AlignedUnits
from recommender.tasks import Shape
from trainer.lessons.examples import UNKNOWN, Judgements
from trainer.lessons.habits import LEFT_OUT
from trainer.lessons.lesson import Lesson

# Where calibration starts, and stays while nothing is held out. The weights for linking are estimates; the
# others are rounded from fits on several corpora's dev sets.
_SPAN_PRIOR = Calibration(
    (-0.6, 0.42, -0.09, 0.15, 0.9, 0.1, -0.2, 0.27, 0.5, 0.4, 0.2, -0.5, 0.8, 0.18, -1.6, -1.1),
    0.8,
    (-5.0, 5.0, 1.0, 3.0, 1.0),
)
_PAIR_PRIOR = Calibration((0.3, 0.7, -0.3, -0.12, -0.08, 1.0), 1.6, ())
# How far the weights differ from one corpus to the next.
_SPAN_LEEWAY = Calibration(
    (0.35, 0.06, 0.06, 0.2, 0.4, 0.08, 0.3, 0.1, 0.1, 0.35, 0.08, 0.2, 0.3, 0.08, 0.6, 0.6),
    0.2,
    (1.0, 1.0, 1.0, 1.0, 1.0),
)
_PAIR_LEEWAY = Calibration((0.5, 0.2, 0.2, 0.1, 0.1, 0.5), 0.5, ())
_CUTS, _USUAL_CUT_WEIGHT = (0.28, 0.45), 20


class Outcomes(NamedTuple):
    """Rows for a logistic regression."""

    evidence: Floats
    is_right: np.ndarray
    weights: Floats
    omissions: Floats
    """The probability that a right one counts as wrong, because the annotator left it out."""


class Observations(NamedTuple):
    """How a model did on one document."""

    presence: Outcomes
    linking: Outcomes
    class_logits: Floats
    classes: np.ndarray


def prior_calibration(shape: Shape) -> Calibration:
    return _PAIR_PRIOR if shape.relational else _SPAN_PRIOR


def observe(model: Model, lesson: Lesson, units: AlignedUnits) -> Observations:
    candidates = find_candidates(model, lesson.encoder, units, wanted=set())
    rows = units.rows(candidates.positions, 4 if lesson.shape.relational else 2)
    judgements = Judgements(units, lesson.shape, lesson.targets)
    found = judgements.of(candidates.positions, rows)
    # Documents tend to end in sentences with nothing to annotate, and leaving those out would flatter the head.
    is_unread = (found == UNKNOWN) & (judgements.by_default(rows) == UNKNOWN) & judgements.is_blank[rows].all(1)
    found[is_unread] = NOTHING
    known = (found != UNKNOWN) & (found < lesson.targets.classes)
    # The occurrences of a term are right or wrong together, so ten of them are not ten witnesses.
    terms = terms_at(units, candidates.positions)
    weights = np.array(list(map(Counter(terms).get, terms)), float) ** -0.5
    omissions = lesson.targets.omissions(lesson.omissions[units])[candidates.logits.argmax(1) + 1]
    # Where a label is hardly ever marked, its few annotations say nothing of how often the head is wrong.
    known &= omissions < 0.85 * LEFT_OUT
    omissions *= judgements.is_blank[rows].all(1)
    omissions[is_unread] = lesson.unread_odds
    presence = Outcomes(*(column[known] for column in (candidates.evidence, found != NOTHING, weights, omissions)))
    present = lesson.targets.is_annotated(found)
    return Observations(presence, _observe_links(model, units), candidates.logits[present], found[present] - 1)


def _observe_links(model: Model, units: AlignedUnits) -> Outcomes:
    spans = labels_by_position(units.document.spans) if model.card.links else {}
    linked = {position: labels for position, labels in spans.items() if labels}
    links = model.linker.link(units.document.text, list(linked)) if linked else []
    found = [(link, labels) for link, labels in zip(links, linked.values(), strict=True) if link]
    evidence = np.array([link.evidence for link, _ in found]).reshape(-1, len(_SPAN_PRIOR.linking))
    is_right = np.array([link.label in labels for link, labels in found], bool)
    return Outcomes(evidence, is_right, np.ones(len(found)), np.zeros(len(found)))


def calibrate(observations: Sequence[Observations], shape: Shape) -> Calibration:
    """The likeliest calibration under a Gaussian prior, so that a few documents can move it only a little."""
    prior, leeway = prior_calibration(shape), _PAIR_LEEWAY if shape.relational else _SPAN_LEEWAY
    presence, linking, logits, classes = zip(*observations, strict=True)
    weights, class_logits = fit_logistic(presence, prior.presence, leeway.presence), np.vstack(logits)
    sharpness = _fit_sharpness(class_logits, np.concatenate(classes), prior.sharpness, leeway.sharpness)
    labelled_right = softmax(sharpness * class_logits, 1).max(1).mean() if len(class_logits) else 1
    link_weights, links = fit_logistic(linking, prior.linking, leeway.linking), np.vstack([o.evidence for o in linking])
    if len(links):
        labelled_right *= expit(links @ link_weights).mean()
    cut = _best_cut(expit(np.vstack([outcomes.evidence for outcomes in presence]) @ weights), labelled_right)
    return Calibration(weights, sharpness, link_weights, cut)


def _best_cut(presence: Floats, labelled_right: float) -> float:
    """F1 is best when the cut is half of it (Lipton, Elkan and Naryanaswamy, 2014). This goes by the expected F1."""
    offered = presence[presence * labelled_right >= USUAL_CUT]
    hits, total = labelled_right * offered.sum(), len(offered) + presence.sum()
    return float(np.clip((hits + _USUAL_CUT_WEIGHT * USUAL_CUT) / (total + _USUAL_CUT_WEIGHT), *_CUTS))


def fit_logistic(parts: Sequence[Outcomes], prior: tuple[float, ...], leeway: Sequence[float]) -> tuple[float, ...]:
    evidence, is_right, weights, omissions = map(np.concatenate, zip(*parts, strict=True))

    def cost(coefficients: Floats) -> tuple[float, Floats]:
        right, moved = expit((evidence @ coefficients).clip(-20, 20)), (coefficients - prior) / leeway
        likelihood = np.where(is_right, right, 1 - (1 - omissions) * right)
        slope = np.where(is_right, 1, omissions - 1) * right * (1 - right) / likelihood
        return moved @ moved / 2 - weights @ np.log(likelihood), moved / leeway - (weights * slope) @ evidence

    return tuple(minimize(cost, np.array(prior), jac=True, method="L-BFGS-B").x.tolist()) if len(evidence) else prior


def _fit_sharpness(logits: Floats, classes: np.ndarray, prior: float, leeway: float) -> float:
    def cost(sharpness: float) -> float:
        likelihood = log_softmax(sharpness * logits, 1)[np.arange(len(classes)), classes].sum()
        return float(((sharpness - prior) / leeway) ** 2 / 2 - likelihood)

    return float(minimize_scalar(cost, bounds=(0.05, 3)).x) if len(classes) else prior
