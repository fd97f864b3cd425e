"""Limits on files, chosen so that reading one stays under 4 GB of memory. `docs/files.md` lists them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from recommender import limits
from recommender.documents import Document, Offsets
from recommender.errors import WeltError
from recommender.segmentation import find_sentences, find_tokens

_T = TypeVar("_T")

MB = 2**20

MAX_FILE_BYTES = 256 * MB
"""Of a file that is read whole, and of a Parquet row group."""
MAX_JSON_CAS_BYTES = 64 * MB
"""cassis builds an object for each feature structure, at many times the size of its JSON."""
MAX_RECORD_LENGTH = 64 * MB
"""Of one document of a corpus. A text at its own limit takes about half of this, with its token offsets."""
MAX_LINE_LENGTH = MB
"""Of a line of CoNLL or of a table."""
MAX_CONLL_FIELDS = 5_000_000
"""In one document. Each is a Python string until the document ends."""
MAX_PARQUET_VALUES = 50_000_000
"""In one row group. Run-length encoding makes this independent of the size in bytes."""
MAX_ANNOTATIONS = 1_000_000
"""In one document."""
MAX_TABLE_LINES = 2_000_000
MAX_ZIP_MEMBERS = 500_000
MAX_EXPANSION, FREE_EXPANSION_BYTES = 200, 64 * MB
"""An archive may expand to this many times its size, plus this much. Real exports expand about twentyfold."""
MAX_CORPUS_BYTES = 1024 * MB
"""The sum of `Document.footprint` over an import or a split, since training holds all of its documents in memory."""


def check_expansion(compressed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > MAX_EXPANSION * compressed_bytes + FREE_EXPANSION_BYTES:
        raise WeltError(
            f"The archive expands to over {MAX_EXPANSION} times its size plus {FREE_EXPANSION_BYTES // MB} MB, "
            "which is the limit; if you trust it, unpack it first."
        )


def check_annotation_count(annotation_count: int) -> None:
    if annotation_count > MAX_ANNOTATIONS:
        raise WeltError(f"The document is over the limit of {MAX_ANNOTATIONS:,} annotations; split it.")


def tokenize_text(text: str) -> tuple[Offsets, ...]:
    limits.check_text_length(text)
    tokens = find_tokens(text)
    limits.check_token_count(len(tokens))
    return tokens


def split_sentences(text: str) -> tuple[Offsets, ...]:
    sentences = find_sentences(text)
    limits.check_token_count(len(sentences))
    return sentences


def check_corpus_size(size_bytes: int) -> None:
    if size_bytes > MAX_CORPUS_BYTES:
        raise WeltError(
            f"The documents need more than the limit of {MAX_CORPUS_BYTES // MB:,} MB of memory, about 7 million "
            "tokens; use a sample of them."
        )


def limit_corpus_size(items: Iterable[_T], get_document: Callable[[_T], Document]) -> Iterator[_T]:
    size_bytes = 0
    for item in items:
        size_bytes += get_document(item).footprint
        check_corpus_size(size_bytes)
        yield item
