"""What a head reads: passages of units, laid end to end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recommender.model.encoder.pieces import Indices, Window, join_ranges
from recommender.model.encoder.pretrained import Encodes
from recommender.model.heads.layers import beside
from recommender.model.units import AlignedUnits


class Passage(NamedTuple):
    units: AlignedUnits
    first: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.first

    def windows(self) -> tuple[list[Window], int]:
        """The windows that hold the passage, and the number of the first piece in them."""
        pieces = self.units.pieces
        first = np.searchsorted(pieces.edges, self.units.first_piece[self.first], "right") - 1
        stop = np.searchsorted(pieces.edges, self.units.stop_piece[self.stop - 1])
        return pieces.windows[first:stop], int(pieces.edges[first])


class Batch(NamedTuple):
    vectors: Tensor
    """`(units, encoder width)`"""
    surfaces: Tensor
    """`(units, features)`"""
    sentences: Tensor
    """`(units,)`: a number that rises with every sentence, and from each passage to the next."""


class Encoded(NamedTuple):
    """A passage as the encoder read it."""

    pieces: Tensor
    """`(pieces, encoder width)`, of all its windows."""
    first_piece: Indices
    stop_piece: Indices
    """Of each unit."""
    summary: Tensor
    """Of its first window, if the encoder gives one."""


def encode_passages(encoder: Encodes, passages: Sequence[Passage]) -> Iterator[Encoded]:
    needed = [passage.windows() for passage in passages]
    encoded = iter(encoder.encode([window for windows, _ in needed for window in windows]))
    for (units, first, stop), (windows, origin) in zip(passages, needed, strict=True):
        own = [next(encoded) for _ in windows]
        texts = [rows if len(rows) == len(window) else rows[:-1] for rows, window in zip(own, windows, strict=True)]
        edges = units.first_piece[first:stop] - origin, units.stop_piece[first:stop] - origin
        yield Encoded(texts[0] if len(texts) == 1 else torch.cat(texts), *edges, own[0][-1])


def unit_vectors(encoder: Encodes, passages: Sequence[Passage]) -> list[Tensor]:
    """For each passage, the mean of each unit's pieces, lengthened by as much as averaging tends to shorten it."""
    pooled = []
    for pieces, first, stop, _ in encode_passages(encoder, passages):
        counts = stop - first
        members, starts = (beside(pieces, array) for array in join_ranges(first, counts))
        shares = beside(pieces, np.repeat(counts**-0.75, counts).astype(np.float32))
        pooled.append(embedding_bag(members, pieces.float(), starts, mode="sum", per_sample_weights=shares))
    return pooled


def make_batch(passages: Sequence[Passage], vectors: Sequence[Tensor]) -> Batch:
    surfaces = np.concatenate([units.surfaces[first:stop] for units, first, stop in passages])
    steps = np.concatenate([np.diff(units.sentence[first:stop], prepend=-1) > 0 for units, first, stop in passages])
    joined = vectors[0] if len(vectors) == 1 else torch.cat(list(vectors))
    return Batch(joined, beside(joined, surfaces), beside(joined, steps.cumsum()))
