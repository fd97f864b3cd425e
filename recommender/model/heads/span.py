"""The head for spans."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from recommender.model.heads.batch import Batch
from recommender.model.heads.layers import WideLinear, at, mean_over, running_sums
from recommender.model.heads.shared import DISTANCE_BUCKETS, HIDDEN, STATE, Head, distance_bucket, presence_then_class

_TAGGER_SHARE = 0.35


class SpanStates(NamedTuple):
    starts: Tensor
    ends: Tensor
    sums: Tensor
    """Running sums, which give the mean over any span in constant time."""
    marks: Tensor
    """`(units, 3)`: logits that some span starts here, ends here, and goes on from here."""
    kind_sums: Tensor
    """Running sums of each unit's logits for the class of the span around it."""


class SpanHead(Head):
    """Two readers in one. A scorer looks at a span's edges, neighbours and mean; a tagger marks each of its units.

    They are trained side by side and err differently, so their average beats either. The tagger finds spans whatever
    their class, which lets a rare label borrow its boundaries from all the others.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width)
        self.parts = WideLinear(STATE, 5 * HIDDEN)
        self.marks = nn.Linear(3 * HIDDEN, 3)
        self.kinds = nn.Linear(STATE, classes - 1)
        self.widths = nn.Embedding(DISTANCE_BUCKETS, HIDDEN, _weight=torch.zeros(DISTANCE_BUCKETS, HIDDEN))
        self.classes = nn.Linear(HIDDEN, classes)
        nn.init.constant_(self.marks.bias, -2)
        nn.init.constant_(self.classes.bias[:1], 3)

    def read(self, batch: Batch) -> SpanStates:
        units = self.reader(batch)
        start, end, inside, before, after = self.parts(units).chunk(5, 1)
        joined = (batch.sentences[1:] == batch.sentences[:-1])[:, None]
        starts = start + pad(before[:-1] * joined, (0, 0, 1, 0))
        ends = end + pad(after[1:] * joined, (0, 0, 0, 1))
        marks = self.marks(torch.cat([starts, ends, inside], 1).relu()).float()
        return SpanStates(starts, ends, running_sums(inside), marks, running_sums(self.kinds(units)))

    def score(self, states: SpanStates, rows: Tensor) -> Tensor:
        first, last = rows.unbind(1)
        hidden = at(states.starts, first) + at(states.ends, last) + mean_over(states.sums, first, last + 1)
        logits: Tensor = self.classes((hidden + self.widths(distance_bucket(last - first))).relu()).float()
        return logits

    def kind(self, states: SpanStates, rows: Tensor) -> Tensor:
        """The tagger's logits for the classes after 0."""
        return mean_over(states.kind_sums, rows[:, 0], rows[:, 1] + 1)

    def forward(self, states: SpanStates, rows: Tensor) -> Tensor:
        (first, last), scored = rows.unbind(1), self.score(states, rows)
        opens, closes, goes_on = logsigmoid(states.marks).split(1, 1)
        passed = running_sums(goes_on)
        tagged = at(opens, first) + at(closes, last) + at(passed, last) - at(passed, first)
        tagged_odds = tagged - torch.log1p(-tagged.exp().clamp(max=1 - 1e-4))
        odds = torch.lerp(scored[:, 1:].logsumexp(1, keepdim=True) - scored[:, :1], tagged_odds, _TAGGER_SHARE)
        return presence_then_class(torch.cat([-odds, (scored[:, 1:] + self.kind(states, rows)) / 2], 1))
