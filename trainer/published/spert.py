"""The sampling and the loss of SpERT and ASpERT."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import permutations
from typing import cast

import numpy as np
from torch import Tensor

from recommender.model.encoder.pieces import Indices
from recommender.model.published.head import Words
from recommender.model.published.spert import SpertHead, listed_spans
from trainer.published.examples import Example
from trainer.published.objective import PublishedObjective
from trainer.weighting import apply_odds_shift, compute_shifted_cross_entropy, relation_loss, rescale_weights


class SpertObjective(PublishedObjective):
    @cached_property
    def span_weights(self) -> Tensor:
        """The class of no entity counts as often as one epoch samples it."""
        negatives = sum(min(len(_other_spans(example)), self.recipe.negatives) for example in self.examples)
        counts = [negatives, *(self._mentions[label] for label in range(len(self.card.span_labels)))]
        return rescale_weights(self.recipe.weights.of_entities(counts), counts)

    @cached_property
    def relation_weights(self) -> Tensor:
        counts, arguments = np.zeros((2, len(self.card.relation_labels)))
        for example in self.examples:
            mentions = {(span.first, span.last): self._mentions[span.label] for span in example.spans}
            for row, label in example.relations or ():
                counts[label] += 1
                arguments[label] += mentions.get((row[0], row[1]), 0) + mentions.get((row[2], row[3]), 0)
        shares = arguments / counts.clip(min=1) / max(self._mentions.total(), 1)
        return rescale_weights(self.recipe.weights.of_relations(counts.tolist(), shares.tolist()), counts.tolist())

    @cached_property
    def _mentions(self) -> Counter[int]:
        return Counter(span.label for example in self.examples for span in example.spans)

    def loss_on(self, words: Words, examples: Sequence[Example], sampler: np.random.Generator) -> Tensor:
        head = cast(SpertHead, self.heads["head"])
        spans, pairs, related = [], [], []
        for example, origin in zip(examples, words.origins, strict=True):
            spans.append(self._sample_spans(example, sampler) + np.array([origin, origin, 0]))
            for row, labels in self._sample_pairs(example, sampler).items():
                pairs.append(np.array(row) + origin)
                related.append([label in labels for label in range(len(self.card.relation_labels))])
        sampled = np.vstack(spans)
        logits, classes = head.span_logits(words, sampled[:, :2]), words.tensor(sampled[:, 2])
        loss = compute_shifted_cross_entropy(logits, classes, words.tensor(self.span_weights.numpy())) / len(sampled)
        if not (pairs and self.card.relation_labels):
            return loss
        logits, weights = head.pair_logits(words, np.array(pairs)), words.tensor(self.relation_weights.numpy())
        positives_only = self.recipe.weights.variant == "pos-weight"
        return loss + relation_loss(
            apply_odds_shift(logits, weights) if positives_only else logits,
            words.tensor(np.array(related, np.float32)),
            weights,
            positives_only=positives_only,
        )

    def _sample_spans(self, example: Example, sampler: np.random.Generator) -> Indices:
        """Rows, each followed by its class."""
        others = sampler.permutation(_other_spans(example))[: self.recipe.negatives]
        gold = np.array([(span.first, span.last, 1 + span.label) for span in example.spans], np.int64).reshape(-1, 3)
        return np.vstack([gold, np.pad(others, ((0, 0), (0, 1)))])

    def _sample_pairs(self, example: Example, sampler: np.random.Generator) -> dict[tuple[int, ...], set[int]]:
        if example.relations is None:
            return {}
        gold: dict[tuple[int, ...], set[int]] = {}
        for row, label in example.relations:
            gold.setdefault(row, set()).add(label)
        labels, symmetric = self.card.relation_labels, self.card.symmetric
        taken = gold.keys() | {row[2:] + row[:2] for row, label in example.relations if labels[label] in symmetric}
        ends = sorted({(span.first, span.last) for span in example.spans})
        others = [source + target for source, target in permutations(ends, 2) if source + target not in taken]
        return gold | {others[at]: set() for at in sampler.permutation(len(others))[: self.recipe.negatives]}


def _other_spans(example: Example) -> Indices:
    rows, size = listed_spans(example.passage.size), example.passage.size
    return rows[~np.isin(rows @ [size, 1], [span.first * size + span.last for span in example.spans])]
