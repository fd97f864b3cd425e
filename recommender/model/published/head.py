"""What every published head reads and answers."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recommender.model.encoder.pieces import Indices
from recommender.model.encoder.pretrained import Encodes
from recommender.model.heads.batch import Passage, encode_passages
from recommender.model.heads.layers import beside


class Words(NamedTuple):
    """Passages laid end to end. A *row* counts words from the start of the first."""

    pieces: Tensor
    """`(pieces, encoder width)`"""
    first_piece: Tensor
    stop_piece: Tensor
    """`(words,)`"""
    summaries: Tensor
    """`(passages, encoder width)`"""
    sizes: list[int]
    piece_counts: list[int]
    """Of each passage."""
    opens_sentence: list[bool]
    """For each word."""

    @property
    def origins(self) -> Indices:
        """The first word of each passage."""
        return np.cumsum([0, *self.sizes[:-1]])

    def passage_of(self, words: Indices) -> Indices:
        return np.searchsorted(self.origins, words, "right") - 1

    def tensor(self, array: np.ndarray) -> Tensor:
        """On the device of the pieces."""
        return beside(self.pieces, array)


def read_words(encoder: Encodes, passages: Sequence[Passage]) -> Words:
    pieces, firsts, stops, summaries = zip(*encode_passages(encoder, passages), strict=True)
    counts, sizes = [len(own) for own in pieces], [passage.size for passage in passages]
    shift = np.repeat(np.cumsum([0, *counts[:-1]]), sizes)
    first, stop = (beside(pieces[0], np.concatenate(edges) + shift) for edges in (firsts, stops))
    opens = np.concatenate([np.diff(p.units.sentence[p.first : p.stop], prepend=-1) > 0 for p in passages])
    return Words(torch.cat(pieces), first, stop, torch.stack(summaries), sizes, counts, opens.tolist())


class Span(NamedTuple):
    first: int
    last: int
    label: int
    probability: float = 1.0


class PublishedHead(nn.Module):
    nests = False
    widest_span = inf

    def find_spans(self, words: Words) -> list[Span]:
        """By the paper's own rule."""
        raise NotImplementedError

    def relater(self, words: Words) -> Callable[[Indices], Tensor]:
        """From the rows of ordered pairs to `(pairs, labels)`: the probability of each relation found, else 0."""
        raise NotImplementedError
