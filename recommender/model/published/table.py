"""TablERT-CNN (thesis, chapter 6): convolutions over a table of word pairs.

The diagonal holds BILOU tags. A cell above it holds 0, or for relation `r`, `1 + 2r` if it points right and `2 + 2r`
if it points left.
"""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, pad
from torch.nn.utils.rnn import pad_sequence

from recommender.model.encoder.pieces import Indices
from recommender.model.heads.layers import Dropout, maximum_over
from recommender.model.published.card import PublishedCard
from recommender.model.published.head import PublishedHead, Span, Words
from recommender.model.published.tags import BILOU, decode

_HIDDEN, _DROPOUT = 512, 0.3


class TableHead(PublishedHead):
    def __init__(self, card: PublishedCard) -> None:
        super().__init__()
        self._cell_labels, tags = 1 + 2 * len(card.relation_labels), 1 + BILOU * len(card.span_labels)
        # The tags are read off the last channels, and the one channel of a task without relations could not hold them.
        channels = self._cell_labels if card.relation_labels else tags
        self.dropout, self.channel_dropout = Dropout(_DROPOUT), nn.Dropout2d(_DROPOUT)
        self.first = nn.Conv2d(2 * card.width, _HIDDEN, 3, padding=1)
        outputs = [_HIDDEN] * (card.table_layers - 2) + [channels]
        self.later = nn.ModuleList(nn.Conv2d(_HIDDEN, size, 3, padding=1) for size in outputs)
        self.tags = nn.Linear(channels, tags)

    def forward(self, words: Words) -> tuple[Tensor, list[Tensor]]:
        """The logits of tags, `(words, tags)`, and of each passage's cells, `(words, words, cell labels)`."""
        vectors = maximum_over(words.pieces, words.first_piece, words.stop_piece)
        tables = []
        for table in self.first_layer(vectors, words.sizes):  # One at a time, since padding would cost its square.
            for layer in self.later:
                table = layer(self.channel_dropout(table.relu()))
            tables.append(table[0].permute(1, 2, 0).float())
        tags = self.tags(torch.cat([table.diagonal().T for table in tables])).float()
        return tags, [table[..., : self._cell_labels] for table in tables]

    def first_layer(self, vectors: Tensor, sizes: list[int]) -> list[Tensor]:
        """What `self.first` makes of each passage's cells `[row's word; column's word]`.

        Half of a cell is the same all along its row, and half all along its column. So each half is convolved once
        for each word, and not once for each cell, which is the same sum for a thirtieth of the work.
        """

        def convolve(kernel: Tensor) -> list[Tensor]:
            """`(words, 3, hidden)`, by the offset along the other axis."""
            padded = pad_sequence(list(self.dropout(vectors).split(sizes)), batch_first=True).mT
            sums = conv1d(padded, kernel.flatten(0, 1), padding=1).mT.unflatten(2, (3, _HIDDEN))
            return [own[:size] for own, size in zip(sums, sizes, strict=True)]

        left, right = self.first.weight.chunk(2, 1)
        tables = []
        for rows, columns in zip(convolve(left.permute(3, 0, 1, 2)), convolve(right.permute(2, 0, 1, 3)), strict=True):
            inside = pad(rows.new_ones(len(rows)), (1, 1)).unfold(0, 3, 1)
            table = inside @ rows + (inside @ columns).transpose(0, 1) + cast(Tensor, self.first.bias)
            tables.append(table[None].permute(0, 3, 1, 2))
        return tables

    def find_spans(self, words: Words) -> list[Span]:
        return decode(self(words)[0], words.opens_sentence, BILOU)

    def relater(self, words: Words) -> Callable[[Indices], Tensor]:
        cells = torch.cat([table.flatten(0, 1) for table in self(words)[1]]).softmax(1)
        cells = cells * (cells == cells.amax(1, keepdim=True))

        def relate(rows: Indices) -> Tensor:
            source, target = words.tensor(rows[:, 1::2]).split(1, 1)
            found = cells[words.tensor(cell_numbers(words, rows[:, 1::2].min(1), rows[:, 1::2].max(1)))]
            return torch.where(source < target, found[:, 1::2], found[:, 2::2] * (source > target))

        return relate


def cell_numbers(words: Words, row_words: Indices, column_words: Indices) -> Indices:
    """Counts through the passages' tables, one after another and row by row."""
    passage, sizes = words.passage_of(row_words), np.array(words.sizes)
    origin, earlier = words.origins[passage], (np.cumsum(sizes**2) - sizes**2)[passage]
    return np.asarray(earlier + (row_words - origin) * sizes[passage] + column_words - origin)
