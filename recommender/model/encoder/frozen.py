"""An encoder that no longer learns, so that it can be quantised and its output cached."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from threading import Lock
from typing import Any

import msgspec
import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor

from recommender.documents import Offsets
from recommender.model.encoder.cores import core_count, in_rounds
from recommender.model.encoder.device import CPU, select_device
from recommender.model.encoder.pieces import Pieces, Window
from recommender.model.encoder.precision import Precision, fastest_on, lower, run
from recommender.model.encoder.pretrained import Encoder
from recommender.model.published.model import PublishedModel
from recommender.store.cache import BlobCache

_BATCH_PIECES = {"cpu": 256, "cuda": 16384}
_REMEMBERED_PIECES = 10**6


class FrozenEncoder:
    """Takes `encoder` over. Safe to share between threads.

    `precision` is that of another machine, whose vectors this one should reproduce as far as its hardware can.
    """

    def __init__(
        self,
        encoder: Encoder,
        cache: BlobCache,
        published: PublishedModel | None = None,
        precision: Precision | None = None,
    ) -> None:
        self.width, self._cache = encoder.width, cache
        self.reading, self.layers, self.attention_width = encoder.reading, encoder.layers, encoder.attention_width
        self.published, self.revision, self.infer_casing = published, encoder.revision, encoder.infer_casing
        self.device = select_device().device if precision in (None, Precision.HALF) else CPU
        self._encoder = encoder.eval().requires_grad_(False).to(self.device)
        # Every update and every sweep goes through the same texts again.
        remembered = LRUCache[Any, Pieces](_REMEMBERED_PIECES, lambda pieces: len(pieces.begins) + 10)
        self._cut = cached(remembered, lock=Lock())(encoder.cut)
        # A name can come to mean other weights, so the cache goes by a few values of each.
        self._identity = blake2b(msgspec.json.encode(encoder.reading), digest_size=16)
        for weight in encoder.parameters():
            self._identity.update(weight.flatten()[:64].cpu().numpy().tobytes())
        fastest = fastest_on(self.device)
        self.precision = lower(encoder, fastest if precision in (None, fastest) else Precision.FULL)
        self._identity.update(bytes([self.precision]))

    def cut(self, text: str, sentences: Sequence[Offsets]) -> Pieces:
        return self._cut(text, tuple(sentences))

    def encode(self, windows: Sequence[Window]) -> list[Tensor]:
        blobs = {window: self._cache.get(self._key(window)) for window in windows}
        batches = list(self._batches([window for window, blob in blobs.items() if blob is None]))
        for results in in_rounds(self._compute, batches, core_count() if self.device.type == "cpu" else 1):
            blobs |= (encoded := dict(ChainMap(*results)))
            self._cache.put({self._key(window): blob for window, blob in encoded.items()})
        return [
            torch.frombuffer(bytearray(blobs[window] or b""), dtype=torch.float16).view(-1, self.width).float()
            for window in windows
        ]

    def _compute(self, batch: list[Window]) -> dict[Window, bytes]:
        encoded = run(self._encoder, self.precision, batch)
        return {window: vectors.half().cpu().numpy().tobytes() for window, vectors in zip(batch, encoded, strict=True)}

    def _key(self, window: Window) -> bytes:
        key = self._identity.copy()
        key.update(np.array(window, np.int32).tobytes())
        return key.digest()

    def _batches(self, windows: list[Window]) -> Iterator[list[Window]]:
        """Windows of nearly equal length, since padding costs as much as text."""
        batch: list[Window] = []
        for window in sorted(windows, key=len):
            too_many = (len(batch) + 1) * len(window) > _BATCH_PIECES[self.device.type]
            if batch and (too_many or len(window) > 1.1 * len(batch[0]) + 4):
                yield batch
                batch = []
            batch.append(window)
        if batch:
            yield batch
