"""What the span head and the pair head have in common."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from recommender.model.heads.batch import Batch
from recommender.model.heads.layers import Dropout, WideLinear
from recommender.model.units import BUCKETS

STATE, HIDDEN, SURFACE = 256, 128, 32
DISTANCE_BUCKETS = 16


class _UnitReader(nn.Module):
    """Standardises the encoder's vectors and mixes in how each unit is written."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.vectors = nn.Sequential(Dropout(0.45), WideLinear(width, STATE))
        self.surfaces = nn.Sequential(
            nn.EmbeddingBag(BUCKETS, SURFACE, mode="sum", _weight=torch.zeros(BUCKETS, SURFACE)),
            nn.Linear(SURFACE, STATE, bias=False),
        )
        self.dropout = Dropout(0.2)

    def forward(self, batch: Batch) -> Tensor:
        standard = torch.addcmul(-self.centre * self.scale, batch.vectors, self.scale)
        surfaces = batch.surfaces
        if self.training:  # Most words of a new document are unseen, so the head must manage without them.
            surfaces = surfaces * (torch.rand(surfaces.shape, device=surfaces.device) > 0.3)
        states: Tensor = self.dropout(gelu(self.vectors(standard).add_(self.surfaces(surfaces), alpha=2)))
        return states


class Head(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reader = _UnitReader(width)

    def standardise_by(self, vectors: Tensor) -> None:
        """Goes by a sample of `(units, width)`. The floor keeps a small sample from blowing a channel up."""
        spread = vectors.std(0, correction=0)
        self.reader.centre = vectors.mean(0)
        self.reader.scale = 1 / spread.clamp(min=max(float(spread.median()), 0.1))


def presence_then_class(logits: Tensor) -> Tensor:
    """Lets column 0 alone decide whether anything is there, and the others only what."""
    return torch.cat([logits[:, :1], logits[:, 1:].log_softmax(1)], 1)


def distance_bucket(distance: Tensor) -> Tensor:
    """Exact up to 5, then logarithmic."""
    coarse = (distance.clamp(min=1).float().log2() * 2).long() + 1
    return torch.where(distance < 6, distance, coarse).clamp(max=DISTANCE_BUCKETS - 1)
