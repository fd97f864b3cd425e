"""The labels and the loss of TablERT-CNN."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recommender.model.encoder.pieces import Indices
from recommender.model.published.head import Words
from recommender.model.published.tags import BILOU, flatten
from trainer.published.examples import Example
from trainer.published.objective import PublishedObjective
from trainer.published.tagging import tag_weights, tags_of
from trainer.weighting import compute_shifted_cross_entropy, rescale_weights

_IGNORED = -100


def cell_labels(example: Example) -> Indices:
    """`(words * words,)`. Only cells above the diagonal count."""
    size = example.passage.size
    table = np.zeros((size, size), np.int64) + (_IGNORED if example.relations is None else 0)
    flat = {(span.first, span.last) for span in flatten(example.spans)}
    for row, label in example.relations or ():
        if row[:2] != row[2:] and flat.issuperset([row[:2], row[2:]]):
            left, right = sorted([row[:2], row[2:]])
            table[left[0] : left[1] + 1, right[0] : right[1] + 1] = 1 + 2 * label + (row[:2] == right)
    table[np.tril_indices(size)] = _IGNORED
    return table.ravel()


class TableObjective(PublishedObjective):
    @cached_property
    def tag_weights(self) -> Tensor:
        return tag_weights(self, BILOU)

    @cached_property
    def cell_weights(self) -> Tensor:
        counts = np.zeros(1 + 2 * len(self.card.relation_labels))
        for labels in map(cell_labels, self.examples):
            counts += np.bincount(labels[labels != _IGNORED], minlength=len(counts))
        return rescale_weights(self.recipe.weights.of_relations(counts.tolist()), counts.tolist())

    def loss_on(self, words: Words, examples: Sequence[Example], sampler: np.random.Generator) -> Tensor:
        tags, tables = self.heads["head"](words)
        cells = torch.cat([table.flatten(0, 1) for table in tables])
        gold_tags, gold_cells = tags_of(examples, BILOU), np.concatenate([cell_labels(e) for e in examples])
        loss = compute_shifted_cross_entropy(tags, words.tensor(gold_tags), words.tensor(self.tag_weights.numpy()))
        return loss + compute_shifted_cross_entropy(
            cells, words.tensor(gold_cells), words.tensor(self.cell_weights.numpy())
        )
