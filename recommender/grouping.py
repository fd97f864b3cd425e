"""Taking a stream of documents a few at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from recommender.documents import Document

_T = TypeVar("_T")
_GROUP_DOCUMENTS, _GROUP_TOKENS = 256, 16_000


def in_groups(items: Iterable[_T], document_of: Callable[[_T], Document]) -> Iterator[list[_T]]:
    """Each group is enough to fill the encoder's batches, and little to hold in memory."""
    group, tokens = list[_T](), 0
    for item in items:
        group.append(item)
        tokens += len(document_of(item).tokens)
        if len(group) == _GROUP_DOCUMENTS or tokens >= _GROUP_TOKENS:
            yield group
            group, tokens = [], 0
    if group:
        yield group
