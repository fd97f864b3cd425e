"""What the loop minimises for our own heads."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from recommender.model.encoder.pretrained import Encoder, Encodes
from recommender.model.heads.batch import Passage, make_batch, unit_vectors
from recommender.model.model import Model
from trainer.lessons.examples import Example
from trainer.losses import Loss

_KEPT_PASSAGES = 1024

_Part = tuple[int, Example]
"""An example of the model with this number."""


class OwnObjective:
    """For one model, or for a span and a relation model that learn together."""

    def __init__(self, encoder: Encodes, *lessons: tuple[Model, Sequence[Example]]) -> None:
        self.encoder, self.heads = encoder, nn.ModuleList(model.head for model, _ in lessons)
        self._losses = [Loss(model) for model, _ in lessons]
        self._remembered = lru_cache(_KEPT_PASSAGES)(lambda passage: unit_vectors(encoder, [passage])[0])
        parts = [(number, example) for number, (_, examples) in enumerate(lessons) for example in examples]
        self._examples = [[part] for part in parts] if len(lessons) == 1 else _by_window(parts)
        self.sizes = [max(example.passage.size for _, example in parts) for parts in self._examples]
        if isinstance(encoder, Encoder):  # Whole windows are encoded, however little of them is learned from.
            self.sizes = [sum(map(len, parts[0][1].passage.windows()[0])) for parts in self._examples]

    def loss(self, chosen: Sequence[int], sampler: np.random.Generator) -> Tensor:
        parts = [part for index in chosen for part in self._examples[index]]
        vectors, losses = self._vectors([example.passage for _, example in parts]), []
        for model, loss in enumerate(self._losses):
            if own := [at for at, (number, _) in enumerate(parts) if number == model]:
                examples = [parts[at][1] for at in own]
                batch = make_batch([example.passage for example in examples], [vectors[at] for at in own])
                losses.append(loss(batch, examples, sampler))
        return torch.stack(losses).sum()

    def _vectors(self, passages: list[Passage]) -> list[Tensor]:
        if isinstance(self.encoder, Encoder):
            return unit_vectors(self.encoder, passages)
        return [self._remembered(passage) for passage in passages]


def _by_window(parts: list[_Part]) -> list[list[_Part]]:
    """So that one encoding of a window serves both models."""
    together: dict[tuple[str, int], list[_Part]] = {}
    for part in parts:
        passage = part[1].passage
        together.setdefault((passage.units.document.text, passage.windows()[1]), []).append(part)
    return list(together.values())
