"""What speaks for or against a pair besides the head's own log odds."""

import numpy as np
from scipy.special import log_softmax

from recommender.documents import Position
from recommender.model.evidence import SURE
from recommender.model.model import Floats


def pair_evidence(positions: list[Position], odds: Floats, logits: Floats) -> Floats:
    """Weighs how far a pair is behind its own reverse, and behind the best pair that shares its source or target.

    Also how sure its class is, since a pair that fits no class well is seldom related at all.
    """
    by_position = dict(zip(positions, odds.tolist(), strict=True))
    best: dict[tuple[int, Position], float] = {}
    for position, value in by_position.items():
        for end in enumerate((position[:2], position[2:])):
            best[end] = max(best.get(end, value), value)
    rivals = [(by_position.get(p[2:] + p[:2], -SURE), best[0, p[:2]], best[1, p[2:]]) for p in positions]
    behind = (np.array(rivals).reshape(-1, 3) - odds[:, None]).clip(min=0)
    return np.column_stack([np.ones(len(odds)), odds, behind, log_softmax(logits, 1).max(1)])
