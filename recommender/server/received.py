"""What a `/predict` holds. It is remembered, since INCEpTION asks about every document again after each update."""

from hashlib import sha256
from threading import Lock
from typing import Any, NamedTuple

from cachetools import RRCache, cached

from recommender.documents import Document
from recommender.uima.layers import Layer
from recommender.uima.reading import document_name, last_changed, read_document
from recommender.uima.xmi import Template, Xmi

_REMEMBERED_BYTES = 128 * 2**20


class Received(NamedTuple):
    document: Document
    name: str | None
    saved: int | None
    """When the annotator last saved it."""
    template: Template


def _size(received: Received) -> int:
    opening, excerpt, _ = received.template
    return received.document.footprint + len(opening) + len(excerpt)


# A sweep is a cycle, and dropping the least recently used would always drop what is needed next.
@cached(
    RRCache[Any, Received](_REMEMBERED_BYTES, getsizeof=_size),
    lambda xml, layer: (sha256(xml.encode()).digest(), layer),
    Lock(),
)
def receive(xml: str, layer: Layer) -> Received:
    xmi = Xmi(xml)
    read = read_document(xmi, layer), document_name(xmi), last_changed(xmi)
    return Received(*read, xmi.into_template(layer.types | layer.sources | layer.targets))
