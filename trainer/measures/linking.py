"""BioCreative's strict score for linking: which concepts a document mentions, wherever and however often."""

import re
from collections.abc import Hashable, Iterable

from trainer.measures.tally import Figures

Link = tuple[Hashable, str]
"""A document and an identifier. `D1|D2` and `D1+D2` stand for two identifiers."""


def score_links(gold: Iterable[Link], predicted: Iterable[Link]) -> Figures:
    wanted, given = _split(gold), _split(predicted)
    hits = len(wanted & given)
    return Figures.of(right=hits, suggested=len(given), found=hits, annotated=len(wanted))


def _split(links: Iterable[Link]) -> set[Link]:
    return {(document, part) for document, composite in links for part in re.findall(r"[^|+\s]+", composite)}
