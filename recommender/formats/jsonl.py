"""Corpora in JSON Lines: one document a line, with its entities and the relations between them."""

import gzip
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from recommender import limits
from recommender.documents import UNLABELLED, Annotation, Document, ModelOutput, Offsets
from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.offset_checks import OffsetStatistics, check_quote
from recommender.formats.tagged import normalize_label
from recommender.store.files import write_atomically

SUFFIXES = (".jsonl", ".ndjson")
CONCEPT = "concept"
ENTITY_FEATURES = ("label", CONCEPT)


class _Labelled(Struct, kw_only=True, omit_defaults=True):
    """Other tools' keys for a label. They are decoded only so that such a label is not silently read as missing."""

    type: Any = None
    tag: Any = None
    labels: Any = None
    entity_type: Any = None
    entity_group: Any = None
    relation: Any = None


class Entity(_Labelled):
    begin: int
    end: int
    label: str | None = None
    concept: str | None = None
    score: float | None = None
    text: Any = None
    """If present, it verifies the offsets."""


class Relation(_Labelled):
    head: int
    tail: int
    label: str | None = None
    score: float | None = None


class Record(Struct, kw_only=True, omit_defaults=True):
    id: str | int | None = None
    text: str
    sentences: tuple[Offsets, ...] | None = None
    tokens: tuple[Offsets, ...] | None = None
    entities: list[Entity] | None = None
    relations: list[Relation] | None = None
    complete: bool = True
    rejected: tuple[Annotation, ...] = ()
    disputed: tuple[Annotation, ...] = ()
    welt_output: tuple[ModelOutput, ...] = ()


def read_jsonl(lines: Iterable[str], feature: str | None) -> Iterator[tuple[str, Document]]:
    statistics = OffsetStatistics()
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = msgspec.json.decode(line, type=Record, strict=False)  # pandas writes 3 as 3.0.
                yield str(number if record.id is None else record.id), to_document(record, feature)
            except WeltError as error:
                raise WeltError(f"Line {number} cannot be read: {str(error).rstrip('.')}.") from error
            except (msgspec.DecodeError, RecursionError) as error:
                raise WeltError(
                    f"Line {number} is not a document ({error}); write each as one line, such as "
                    '{"text": "Ada sang.", "entities": [{"begin": 0, "end": 3, "label": "PER"}]}.'
                ) from error
            if record.tokens is None and record.entities:
                statistics.add_spans(record.text, ((entity.begin, entity.end) for entity in record.entities))
    statistics.check_convention()


def _check_label_key(annotation: Entity | Relation) -> None:
    if annotation.label is None and (keys := [key for key in _Labelled.__struct_fields__ if getattr(annotation, key)]):
        raise WeltError(f"an annotation has the key `{keys[0]}` and no `label`; rename that key to `label`")


def to_document(record: Record, feature: str | None) -> Document:
    """A record without `entities` is a text that nobody has annotated, not one in which there is nothing."""
    if feature not in (None, *ENTITY_FEATURES):
        raise WeltError(f"entities have no {feature!r}, only {' and '.join(ENTITY_FEATURES)}")
    text, entities, relations = record.text, record.entities or [], record.relations or []
    limits.check_text_length(text)
    limits.check_token_count(max(len(record.tokens or ()), len(record.sentences or ())))
    file_limits.check_annotation_count(len(entities) + len(relations) + len(record.rejected) + len(record.disputed))
    spans = [Annotation((e.begin, e.end), normalize_label(getattr(e, feature or "label"))) for e in entities]
    positions = [annotation.position for annotation in (*spans, *record.rejected, *record.disputed)]
    for position in (*positions, *(record.sentences or ()), *(record.tokens or ())):
        pairs = (position[:2], position[-2:])
        if len(position) not in (2, 4) or not all(0 <= begin <= end <= len(text) for begin, end in pairs):
            raise WeltError(f"the offsets {list(position)} do not fit a text of {len(text)} code points; correct them")
    for entity in entities:
        if isinstance(entity.text, str):
            check_quote(text, entity.begin, entity.end, entity.text.strip())
    for annotation in (*(() if feature == CONCEPT else entities), *relations):
        _check_label_key(annotation)
    if not all(0 <= end < len(spans) for relation in relations for end in (relation.head, relation.tail)):
        raise WeltError(f"a relation's head or tail is not the index of one of {len(spans)} entities; correct it")
    joined = {Annotation(spans[r.head].position + spans[r.tail].position, normalize_label(r.label)) for r in relations}
    return Document(
        text=text,
        tokens=tuple(sorted(set(record.tokens or ()))) or file_limits.tokenize_text(text),
        sentences=tuple(sorted(set(record.sentences or ()))) or file_limits.split_sentences(text),
        spans=tuple(sorted(set(spans))),
        relations=tuple(sorted(joined)),
        complete=record.complete and record.entities is not None,
        rejected=record.rejected,
        disputed=record.disputed,
        model_outputs=record.welt_output,
    )


def to_record(name: str, document: Document, scores: Mapping[Annotation, float]) -> Record:
    ends = {position for r in document.relations for position in (r.position[:2], r.position[2:])}
    bare = ends - {span.position for span in document.spans}
    spans = sorted([*document.spans, *(Annotation(position, UNLABELLED) for position in bare)])
    index = {span.position: at for at, span in reversed(list(enumerate(spans)))}
    return Record(
        id=name,
        text=document.text,
        sentences=document.sentences,
        tokens=document.tokens,
        entities=[Entity(s.position[0], s.position[1], s.label or None, score=scores.get(s)) for s in spans],
        relations=[
            Relation(index[r.position[:2]], index[r.position[2:]], r.label or None, scores.get(r))
            for r in document.relations
        ],
        complete=document.complete,
        rejected=document.rejected,
        disputed=document.disputed,
        welt_output=document.model_outputs,
    )


def is_jsonl(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


@contextmanager
def record_writer(path: Path) -> Iterator[Callable[[Record], object]]:
    with (
        write_atomically(path) as file,
        gzip.GzipFile("", "wb", fileobj=file) if path.suffix.lower() == ".gz" else nullcontext(file) as out,
    ):
        yield lambda record: out.write(msgspec.json.encode(record) + b"\n")


def write_jsonl(path: Path, documents: Iterable[tuple[str, Document]]) -> None:
    """Gzipped if the name ends in `.gz`. The file appears whole or not at all."""
    with record_writer(path) as write:
        for name, document in documents:
            write(to_record(name, document, {}))
