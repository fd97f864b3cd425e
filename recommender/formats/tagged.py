"""Documents from words and their tags, as CoNLL files and datasets have them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from recommender import limits
from recommender.documents import UNLABELLED, Annotation, Document, Offsets
from recommender.formats import file_limits

_CHUNK_TAG = re.compile(r"([BIESLU]|M(?=[-_]))(?:[-_](.+))?")
_OUTSIDE = ("O", "_", "")


class TaggedSentence(NamedTuple):
    words: Sequence[str]
    columns: Sequence[Sequence[str]]
    """A tag for each word; several columns hold nested spans."""


def normalize_label(label: str | None) -> str:
    """Labels that look the same must not become two classes."""
    return unicodedata.normalize("NFC", label or UNLABELLED).strip()


def is_chunk_tag(tag: str) -> bool:
    return tag in _OUTSIDE or bool(_CHUNK_TAG.fullmatch(tag))


def tagged_document(sentences: Iterable[TaggedSentence]) -> Document:
    """The text is the words, joined by spaces."""
    words: list[str] = []
    tokens: list[Offsets] = []
    bounds, spans = [], set()
    for sentence in sentences:
        start = len(tokens)
        limits.check_token_count(start + len(sentence.words))
        for word in sentence.words:
            begin = tokens[-1][1] + 1 if tokens else 0
            tokens.append((begin, begin + len(word)))
        words += sentence.words
        bounds += [(tokens[start][0], tokens[-1][1])] if sentence.words else []
        for tags in sentence.columns:
            for first, last, label in chunks(tags):
                spans.add(Annotation((tokens[start + first][0], tokens[start + last][1]), normalize_label(label)))
            file_limits.check_annotation_count(len(spans))
    limits.check_text_length(text := " ".join(words))
    return Document(text, tuple(bounds), tuple(tokens), tuple(sorted(spans)), complete=True)


def chunks(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The first and last tag of each span, and its label.

    Reads IOB1, IOB2, BIOES, BMES and BILOU alike. Any other tag, such as a part of speech, labels its one word.
    """
    first, label = None, UNLABELLED
    has_word_labels = not all(map(is_chunk_tag, tags))  # Among those, `S` or `E` is a part of speech too.
    for at, tag in enumerate([*tags, "O"]):
        match = None if has_word_labels and len(tag) == 1 else _CHUNK_TAG.fullmatch(tag)
        prefix, name = (match[1], match[2] or UNLABELLED) if match else ("O" if tag in _OUTSIDE else "S", tag)
        if first is not None and not (prefix in "IMEL" and name == label):
            yield first, at - 1, label
            first = None
        if first is None and prefix != "O":
            first, label = at, name
        if first is not None and prefix in "ESLU":
            yield first, at, label
            first = None
