"""The losses of the BIO tagger and of ConNER."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss
from torch.nn.utils.rnn import pad_sequence

from recommender.model.encoder.pieces import Indices
from recommender.model.encoder.pretrained import Encodes
from recommender.model.heads.layers import Dropout, at
from recommender.model.published.head import Words
from recommender.model.published.model import PublishedModel
from recommender.model.published.tags import BIO, to_tags
from trainer.published.examples import Example
from trainer.published.objective import PublishedObjective
from trainer.recipe import Recipe
from trainer.weighting import rescale_weights

_UNCERTAIN = 0.3
"""ConNER refines an entity's word when the entropy of its tags is above this."""


def tags_of(examples: Sequence[Example], scheme: int) -> Indices:
    return np.concatenate([to_tags(example.spans, example.passage.size, scheme) for example in examples])


def tag_weights(objective: PublishedObjective, scheme: int) -> Tensor:
    counts = np.bincount(tags_of(objective.examples, scheme), minlength=1 + scheme * len(objective.card.span_labels))
    return rescale_weights(objective.recipe.weights.of_entities(counts.tolist()), counts.tolist())


class TaggerObjective(PublishedObjective):
    @cached_property
    def weights(self) -> Tensor:
        return tag_weights(self, BIO)

    def loss_on(self, words: Words, examples: Sequence[Example], sampler: np.random.Generator) -> Tensor:
        logits = self.heads["head"](words)
        return cross_entropy(logits, words.tensor(tags_of(examples, BIO)), words.tensor(self.weights.numpy()))


class _Refiner(nn.Module):
    """ConNER's second head, which only training uses."""

    def __init__(self, width: int, tags: int) -> None:
        super().__init__()
        self.context = nn.LSTM(width, width, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Sequential(Dropout(0.1), nn.Linear(2 * width, tags))

    def forward(self, words: Words) -> Tensor:
        padded = pad_sequence(list(words.pieces.float().split(words.piece_counts)), batch_first=True)
        with torch.autocast(padded.device.type, enabled=False):  # Not every device has an LSTM in half precision.
            states, _ = self.context(padded)
        pieces = torch.cat([own[:count] for own, count in zip(states, words.piece_counts, strict=True)])
        logits: Tensor = self.tags(at(pieces, words.first_piece)).float()
        return logits


class ConnerObjective(TaggerObjective):
    def __init__(self, model: PublishedModel, encoder: Encodes, examples: Sequence[Example], recipe: Recipe) -> None:
        super().__init__(model, encoder, examples, recipe)
        self.heads["refiner"] = _Refiner(self.card.width, len(self.weights))

    def loss_on(self, words: Words, examples: Sequence[Example], sampler: np.random.Generator) -> Tensor:
        logits, tags = self.heads["head"](words), words.tensor(tags_of(examples, BIO))
        return conner_loss(logits, self.heads["refiner"](words), tags, words.tensor(self.weights.numpy()), self.recipe)


def conner_loss(logits: Tensor, refining_logits: Tensor, tags: Tensor, weights: Tensor, recipe: Recipe) -> Tensor:
    main, refining, in_entity = logits.log_softmax(1), refining_logits.log_softmax(1), tags > 0
    gate = in_entity & (-(main.exp() * main).sum(1) > _UNCERTAIN)
    classified = cross_entropy(logits + gate[:, None] * refining.exp(), tags, weights)
    labelled = (nll_loss(refining, tags, reduction="none") * in_entity).mean()
    distilled = ((main.exp() - refining.exp()) * (main - refining)).sum() / 2  # Both directions of KL.
    return classified + recipe.label_loss * labelled + recipe.distill_loss * distilled
