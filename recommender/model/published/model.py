"""A published head with its card, run over documents."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import expit, logit

from recommender.documents import Annotation, in_text_order
from recommender.model.candidates import Geometry
from recommender.model.encoder.pretrained import Encodes
from recommender.model.heads.batch import Passage
from recommender.model.pairs import pairs
from recommender.model.published.card import PublishedCard, Scaling
from recommender.model.published.head import PublishedHead, read_words
from recommender.model.published.spert import SpertHead
from recommender.model.published.table import TableHead
from recommender.model.published.tagger import TaggerHead
from recommender.model.units import AlignedUnits

_HEADS = {"tagger": TaggerHead, "conner": TaggerHead, "spert": SpertHead, "aspert": SpertHead, "tablert-cnn": TableHead}
_WITHIN_A_SENTENCE = Geometry("tokens", reach=64, sentences=0)
_PASSAGES_AT_ONCE, _PAIRS_AT_ONCE = 8, 4096

Found = dict[Annotation, float]
"""With the head's own probability."""


def log_odds(probabilities: list[float]) -> np.ndarray:
    return np.asarray(logit(np.clip(probabilities, 1e-4, 1 - 1e-4)))


def calibrated(found: Found, scaling: Scaling) -> Found:
    return dict(zip(found, expit(scaling[0] + scaling[1] * log_odds(list(found.values()))).tolist(), strict=True))


class PublishedModel:
    def __init__(self, card: PublishedCard, head: PublishedHead | None = None) -> None:
        self.card, self.head = card, (head or _HEADS[card.architecture](card)).eval()

    def labels(self, *, relational: bool) -> tuple[str, ...]:
        return self.card.relation_labels if relational else self.card.span_labels

    @torch.inference_mode()
    def find(self, encoder: Encodes, units: AlignedUnits, *, relational: bool) -> Iterator[tuple[Found, int]]:
        """Spans, or relations between the document's spans, part by part, each with the unit at which it stops."""
        passages = [Passage(units, first, stop) for first, stop in units.blocks(1)]
        candidates = pairs(units, _WITHIN_A_SENTENCE) if relational else None
        starts = candidates.rows.min(1) if candidates else np.empty(0)
        for start in range(0, len(passages) if self.labels(relational=relational) else 0, _PASSAGES_AT_ONCE):
            part = passages[start : start + _PASSAGES_AT_ONCE]
            if candidates:
                own = slice(*np.searchsorted(starts, [part[0].first, part[-1].stop]))
                yield self._relate(encoder, part, candidates.positions[own], candidates.rows[own]), part[-1].stop
            else:
                yield self._spans(encoder, part), part[-1].stop

    def _spans(self, encoder: Encodes, passages: list[Passage]) -> Found:
        units, origin, _ = passages[0]
        return {
            Annotation(units.position(origin + first, origin + last), self.card.span_labels[label]): probability
            for first, last, label, probability in self.head.find_spans(read_words(encoder, passages))
        }

    def _relate(self, encoder: Encodes, passages: list[Passage], positions: np.ndarray, rows: np.ndarray) -> Found:
        stops = [passage.stop for passage in passages]
        together = np.searchsorted(stops, rows.min(1), "right") == np.searchsorted(stops, rows.max(1), "right")
        positions, rows = positions[together].tolist(), rows[together] - passages[0].first
        found: Found = {}
        if not len(rows):
            return found
        relate = self.head.relater(read_words(encoder, passages))
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            probabilities = relate(rows[start : start + _PAIRS_AT_ONCE])
            for pair, number in probabilities.nonzero().tolist():
                position, label = tuple(positions[start + pair]), self.card.relation_labels[number]
                if label in self.card.symmetric:
                    position = in_text_order(position)
                relation = Annotation(position, label)
                found[relation] = max(found.get(relation, 0), float(probabilities[pair, number]))
        return found
