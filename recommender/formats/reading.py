"""From a source to the documents of one task."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from recommender.documents import UNLABELLED, Document
from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.inspecting import ENTITIES, RELATIONS, features_in_use
from recommender.formats.jsonl import CONCEPT
from recommender.formats.project import LearningRecord, find_accepted_annotations, rejected_annotations
from recommender.formats.sources import Item, Source
from recommender.formats.trees import UTF8, reading
from recommender.store.consensus import reconcile_all
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.tasks import Shape, names_layer
from recommender.uima.authoring import has_type
from recommender.uima.files import CasFile
from recommender.uima.layers import Layer, find_layer
from recommender.uima.reading import read_document

logger = logging.getLogger(__name__)

_COMPLETE = (Stage.CURATED, Stage.FINISHED, Stage.IMPORTED)


def read_documents(
    source: str | Path,
    layer: str | None = None,
    feature: str | None = None,
    *,
    type_system: Path | None = None,
    encoding: str = UTF8,
    split: str | None = None,
) -> Iterator[tuple[str, Document]]:
    """Each document with its name; of a project, each one's copies reconciled.

    CAS files need `layer` and `feature` where they have several. A corpus gives spans and relations together, and
    its `feature` is `concept` in JSON Lines, a column's number in CoNLL, or a column's name in a dataset.
    """
    opened_source = Source(source, type_system, encoding, split)
    opened_source.report_skipped_files()
    return ((name, d.strip_provenance()) for name, d in read_source_documents(opened_source, layer, feature))


def read_source_documents(source: Source, layer: str | None, feature: str | None) -> Iterator[tuple[str, Document]]:
    reader = CopyReader(source, layer, feature)
    if reader.source.project:
        # The vote judges each annotator by all of their copies, so it gets the whole project at once.
        all_copies = file_limits.limit_corpus_size(reader.copies(), lambda copy: copy.content)
        groups = groupby(all_copies, lambda copy: copy.key.document)
        in_order = (copy for _, copies in groups for copy in sorted(copies, key=lambda copy: copy.key))
        return iter(reconcile_all(in_order, reader.shape).items())
    return ((copy.key.document, copy.content) for copy in reader.copies())


def choose_feature(source: Source, layer: str | None, feature: str | None) -> tuple[str, str]:
    """Completes a choice of layer and feature from what CAS files use."""
    if layer and feature and "." in layer:
        return layer, feature
    in_use = features_in_use(source)
    fitting = [(la, f) for la, f in in_use if names_layer(layer or la, la) and feature in (None, f)]
    fitting = [choice for choice in fitting if in_use[choice]] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if not in_use:
        raise WeltError(f"{source.location} has no annotations to learn from; `welt inspect` shows what it holds.")
    choices = "".join(f"\n  --layer {la} --feature {f}" for la, f in fitting or in_use)
    raise WeltError(
        f"{source.location} has {'several such features' if fitting else 'no such feature'}; choose one:{choices}"
    )


class CopyReader:
    """Reads one feature of one layer from every copy in a source."""

    def __init__(self, source: Source, layer: str | None, feature: str | None) -> None:
        self.source, self._feature = source, feature
        self.layer = _first_layer(source, *choose_feature(source, layer, feature)) if source.holds_cas else None
        if self.layer is None and layer not in (None, ENTITIES, RELATIONS):
            raise WeltError(f"{source.location} has no layer {layer!r}; a corpus has {ENTITIES} and {RELATIONS}.")
        self.shape = Shape(self.layer.relational if self.layer else layer == RELATIONS)
        if self.layer and source.project and (declared := source.project.layers.get(self.layer.name)):
            self.shape = Shape(self.layer.relational, declared.anchoring, declared.cross_sentence)

    def copies(self) -> Iterator[Copy]:
        """As in a training request, work that is not complete counts only once it has an annotation."""
        records: dict[str, list[LearningRecord]] = defaultdict(list)
        for record in self.source.project.learning_records if self.source.project else ():
            records[record.document].append(record)
        labels, read_names = set[str](), set[str]()
        for name, load, user, stage in self._select_items():
            with reading(name):
                content = load()
                document = content if isinstance(content, Document) else self._read(content, stage)
            if self.layer and user and name in records:
                accepted = find_accepted_annotations(records[name], user, document.text, self.layer)
                document = replace(document, accepted=accepted)
            labels.update(label for _, label in document.spans)
            if stage in _COMPLETE or self.shape.annotations(document):
                yield Copy(CopyKey(name, user, stage), document)
            if name not in read_names:
                read_names.add(name)
                yield from self._rejections(name, document, records.get(name, []))
        if labels == {UNLABELLED} and self._feature == CONCEPT and not self.layer:
            raise WeltError(
                f"No entity in {self.source.location} has a concept; read the feature `label` instead, "
                "which is where `welt export` puts a concept task's."
            )

    def _select_items(self) -> Iterator[Item]:
        """A corpus file without any relation was not annotated for relations, so it holds no negative examples."""
        source, feature = self.source, None if self.layer else self._feature
        if not self.shape.relational or len(source.files) < 2:
            yield from source.items(feature)
            return
        for name in source.files:
            contents = (item.load() for item in source.read_file_items(name, feature))
            if source.listing.is_one_document(name) or any(isinstance(c, Document) and c.relations for c in contents):
                yield from source.read_file_items(name, feature)
            else:
                logger.warning("Skipped %r in %s: it has no relations.", name, source.location)

    def _read(self, cas: CasFile, stage: Stage) -> Document:
        assert self.layer is not None
        layer = self.layer
        if has_type(cas.type_system, layer.name):
            layer = find_layer(cas.type_system, layer.name, layer.feature)
        return replace(read_document(cas.xmi, layer), complete=stage in _COMPLETE)

    def _rejections(self, name: str, document: Document, records: list[LearningRecord]) -> Iterator[Copy]:
        for user in sorted({record.user for record in records}):
            assert self.layer is not None
            if rejected := rejected_annotations((r for r in records if r.user == user), document.text, self.layer):
                bare = Document(document.text, document.sentences, document.tokens, rejected=rejected)
                yield Copy(CopyKey(name, user, Stage.REJECTIONS), bare)


def _first_layer(source: Source, name: str, feature: str) -> Layer:
    """A JSON CAS declares only the types that it uses, so one with nothing on the layer borrows it from another."""
    for item in source.items():
        if isinstance(cas := item.load(), CasFile) and has_type(cas.type_system, name):
            return find_layer(cas.type_system, name, feature)
    choices = ", ".join(dict.fromkeys(layer for layer, _ in features_in_use(source))) or "none"
    raise WeltError(f"{source.location} has no layer {name!r}; name one of its own ({choices}) with --from-layer.")
