"""What speaks for or against a candidate besides the head's own log odds. Calibration learns what each is worth."""

import numpy as np
from scipy.special import expit

from recommender.model.casing import is_homograph
from recommender.model.encoder.pieces import Indices, join_ranges
from recommender.model.model import Card, Floats
from recommender.model.units import Units

SURE = 9.0
"""Log odds are cut off here, since a head is no more often right beyond."""


def _get_term(units: Units, card: Card, first: int, last: int) -> str:
    """A homograph gets a term of its own, so that it shares neither the known term's record nor its occurrences."""
    term = units.term(first, last)
    if term in card.lexicon.terms and is_homograph(card.lexicon.get_case_factor(term, units.get_case(first))):
        return f"{term}\t"
    return term


def span_evidence(units: Units, card: Card, rows: Indices, odds: Floats, logits: Floats) -> tuple[Floats, Floats]:
    """Weighs rival spans, the term's record, its other occurrences, and the long form of an abbreviation.

    Also returns the class logits, drawn towards those of the term's other occurrences or of its long form.
    """
    numbers: dict[str, int] = {}
    terms = np.array([numbers.setdefault(_get_term(units, card, *row), len(numbers)) for row in rows.tolist()], int)
    counts, values = np.bincount(terms), np.column_stack([odds, logits])
    sums = np.zeros((len(numbers), values.shape[1]))
    np.add.at(sums, terms, values)
    means = (sums / counts[:, None])[terms]
    elsewhere, repeats, logits = means[:, 0] - odds, np.log(counts)[terms], (logits + means[:, 1:]) / 2
    reliability = np.array([entry.reliability if (entry := card.lexicon.terms.get(t)) else 0.0 for t in numbers])[terms]

    best_of_term = np.full(len(numbers), -SURE)
    np.maximum.at(best_of_term, terms, odds)
    # A head that mistakes an unexplained acronym does so each time, so its repeats are no further witnesses.
    is_defined = np.array([term in units.abbreviations for term in numbers], bool)[terms]
    is_acronym = np.array([" " not in term and term != term.lower() for term in numbers], bool)[terms]
    blind_repeats = repeats * (is_acronym & ~is_defined & (reliability == 0))

    long_lead = np.zeros(len(rows))
    for term, last in units.abbreviations.items():
        if term in numbers:
            indices = np.flatnonzero(terms == numbers[term])
            long_form = max(np.flatnonzero(rows[:, 1] == last), key=odds.__getitem__, default=None)
            long_lead[indices] = (-SURE if long_form is None else odds[long_form]) - odds[indices].mean()
            if long_form is not None:
                logits[indices] = (logits[indices] + logits[long_form]) / 2

    strength, best = odds + elsewhere / 2 + 4 * reliability, np.full(len(units), -np.inf)
    widths = rows[:, 1] - rows[:, 0] + 1
    covered, starts = join_ranges(rows[:, 0], widths)
    np.maximum.at(best, covered, np.repeat(strength, widths))
    behind = np.maximum.reduceat(best[covered], starts) - strength
    # How likely a rival runs on past one of its edges, as "breast cancer" does past the known term "cancer".
    joins, is_inner = np.full(len(units) + 1, -SURE), covered != np.repeat(rows[:, 0], widths)
    np.maximum.at(joins, covered[is_inner], np.repeat(odds, widths - 1))
    outrun = expit(np.maximum(joins[rows[:, 0]], joins[rows[:, 1] + 1]) / 2) * (not card.geometry.overlaps)
    features = [np.ones(len(rows)), odds, behind, behind > 0, reliability, elsewhere, repeats]
    features += [long_lead.clip(min=0), long_lead.clip(max=0), np.log(widths), odds.clip(min=0), blind_repeats]
    features += [is_defined, best_of_term[terms] - odds, reliability * outrun, outrun]
    return np.stack(features, 1), logits
