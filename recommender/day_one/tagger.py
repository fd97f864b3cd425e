"""A Hugging Face token-classification model as a source."""

from collections.abc import Callable, Iterator
from hashlib import blake2b
from threading import Lock

import msgspec
import numpy as np
import torch
from transformers import AutoModelForTokenClassification

from recommender.documents import Annotation, Document, Suggestion
from recommender.errors import WeltError
from recommender.formats.tagged import chunks, is_chunk_tag
from recommender.model.encoder.device import select_device
from recommender.model.encoder.hub import resolve_model
from recommender.model.encoder.loading import explain_loading_errors, load_config, load_tokenizer, load_transformer
from recommender.model.suggesting import Prediction
from recommender.model.units import Units
from recommender.store.cache import BlobCache

_PASSAGE_TOKENS = 150
"""So much is read, and cached, between two looks at the clock."""

_Piece = tuple[int, str, float]
"""Where a word piece ends, its likeliest tag, and that tag's probability."""


class Tagger:
    """`name` is a Hugging Face model or a folder. Safe to share between threads."""

    def __init__(self, name: str, identity: str) -> None:
        directory, self.revision = resolve_model(name)
        with explain_loading_errors(f"The model {name!r}", directory):
            config = load_config(directory)
            model, missing_weights = load_transformer(AutoModelForTokenClassification, directory, config)
            tokenizer = load_tokenizer(directory, config.vocab_size)
        if missing_weights:
            raise WeltError(f"{name!r} was not trained for token classification; name a model that was.")
        self._model, self._tokenizer = model.eval().to(select_device().device), tokenizer
        self._identity, self._lock = identity, Lock()
        self._limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512) - 4)
        tags = [tag for _, tag in sorted(model.config.id2label.items())]
        # Beside "O", a bare "PER" runs on over neighbouring words. Without, as with parts of speech, it does not.
        self._tags = [f"I-{tag}" if "O" in tags and not is_chunk_tag(tag) else tag for tag in tags]
        self.labels = {label for _, _, label in chunks(self._tags)}

    def suggest(self, document: Document, cache: BlobCache, out_of_time: Callable[[], bool]) -> Prediction:
        """Out of time, it goes on with cached passages only."""
        units, complete = Units(document, "tokens"), True
        suggestions: list[Suggestion] = []
        for first, last in _passages(units):
            begin, end = units.position(first, last)
            key = blake2b(f"{self._identity} {document.text[begin:end]}".encode(), digest_size=16).digest()
            if (blob := cache.get(key)) is None:
                if out_of_time():
                    complete = False
                    continue
                cache.put({key: (blob := msgspec.json.encode(self._tag(document.text[begin:end])))})
            suggestions += _spans(units, first, last, msgspec.json.decode(blob, type=list[_Piece]))
        return Prediction(suggestions, complete)

    def _tag(self, text: str) -> list[_Piece]:
        """A passage of more pieces than the model takes overflows into further windows."""
        pieces: list[_Piece] = []
        with self._lock, torch.inference_mode():
            windows = self._tokenizer(text, truncation=True, max_length=self._limit, return_overflowing_tokens=True)
            for window in windows.encodings:
                logits = self._model(torch.tensor([window.ids], device=self._model.device)).logits[0]
                scores, tags = (column.tolist() for column in logits.softmax(1).max(1))
                found = zip(window.offsets, tags, scores, strict=True)
                pieces += [(end, self._tags[tag], score) for (begin, end), tag, score in found if begin < end]
        return pieces


def _passages(units: Units) -> Iterator[tuple[int, int]]:
    """First and last units. A passage ends with a sentence, unless a single one is too long."""
    first = 0
    while first < len(units):
        stop = min(first + _PASSAGE_TOKENS, len(units))
        if stop < len(units) and units.sentence[stop] != units.sentence[first]:
            stop = int(np.searchsorted(units.sentence, units.sentence[stop]))
        yield first, stop - 1
        first = stop


def _spans(units: Units, first: int, last: int, pieces: list[_Piece]) -> Iterator[Suggestion]:
    """A word takes the tag of its first piece, the only one that most models are trained on."""
    if not pieces:
        return
    ends, tags, scores = zip(*pieces, strict=True)
    begins = units.begins[first : last + 1] - units.begins[first]
    leading = np.searchsorted(ends, begins, "right").clip(max=len(ends) - 1).tolist()
    for start, end, label in chunks([tags[at] for at in leading]):
        score = min(scores[at] for at in leading[start : end + 1])
        yield Suggestion(Annotation(units.position(first + start, first + end), label), score, "")
