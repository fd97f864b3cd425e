"""The head for relations."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from recommender.model.heads.batch import Batch
from recommender.model.heads.layers import Dropout, WideLinear, at, maximum_over, mean_over, running_sums
from recommender.model.heads.shared import (
    DISTANCE_BUCKETS,
    HIDDEN,
    STATE,
    SURFACE,
    Head,
    distance_bucket,
    presence_then_class,
)
from recommender.model.pairs import TYPES_PER_ENDPOINT
from recommender.model.units import BUCKETS

_COUNTS, _DETOURS = 6, 4
_NEARBY = 3
"""How many units count as next to an endpoint."""


class PairHead(Head):
    """Three readers of an ordered pair, averaged. All know its labels, its length and what other endpoints are about.

    One reads only the text between and before the endpoints, and one only how well the endpoints match. The third reads
    both, and the neighbouring pairs. Each has its own loss, so that the first two cannot lean on each other's memory.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width)
        self.labels = nn.EmbeddingBag(BUCKETS, SURFACE, mode="sum", padding_idx=0)
        self.marks = nn.Linear(SURFACE, STATE, bias=False)
        self.text = WideLinear(STATE, 2 * HIDDEN)
        self.context = WideLinear(4 * HIDDEN, 2 * HIDDEN)
        self.ends = WideLinear(2 * STATE, 4 * HIDDEN)
        self.counts = nn.EmbeddingBag(2 * _COUNTS * DISTANCE_BUCKETS, 2 * SURFACE, mode="sum")
        self.traits = nn.Sequential(nn.Linear(4 * SURFACE, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, HIDDEN))
        self.detours = _Detours()
        self.readers = nn.ModuleList(
            nn.Sequential(nn.GELU(), Dropout(0.2), nn.Linear(HIDDEN, classes)) for _ in range(3)
        )
        nn.init.normal_(self.counts.weight, std=0.4)

    def forward(self, batch: Batch, rows: Tensor, traits: Tensor) -> Tensor:
        return self.opinions(batch, rows, traits).mean(0)

    def opinions(self, batch: Batch, rows: Tensor, traits: Tensor) -> Tensor:
        """`(readers, pairs, classes)`"""
        size = len(batch.vectors)
        types, counts = traits[:, : 2 * TYPES_PER_ENDPOINT], traits[:, 2 * TYPES_PER_ENDPOINT :]
        # Endpoints inside one token have the same row, and only their labels tell them apart.
        keys = (rows[:, 0::2] * size + rows[:, 1::2]) * BUCKETS + types[:, ::TYPES_PER_ENDPOINT]
        spans, ends = keys.unique(return_inverse=True)
        first, last, (source, target) = spans // BUCKETS // size, spans // BUCKETS % size, ends.unbind(1)
        own_types = types.new_zeros(len(spans), TYPES_PER_ENDPOINT)
        labels = self.labels(own_types.index_copy(0, ends.flatten(), types.reshape(-1, TYPES_PER_ENDPOINT))).float()

        # The encoder never saw the endpoints, so their labels are marked on its output.
        changes = labels.new_zeros(size + 1, SURFACE).index_add(0, first, labels).index_add(0, last + 1, -labels)
        units = self.reader(batch) + 1.5 * self.marks(changes[:-1].cumsum(0))
        described = torch.cat([mean_over(running_sums(units), first, last + 1), at(units, last)], 1)
        as_source, as_target = self.ends(described).chunk(2, 1)
        (source_part, offer), (target_part, need) = at(as_source, source).chunk(2, 1), at(as_target, target).chunk(2, 1)

        backwards = counts[:, :1] < 0
        context, gap = self._context(batch, units, rows, backwards)
        tables = DISTANCE_BUCKETS * (torch.arange(_COUNTS, device=rows.device) + _COUNTS * backwards)
        layout = self.counts(distance_bucket(torch.cat([counts.abs(), gap[:, None]], 1)) + tables)
        known = self.traits(torch.cat([at(labels, source), at(labels, target), layout], 1))
        whole = known + context + source_part + target_part
        hidden = known + context, known + offer * need, whole + self.detours(gelu(whole), source, target, len(spans))
        return torch.stack([presence_then_class(read(h).float()) for read, h in zip(self.readers, hidden, strict=True)])

    def _context(self, batch: Batch, units: Tensor, rows: Tensor, backwards: Tensor) -> tuple[Tensor, Tensor]:
        """Reads the text between and before each pair. Also returns the number of units between."""
        between, nearby = self.text(units).chunk(2, 1)
        first, stop, left = rows[:, 1::2].amin(1) + 1, rows[:, 0::2].amax(1), rows.amin(1)
        gap, sums = (stop - first).clamp(min=0), running_sums(nearby)
        lead = torch.maximum(left - _NEARBY, torch.searchsorted(batch.sentences, batch.sentences[left]))
        parts = [
            maximum_over(between, first, first + gap),
            mean_over(sums, first, first + gap.clamp(max=_NEARBY)),
            mean_over(sums, stop - gap.clamp(max=_NEARBY), stop),
            mean_over(sums, lead, left),
        ]
        # The same words mean the opposite when the target comes first, so each order has its own weights.
        forward, backward = self.context(torch.cat(parts, 1)).chunk(2, 1)
        return torch.where(backwards, backward, forward), gap


class _Detours(nn.Module):
    """Lets a pair hear of those with an endpoint's neighbour in its place: in "A and B use C", A does what B does.

    The pair of the endpoint and its neighbour decides how much is passed on.
    """

    def __init__(self) -> None:
        super().__init__()
        self.gates, self.messages, self.heard = (nn.Linear(HIDDEN, HIDDEN) for _ in range(3))

    def forward(self, states: Tensor, source: Tensor, target: Tensor, endpoints: int) -> Tensor:
        stride = endpoints + 1  # With a spare column, so that a step off either end finds nothing.
        keys, order = (source * stride + target).sort()
        ways = torch.arange(_DETOURS, device=keys.device)

        def look_up(values: Tensor, wanted: Tensor) -> Tensor:
            """Each way has its own share of a pair's values. They are zeros where there is no such pair."""
            found = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
            pair = torch.where(keys[found] == wanted, order[found], len(keys))
            shares = pad(values, (0, 0, 0, 1)).view(-1, HIDDEN // _DETOURS)
            return at(shares, (pair * _DETOURS + ways).flatten()).view(-1, HIDDEN)

        step, moves_source = 2 * (ways % 2) - 1, ways < _DETOURS // 2
        moved = torch.where(moves_source, source[:, None], target[:, None])
        gates = look_up(self.gates(states).sigmoid(), moved * stride + moved + step)
        others = (source * stride + target)[:, None] + torch.where(moves_source, stride * step, step)
        heard: Tensor = self.heard(gates * look_up(self.messages(states), others))
        return heard
