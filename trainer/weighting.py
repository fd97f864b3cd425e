"""Class weights (Mobasher's thesis, equations 3.8 to 3.13 and 4.7), and the losses that use them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy


class Weighting(NamedTuple):
    scheme: str = "welt"
    variant: str = "nere"
    """Which losses are weighted: that of entities (ner), of relations (re), both, or positive relations alone."""
    beta: float = 0.9

    def of_entities(self, counts: Sequence[float]) -> Tensor:
        return class_weights(counts, self.scheme if self.variant in ("ner", "nere") else "none", self.beta)

    def of_relations(self, counts: Sequence[float], argument_shares: Sequence[float] | None = None) -> Tensor:
        """With `argument_shares`, WeLT is SpERT's relation weight."""
        if self.scheme == "welt" and self.variant != "ner" and argument_shares is not None:
            return relation_weights(counts, argument_shares)
        return class_weights(counts, "none" if self.variant == "ner" else self.scheme, self.beta)


WELT = Weighting()


def class_weights(counts: Sequence[float], scheme: str, beta: float = 0.9) -> Tensor:
    """They sum to 1 over the classes that occur, and the others get 0. With no scheme, all are 1."""
    if scheme == "none":
        return torch.ones(len(counts))
    n = torch.tensor(counts, dtype=torch.double)
    raw = {"welt": (1 - n / n.sum()).exp(), "ins": 1 / n, "isns": n.rsqrt(), "ens": (1 - beta) / (1 - beta**n)}[scheme]
    return _normalised(raw.masked_fill(n == 0, 0))


def relation_weights(counts: Sequence[float], argument_shares: Sequence[float]) -> Tensor:
    """A label's argument share is the share of all mentions that have its head's type, plus that for its tail's."""
    n = torch.tensor(counts, dtype=torch.double)
    return _normalised((torch.tensor(argument_shares) * n / n.sum()).exp().masked_fill(n == 0, 0))


def _normalised(raw: Tensor) -> Tensor:
    return (raw / raw.sum().clamp(min=1e-30)).float()


def rescale_weights(weights: Tensor, counts: Sequence[float]) -> Tensor:
    """Makes the mean weight of an example 1, so that weighting one of two summed losses keeps their ratio."""
    example_counts = torch.tensor(counts, dtype=weights.dtype)
    total_weight = weights @ example_counts
    return weights * (example_counts.sum() / total_weight) if total_weight > 0 else weights


def apply_odds_shift(logits: Tensor, weights: Tensor) -> Tensor:
    """A class weight multiplies the odds that minimise the loss.

    With that factor applied inside the loss, the head's own logits estimate the unweighted probabilities, on which the
    papers' decoding rules and thresholds rely.
    """
    return logits + weights.where(weights > 0, 1).log()


def compute_shifted_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The sum over rows, each multiplied by the weight of its target class."""
    return cross_entropy(apply_odds_shift(logits, weights), targets, weights, reduction="sum")


def weighted_cross_entropy(logits: Tensor, acceptable: Tensor, weights: Tensor) -> Tensor:
    """The mean, by `weights`, of `-log P(an acceptable class)`.

    With one acceptable class in each row, and its class's weight, this is torch's weighted cross-entropy. A rejection
    only rules classes out, and so leaves several. A class that the annotator may have left out is acceptable in part.
    """
    losses = logits.logsumexp(1) - (logits + acceptable.log()).logsumexp(1)
    return (weights * losses).sum() / weights.sum().clamp(min=1e-9)


def relation_loss(logits: Tensor, targets: Tensor, weights: Tensor, *, positives_only: bool) -> Tensor:
    """SpERT's: the mean over pairs and labels."""
    if positives_only:
        return binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)
    return binary_cross_entropy_with_logits(logits, targets, weight=weights)
