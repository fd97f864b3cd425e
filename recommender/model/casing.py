"""Tells a name from the word that it shares its letters with, such as "May" from "may".

Terms are matched regardless of an initial capital. Inside a sentence that capital is evidence, and how much depends on
the label: people's names always have it, and diseases have it only in headings.
"""

from collections.abc import Sequence
from enum import IntEnum

CaseCounts = Sequence[int]
"""How many annotated spans start in each `Case`."""


class Case(IntEnum):
    UNINFORMATIVE = 0
    """A capital that opens a sentence, an acronym, or no cased letter."""
    LOWER = 1
    UPPER = 2


_PRIOR_SHARE = 0.25
"""With no annotation to go by, the share of a label's spans that are in a case which the term has not had."""


def compute_case_factor(case: int, term_counts: CaseCounts, label_counts: CaseCounts) -> float:
    """Return a factor from 0 to 1 on the probability that an occurrence in `case` is the annotated term."""
    is_known_form = term_counts[case] or (case == Case.UPPER and term_counts[Case.UNINFORMATIVE])
    if case == Case.UNINFORMATIVE or is_known_form or not any(term_counts):
        return 1.0
    share = (label_counts[case] + _PRIOR_SHARE) / (label_counts[Case.LOWER] + label_counts[Case.UPPER] + 1)
    return min(1.0, 2 * share)


def is_homograph(case_factor: float) -> bool:
    """Whether the label's annotations speak against the occurrence being the same word."""
    return case_factor < 2 * _PRIOR_SHARE
