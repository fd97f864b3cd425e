"""A one-sided paired test, by document, of whether one model has a higher micro F1 than another."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from recommender.store.records import Counts

SIGNIFICANCE_LEVEL = 1 / 16
"""The smallest p-value of four documents. It leaves a margin below 0.1 for differences that are not symmetric."""

MIN_DOCUMENT_COUNT = 2
_MIN_PERMUTATION_DOCUMENT_COUNT = 4
_RESAMPLE_COUNT, _RESAMPLE_BATCH_SIZE = 4096, 256


def compute_p_value(pairs: Sequence[tuple[Counts, Counts]]) -> float:
    """Return the probability of so large a gain by chance. `pairs` has `(candidate, serving)` for each document.

    The document is the sampling unit because its errors are correlated: a model misses every occurrence of a term.
    """
    pooled_f1 = Counts.total([counts for pair in pairs for counts in pair]).f1 / 100
    # Each document's term in the linearised F1 difference. The sum has the sign of that difference.
    gains = np.array([2 * (new.right - old.right) - pooled_f1 * (new.suggested - old.suggested) for new, old in pairs])
    if len(gains) < MIN_DOCUMENT_COUNT or not gains.any():
        return 1.0
    if len(gains) < _MIN_PERMUTATION_DOCUMENT_COUNT:
        # Too few permutations exist to reach SIGNIFICANCE_LEVEL, so this is Student's test. Equal gains would have
        # no sample variance; the lower bound is the variance of as many independent errors.
        variance = max(gains.var(ddof=1), np.abs(gains).mean())
        return float(stats.t.sf(gains.mean() / np.sqrt(variance / len(gains)), len(gains) - 1))
    result = stats.permutation_test(
        (gains,),
        np.sum,
        permutation_type="samples",
        alternative="greater",
        n_resamples=_RESAMPLE_COUNT,
        batch=_RESAMPLE_BATCH_SIZE,
        rng=0,
    )
    return float(result.pvalue)
