"""What the objectives of the published heads have in common."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from recommender.model.encoder.pretrained import Encodes
from recommender.model.published.head import Words, read_words
from recommender.model.published.model import PublishedModel
from trainer.published.examples import Example
from trainer.recipe import Recipe


class PublishedObjective:
    def __init__(self, model: PublishedModel, encoder: Encodes, examples: Sequence[Example], recipe: Recipe) -> None:
        self.card, self.encoder, self.examples, self.recipe = model.card, encoder, examples, recipe
        self.heads = nn.ModuleDict({"head": model.head})
        self.sizes = [sum(map(len, example.passage.windows()[0])) for example in examples]

    def loss(self, chosen: Sequence[int], sampler: np.random.Generator) -> Tensor:
        examples = [self.examples[index] for index in chosen]
        return self.loss_on(read_words(self.encoder, [example.passage for example in examples]), examples, sampler)

    def loss_on(self, words: Words, examples: Sequence[Example], sampler: np.random.Generator) -> Tensor:
        raise NotImplementedError
