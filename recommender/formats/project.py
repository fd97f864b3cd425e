"""INCEpTION's project exports."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import msgspec
from msgspec import Struct, field

from recommender.documents import UNLABELLED, Annotation
from recommender.errors import WeltError
from recommender.formats.cas import CAS_SUFFIXES, EXPORT_ADVICE, CasReader, is_type_system, suffix
from recommender.formats.trees import Tree, read_bytes, reading, zip_tree
from recommender.store.consensus import CURATOR
from recommender.store.copies import Stage
from recommender.tasks import Anchoring
from recommender.uima.files import CasFile
from recommender.uima.layers import Layer
from recommender.uima.reading import NOBODY

_MANIFEST = re.compile(r"(.*/)?exportedproject\d*\.json")
CLOSED = "CLOSED"
"""Our name for the state of a copy that INCEpTION calls `FINISHED`, although its annotator did not finish it."""

_ANNOTATOR_STAGES = {
    "FINISHED": Stage.FINISHED,
    **dict.fromkeys((CLOSED, "IN_PROGRESS", "INPROGRESS"), Stage.IN_PROGRESS),
}
_ANCHORINGS: dict[str | None, Anchoring] = {
    "CHARACTERS": "characters",
    "SINGLE_TOKEN": "singleToken",
    "SENTENCES": "sentences",
}


class SourceDocument(Struct, frozen=True):
    name: str
    state: str | None = None
    format: str = ""
    created: int | None = None


class AnnotationDocument(Struct, frozen=True):
    name: str
    user: str
    state: str | None = None
    annotator_state: str | None = field(name="annotatorState", default=None)

    @property
    def effective_state(self) -> str | None:
        """A manager, a curator or a workload timeout sets only `state` to `FINISHED`.

        Opening a copy always sets `annotator_state`. It is None for an upload through the API and in old exports,
        and `state` is then taken at its word.
        """
        return CLOSED if self.state == "FINISHED" and self.annotator_state not in (None, "FINISHED") else self.state


class ProjectLayer(Struct, frozen=True):
    name: str
    anchoring_mode: str | None = None
    cross_sentence: bool = False

    @property
    def anchoring(self) -> Anchoring:
        return _ANCHORINGS.get(self.anchoring_mode, "tokens")


class _Traits(Struct, rename="camel"):
    remote_url: str | None = None


class Recommender(Struct, frozen=True):
    name: str = ""
    layer: str | None = field(name="layerName", default=None)
    feature: str | None = None
    enabled: bool = False
    traits: str | None = None

    @property
    def url(self) -> str | None:
        """Only an external recommender has one. It contains the token, so it must not be shown."""
        try:
            return msgspec.json.decode(self.traits or "{}", type=_Traits).remote_url
        except msgspec.DecodeError:
            return None


class LearningRecord(Struct, frozen=True):
    """What someone did with a suggestion. Offsets count UTF-16 units; the second pair is a relation's target."""

    document: str = field(name="document_name")
    layer: str | None = field(name="layer_name", default=None)
    feature: str | None = None
    user: str = ""
    action: str | None = None
    trigger: str | None = None
    label: str | None = None
    text: str | None = None
    begin: int = -1
    end: int = -1
    begin2: int = -1
    end2: int = -1
    timestamp: int | None = None


class Manifest(Struct, frozen=True):
    name: str = ""
    created: int | None = None
    application_version: str | None = None
    source_documents: list[SourceDocument] = []
    annotation_documents: list[AnnotationDocument] = []
    layers: list[ProjectLayer] = []
    recommenders: list[Recommender] = []
    learning_records: list[LearningRecord] = []


class ProjectCas(NamedTuple):
    document: str
    user: str
    """Empty for a document as it was uploaded."""
    stage: Stage
    load: Callable[[], CasFile]


def find_manifest(tree: Tree) -> str | None:
    """Packing an unpacked export again puts it a folder down."""
    return min(filter(_MANIFEST.fullmatch, tree), key=len, default=None)


class ProjectExport:
    """Reads each part when it is asked for. An export made without a format has all but `cas_files`."""

    def __init__(self, source: Path | IO[bytes] | Tree) -> None:
        with reading(source if isinstance(source, Path) else "The project export"):
            self._tree = source if isinstance(source, dict) else zip_tree(source)
            if (manifest := find_manifest(self._tree)) is None:
                raise WeltError("It has no exportedproject.json; export the project from its settings in INCEpTION.")
        self._manifest_name, self._root = manifest, PurePosixPath(manifest).parent
        self._cas_reader = CasReader(self._tree)

    @cached_property
    def manifest(self) -> Manifest:
        with reading(self._manifest_name):
            try:
                return msgspec.json.decode(read_bytes(self._tree[self._manifest_name]), type=Manifest)
            except msgspec.DecodeError as error:
                raise WeltError(f"This is not a project's manifest ({error}); export the project again.") from error

    @cached_property
    def document_states(self) -> dict[str, str | None]:
        return {document.name: document.state for document in self.manifest.source_documents}

    @cached_property
    def annotator_states(self) -> dict[tuple[str, str], str | None]:
        """By document and user."""
        return {(copy.name, copy.user): copy.effective_state for copy in self.manifest.annotation_documents}

    @cached_property
    def layers(self) -> dict[str, ProjectLayer]:
        return {layer.name: layer for layer in self.manifest.layers}

    @property
    def recommenders(self) -> list[Recommender]:
        return self.manifest.recommenders

    @property
    def learning_records(self) -> list[LearningRecord]:
        return self.manifest.learning_records

    def cas_files(self) -> Iterator[ProjectCas]:
        """Sorted by document. Leaves out the copies that an annotator never started, or is locked out of."""
        for document, user, folder, load in self._list_cas_files():
            if stage := self._stage(folder, document, user):
                yield ProjectCas(document, "" if user == NOBODY else user, stage, load)

    def get_cas_loaders(self) -> dict[tuple[str, str], Callable[[], CasFile]]:
        """By document and user, whatever their state."""
        return {(document, user): load for document, user, _, load in self._list_cas_files()}

    def _list_cas_files(self) -> Iterator[tuple[str, str, str, Callable[[], CasFile]]]:
        copies = sorted(self._copies(), key=lambda copy: copy[2])
        if not copies:
            raise WeltError(
                f"The project export holds no annotations, or only Java's .ser files; {EXPORT_ADVICE} as its "
                "secondary format."
            )
        for name, *_ in copies:
            if suffix(name) not in CAS_SUFFIXES:
                raise WeltError(f"The project's annotations are {suffix(name)} files; {EXPORT_ADVICE}.")
        documents = {unicodedata.normalize("NFC", name): name for name in self.document_states}
        for name, folder, packed_name, user in copies:
            if (document := documents.get(packed_name)) is None:
                raise WeltError(f"The project's manifest does not list {name}; use the ZIP as INCEpTION wrote it.")
            yield document, user, folder, partial(self._load, name)

    def is_curated(self, document: str) -> bool:
        return self.document_states[document] == "CURATION_FINISHED"

    def _copies(self) -> Iterator[tuple[str, str, str, str]]:
        for name in self._tree:
            path = PurePosixPath(name)
            parts = path.relative_to(self._root).parts if path.is_relative_to(self._root) else ()
            if len(parts) == 3 and parts[0] in ("annotation", "curation") and not is_type_system(name):
                yield name, parts[0], parts[1], CURATOR if parts[0] == "curation" else path.stem

    def _stage(self, folder: str, document: str, user: str) -> Stage | None:
        if folder == "curation":
            return Stage.CURATED if self.is_curated(document) else Stage.IN_PROGRESS
        if user == NOBODY:
            return Stage.PREANNOTATED
        return None if user == CURATOR else _ANNOTATOR_STAGES.get(self.annotator_states.get((document, user)) or "")

    def _load(self, name: str) -> CasFile:
        with reading(name):
            return self._cas_reader.read(name)


def rejected_annotations(records: Iterable[LearningRecord], text: str, layer: Layer) -> tuple[Annotation, ...]:
    """What stands rejected after one document's records."""
    rejected = set()
    for record, annotation in _locate_records(records, text, layer):
        if record.action == "REJECTED":
            rejected.add(annotation)
        elif record.action in ("ACCEPTED", "CORRECTED"):
            rejected.discard(annotation)
    return tuple(sorted(rejected))


def find_accepted_annotations(
    records: Iterable[LearningRecord], user: str, text: str, layer: Layer
) -> tuple[Annotation, ...]:
    """The suggestions that `user` accepted by hand, in one document's records."""
    manual = (r for r in records if r.user == user and r.action == "ACCEPTED" and r.trigger != "AUTO_ACCEPT")
    return tuple(sorted({annotation for _, annotation in _locate_records(manual, text, layer)}))


def _locate_records(
    records: Iterable[LearningRecord], text: str, layer: Layer
) -> Iterator[tuple[LearningRecord, Annotation]]:
    """In order of time. Records of other layers, or beyond the text, are passed over."""
    own = [record for record in records if (record.layer, record.feature) == (layer.name, layer.feature)]
    units = [0, *accumulate(1 + (character > "\uffff") for character in text)] if own else []
    for record in sorted(own, key=lambda record: record.timestamp or 0):
        offsets = (record.begin, record.end, record.begin2, record.end2)[: 4 if layer.relational else 2]
        if all(0 <= offset <= units[-1] for offset in offsets):
            position = tuple(bisect_left(units, offset) for offset in offsets)
            yield record, Annotation(position, record.label or UNLABELLED)
