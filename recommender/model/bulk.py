"""Encoding many documents that are each read once."""

from collections.abc import Iterable

from recommender.documents import Document
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.units import AlignedUnits
from recommender.store.cache import BlobCache, scratch_cache

_CACHE_MB = 512


def bulk_cache() -> BlobCache:
    """Only has to keep a group, or one book, until its relations are done too."""
    return scratch_cache(_CACHE_MB)


def read_ahead(encoder: FrozenEncoder, documents: Iterable[Document]) -> None:
    """Short documents are encoded faster together than one by one. Longer ones fill batches by themselves."""
    short = (document for document in documents if len(document.tokens) < 2 * encoder.reading.window)
    encoder.encode([w for document in short for w in AlignedUnits(document, "tokens", encoder).pieces.windows])
