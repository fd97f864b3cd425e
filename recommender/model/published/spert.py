"""SpERT (thesis, chapter 4), and ASpERT (chapter 5), which adds attention features and a hidden layer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from recommender.model.encoder.pieces import Indices, join_ranges
from recommender.model.heads.layers import Dropout, at, maximum_over, running_sums
from recommender.model.published.card import PublishedCard
from recommender.model.published.head import PublishedHead, Span, Words

_WIDEST_SPAN = 10
_WIDTHS, _WIDTH_EMBEDDING, _HIDDEN = 100, 25, 784
_RELATION_CUT = 0.4


def listed_spans(size: int) -> Indices:
    """The rows of all spans that SpERT classifies in a passage."""
    starts = np.arange(size)
    counts = np.minimum(size - starts, _WIDEST_SPAN)
    return np.stack([np.repeat(starts, counts), join_ranges(starts, counts)[0]], 1)


class SpertHead(PublishedHead):
    nests, widest_span = True, _WIDEST_SPAN

    def __init__(self, card: PublishedCard) -> None:
        super().__init__()
        self._plain = card.width - card.attention_width
        span, classes = card.width + _WIDTH_EMBEDDING, 1 + len(card.span_labels)
        self.widths = nn.Embedding(_WIDTHS, _WIDTH_EMBEDDING)
        layers: list[nn.Module] = [nn.Linear(span + self._plain, classes)]
        if card.attention_width:
            layers = [nn.Linear(span + self._plain, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, classes)]
        self.spans = nn.Sequential(Dropout(0.1), *layers)
        self.pairs = nn.Sequential(Dropout(0.1), nn.Linear(2 * span + self._plain, max(len(card.relation_labels), 1)))
        for name, weight in self.named_parameters():  # As BERT's own layers start.
            nn.init.normal_(weight, std=0.02 if name.endswith("weight") else 0)

    def span_logits(self, words: Words, rows: Indices) -> Tensor:
        """`(spans, 1 + labels)`"""
        summaries = at(words.summaries[:, : self._plain], words.tensor(words.passage_of(rows[:, 0])))
        logits: Tensor = self.spans(torch.cat([self._describe(words, rows), summaries], 1)).float()
        return logits

    def pair_logits(self, words: Words, rows: Indices) -> Tensor:
        """`(pairs, labels)`"""
        ends, which = np.unique(rows.reshape(-1, 2), axis=0, return_inverse=True)
        source, target = at(self._describe(words, ends), words.tensor(which.ravel())).view(len(rows), 2, -1).unbind(1)
        first = at(words.stop_piece, words.tensor(rows[:, 1::2].min(1)))
        stop = at(words.first_piece, words.tensor(rows[:, 0::2].max(1)))
        between = maximum_over(words.pieces[:, : self._plain], first, torch.maximum(first, stop))
        logits: Tensor = self.pairs(torch.cat([source, between, target], 1)).float()
        return logits

    def find_spans(self, words: Words) -> list[Span]:
        rows = np.vstack([listed_spans(size) + origin for size, origin in zip(words.sizes, words.origins, strict=True)])
        sure, classes = self.span_logits(words, rows).softmax(1).max(1)
        found = zip(rows.tolist(), classes.tolist(), sure.tolist(), strict=True)
        return [Span(first, last, kind - 1, probability) for (first, last), kind, probability in found if kind]

    def relater(self, words: Words) -> Callable[[Indices], Tensor]:
        def relate(rows: Indices) -> Tensor:
            probabilities = self.pair_logits(words, rows).sigmoid()
            return probabilities * (probabilities >= _RELATION_CUT)

        return relate

    def _describe(self, words: Words, rows: Indices) -> Tensor:
        first_word, last_word = words.tensor(rows).unbind(1)
        first, stop = at(words.first_piece, first_word), at(words.stop_piece, last_word)
        sums = running_sums(words.pieces[:, self._plain :])
        features = [
            maximum_over(words.pieces[:, : self._plain], first, stop),
            at(sums, stop) - at(sums, first),
            self.widths((last_word - first_word).clamp(max=_WIDTHS - 1)),
        ]
        return torch.cat(features, 1)
