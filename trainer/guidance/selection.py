"""Which documents are most worth annotating next."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import log, sqrt
from typing import NamedTuple

from recommender.documents import Document, Position, Suggestion
from recommender.model.suggesting import entropy

_LEFT_TO_LEARN = 0.2
"""What is left of a term's worth once a document that has it is chosen."""


class Choice(NamedTuple):
    name: str
    worth: float
    terms: dict[str, Position]
    """The most uncertain first, each with where it first occurs."""


def rank_documents(
    documents: Iterable[tuple[str, Document]], suggest: Callable[[Document], list[Suggestion]]
) -> Iterator[Choice]:
    """Greedily, by uncertainty about terms that no earlier choice has covered. Common terms count for more."""
    uncertainty, effort = dict[str, dict[str, float]](), dict[str, float]()
    places = defaultdict[str, dict[str, Position]](dict)
    for name, document in documents:
        suggestions, bits = suggest(document), dict[str, float]()
        for annotation, score, _ in suggestions:
            term = document.quote(annotation.position).lower()
            bits[term] = max(bits.get(term, 0), entropy((score, 1 - score)))
            places[name].setdefault(term, annotation.position)
        # A longer document teaches more and takes longer; the root is a middle way between the sum and the mean.
        uncertainty[name], effort[name] = bits, sqrt(len(suggestions) + 1)
    spread = Counter(term for bits in uncertainty.values() for term in bits)
    weights = {term: 1 + log(count) for term, count in spread.items()}

    def worth(name: str) -> float:
        return sum(bits * weights[term] for term, bits in uncertainty[name].items()) / effort[name]

    # Worth only falls, so a document that still leads when it is reckoned again is the best.
    queue = sorted((-worth(name), name) for name in uncertainty)
    while queue:
        _, name = heapq.heappop(queue)
        if queue and (-worth(name), name) > queue[0]:
            heapq.heappush(queue, (-worth(name), name))
            continue
        terms = sorted(uncertainty[name], key=uncertainty[name].__getitem__, reverse=True)
        yield Choice(name, worth(name), {term: places[name][term] for term in terms})
        for term in uncertainty[name]:
            weights[term] *= _LEFT_TO_LEARN
