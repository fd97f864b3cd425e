"""The default encoder. The English one leads the multilingual one on English, and trails it on everything else."""

from collections.abc import Sequence
from functools import lru_cache

import py3langid

from recommender.documents import Document

ENGLISH_ENCODER = "FacebookAI/roberta-base"
MULTILINGUAL_ENCODER = "FacebookAI/xlm-roberta-base"

_ENGLISH_SHARE = {None: 0.8, ENGLISH_ENCODER: 0.7, MULTILINGUAL_ENCODER: 0.9}
"""By the current encoder. A change means learning from scratch, so a mixed project does not go back and forth."""
_SAMPLES, _SAMPLE_LENGTH = 20, 1000


def default_encoder(documents: Sequence[Document], current: str | None = None) -> str:
    # Short texts are run together, since one sentence is too little to tell a language by.
    text = "\n".join(document.text for document in documents)
    starts = range(0, max(1, len(text) - _SAMPLE_LENGTH), max(_SAMPLE_LENGTH, len(text) // _SAMPLES))
    english = sum(_is_english(text[start : start + _SAMPLE_LENGTH]) for start in starts)
    return (
        ENGLISH_ENCODER
        if english >= _ENGLISH_SHARE.get(current, _ENGLISH_SHARE[None]) * len(starts)
        else MULTILINGUAL_ENCODER
    )


@lru_cache(maxsize=1024)
def _is_english(text: str) -> bool:
    return bool(py3langid.classify(text)[0] == "en")
