"""Flat spans as a tag for each word. Tag 0 is O; then each label has B and I, or B, I, L and U."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from torch import Tensor

from recommender.model.encoder.pieces import Indices
from recommender.model.published.head import Span

BIO, BILOU = 2, 4
"""The number of tags for each label."""
_BEGIN, _INSIDE, _LAST, _UNIT = range(4)


def flatten(spans: Iterable[Span]) -> list[Span]:
    """Where spans overlap, the longest."""
    kept, covered = [], set[int]()
    for span in sorted(spans, key=lambda span: (span.first - span.last, span)):
        if covered.isdisjoint(words := range(span.first, span.last + 1)):
            covered.update(words)
            kept.append(span)
    return sorted(kept)


def to_tags(spans: Iterable[Span], size: int, scheme: int) -> Indices:
    tags = np.zeros(size, np.int64)
    for first, last, label, _ in flatten(spans):
        origin = 1 + scheme * label
        tags[first : last + 1], tags[first] = origin + _INSIDE, origin + _BEGIN
        if scheme == BILOU:
            tags[last] = origin + (_UNIT if first == last else _LAST)
    return tags


def to_spans(tags: Sequence[int], opens_sentence: Sequence[bool], scheme: int) -> Iterator[Span]:
    """Any tag but O opens a span where none is open. In BIO a new label does too; in BILOU the last word's counts."""
    first = None
    for word, tag in enumerate(tags):
        if not tag:
            continue
        first = word if first is None else first
        label, part = divmod(tag - 1, scheme)
        following = 0 if word + 1 == len(tags) or opens_sentence[word + 1] else tags[word + 1]
        next_label, next_part = divmod(following - 1, scheme)
        goes_on = following and part in (_BEGIN, _INSIDE) and next_part in (_INSIDE, _LAST)
        if not goes_on or (scheme == BIO and next_label != label):
            yield Span(first, word, label)
            first = None


def decode(logits: Tensor, opens_sentence: Sequence[bool], scheme: int) -> list[Span]:
    """Takes each word's likeliest tag. A span is as likely as the least sure of its words and the one after it."""
    likeliest = logits.float().softmax(1).max(1)
    sure = likeliest.values.tolist()
    ends = [*opens_sentence[1:], True]
    return [
        span._replace(probability=min(sure[span.first : span.last + (1 if ends[span.last] else 2)]))
        for span in to_spans(likeliest.indices.tolist(), opens_sentence, scheme)
    ]
