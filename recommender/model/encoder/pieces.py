"""Cutting a document into windows of word pieces that fit the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from recommender.documents import Offsets
from recommender.normalization import normalize_text

Indices = NDArray[np.int64]
Window = tuple[int, ...]

_SPACES = str.maketrans("\t\n\r\xa0", "    ")


@dataclass(frozen=True)
class Pieces:
    windows: list[Window]
    edges: Indices
    """The first piece of each window, then the number of pieces."""
    begins: Indices
    ends: Indices


def join_ranges(firsts: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """The numbers in each range, one range after another, and where in those each range starts."""
    starts = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(firsts - starts, counts), starts


def cut_into_pieces(
    tokenizer: Tokenizer, text: str, sentences: Sequence[Offsets], limit: int, filler: int, *, packed: bool
) -> Pieces:
    """Puts whole sentences into windows. Only a sentence longer than `limit` is cut, into equal parts."""
    # The leading space gives a sentence's first word the same pieces as it has anywhere else.
    inputs = [normalize_text(" " + text[begin:end].translate(_SPACES)) for begin, end in sentences]
    encodings = tokenizer.encode_batch([sentence.text for sentence in inputs], add_special_tokens=False)
    ids: list[int] = []
    offsets, cuts = [np.empty((0, 2), np.int64)], [0]
    for (begin, end), sentence, encoding in zip(sentences, inputs, encodings, strict=True):
        found = sentence.to_source(np.array(encoding.offsets or [(1, len(sentence.text))])) + (begin - 1)
        offsets.append(found.clip(begin, end))
        parts = -(-len(found) // limit)
        cuts += [len(ids) + len(found) * (part + 1) // parts for part in range(parts)]
        ids += encoding.ids or [filler]

    # Windows of about equal length leave no sentence at the end with too little context.
    share = len(ids) / max(1, -(-len(ids) // limit))
    edges = [0]
    for cut, following in pairwise(cuts[1:]):
        has_its_share = cut - edges[-1] >= min(share, limit) and len(ids) <= 4 * limit
        if not packed or following - edges[-1] > limit or has_its_share:
            edges.append(cut)
    edges += [len(ids)] if ids else []
    begins, ends = np.maximum.accumulate(np.concatenate(offsets)).T
    return Pieces([tuple(ids[first:stop]) for first, stop in pairwise(edges)], np.array(edges), begins, ends)
