"""Annotates files in bulk, a few documents at a time."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from cassis import TypeSystem
from msgspec.structs import replace
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from recommender.documents import UNLABELLED, Annotation, Document, Suggestion
from recommender.errors import WeltError
from recommender.formats.jsonl import is_jsonl, record_writer, to_record
from recommender.formats.sources import Item, Source
from recommender.formats.trees import NamedError, reading
from recommender.grouping import in_groups
from recommender.store.copies import Stage
from recommender.store.files import write_atomically
from recommender.store.model_outputs import ModelOutputs, build_model_output
from recommender.tasks import Shape, TaskKey
from recommender.uima.authoring import has_type, merge_types, new_xmi, segment_types, with_layer, write_annotations
from recommender.uima.files import CasFile
from recommender.uima.layers import find_layer
from recommender.uima.output_markers import build_marker_types, write_output_markers
from recommender.uima.reading import read_document

logger = logging.getLogger(__name__)


class Step(NamedTuple):
    """One model's part. A relational step joins the spans of the step before it, or those that the input has."""

    layer: str
    feature: str
    shape: Shape
    suggest: Callable[[Document], Iterable[Suggestion]]
    read_ahead: Callable[[list[Document]], None] = lambda documents: None
    """Tells the first step which documents it will be asked about next."""


class Outcome(NamedTuple):
    documents: int
    annotations: int
    skipped: int


class _Input(NamedTuple):
    name: str
    content: CasFile | Document
    document: Document


class _Annotated(NamedTuple):
    document: Document
    scores: dict[Annotation, float]
    cas: CasFile | None


def preannotate(
    sources: Sequence[Source],
    steps: Sequence[Step],
    out: Path,
    type_system: TypeSystem | None = None,
    *,
    model_outputs: ModelOutputs | None = None,
    marks_xmi: bool = False,
) -> Outcome:
    """Writes JSON Lines if `out` is named so, and otherwise a folder of XMI. A file that cannot be read is skipped.

    The predictions are recorded in `model_outputs` and in JSON Lines. With `marks_xmi`, XMI carries the record too.
    """
    counts = [source.count() for source in sources]
    total = None if None in counts else sum(filter(None, counts))
    documents = annotations = skipped = 0

    def readable() -> Iterator[_Input]:
        nonlocal skipped
        for name, item in tqdm(_items(sources), total=total, unit=" documents", disable=None):
            try:
                content = item.load()
                with reading(name):  # A CAS's offsets are checked only as they are read.
                    document = _checked(content, steps, type_system) if isinstance(content, CasFile) else content
            except NamedError as error:
                logger.error("Skipped %s", error)
                skipped += 1
                continue
            yield _Input(name, content, document)

    with (
        _jsonl_writer(out) if is_jsonl(out) else _xmi_writer(out, marks_xmi=marks_xmi) as write,
        logging_redirect_tqdm(),
    ):
        for group in in_groups(readable(), lambda given: given.document):
            steps[0].read_ahead([given.document for given in group])
            results = [
                (name, _annotate(content, steps, type_system, as_cas=not is_jsonl(out))) for name, content, _ in group
            ]
            if model_outputs:  # Before the files, so that an interrupted run leaves none that is not recorded.
                _record_outputs(model_outputs, (annotated.document for _, annotated in results))
            for name, annotated in results:
                write(name, annotated)
                documents, annotations = documents + 1, annotations + len(annotated.scores)
    return Outcome(documents, annotations, skipped)


def unannotated(sources: Sequence[Source], key: TaskKey, shape: Shape) -> Iterator[tuple[str, Document]]:
    """Each document as the task's model is asked about it, by name."""
    step = Step(key.layer, key.feature, shape, lambda _: ())
    for name, item in _items(sources):
        with reading(name):
            document = _annotate(item.load(), [step], None, as_cas=False).document
        yield name, shape.with_annotations(document, ()).strip_provenance()


def _record_outputs(model_outputs: ModelOutputs, documents: Iterable[Document]) -> None:
    for document in documents:
        for output in document.model_outputs:
            model_outputs.enqueue(document.text, output)
    model_outputs.flush()


def _items(sources: Sequence[Source]) -> Iterator[tuple[str, Item]]:
    for source in sources:
        for item in source.items():
            if item.stage in (Stage.IMPORTED, Stage.PREANNOTATED):
                yield item.name if len(sources) == 1 or item.name == source.name else f"{source.name}/{item.name}", item


def _checked(cas: CasFile, steps: Sequence[Step], given: TypeSystem | None) -> Document:
    types = _types(cas.type_system, steps, given)
    first, *_ = (read_document(cas.xmi, find_layer(types, step.layer, step.feature)) for step in steps)
    return first


def _types(own: TypeSystem, steps: Sequence[Step], given: TypeSystem | None) -> TypeSystem:
    types = merge_types(own, given) if given else own
    if steps[0].shape.relational and not has_type(types, steps[0].layer):
        raise WeltError(f"The input does not define {steps[0].layer}; name the project's --type-system.")
    for step in steps:
        types = with_layer(types, step.layer, step.feature, steps[0].layer if step.shape.relational else None)
    return types


def _annotate(
    content: CasFile | Document, steps: Sequence[Step], given: TypeSystem | None, *, as_cas: bool
) -> _Annotated:
    cas = None
    if isinstance(content, CasFile):
        cas = CasFile(_types(content.type_system, steps, given), content.xmi)
        result = read_document(cas.xmi, find_layer(cas.type_system, steps[0].layer, steps[0].feature))
    else:
        # A corpus's own annotations are what the result is compared with, so only a relation model's ends stay.
        result = Document(content.text, content.sentences, content.tokens, content.spans * steps[0].shape.relational)
        if as_cas and steps[0].shape.relational:
            raise WeltError("Relations in XMI need their spans' layer; give CAS files, or choose the span task.")
        if as_cas:
            cas = CasFile(_types(segment_types(), steps, given), new_xmi(result))
    scores: dict[Annotation, float] = {}
    # The input may be an earlier run's output.
    outputs = list(result.model_outputs if isinstance(content, CasFile) else content.model_outputs)
    for step in steps:
        layer = cas and find_layer(cas.type_system, step.layer, step.feature)
        document = read_document(cas.xmi, layer) if cas and layer else result
        suggestions = list(step.suggest(document))
        outputs.append(build_model_output("welt predict", document, step.shape, suggestions))
        found = {suggestion.annotation: round(suggestion.score, 4) for suggestion in suggestions}
        if cas and layer:
            write_annotations(cas.xmi, layer, found)
        filled = {Annotation(annotation.position, UNLABELLED) for annotation in found}
        result = step.shape.with_annotations(result, set(step.shape.annotations(document)) - filled | found.keys())
        scores |= found
    return _Annotated(replace(result, complete=True, model_outputs=tuple(outputs)), scores, cas)


@contextmanager
def _jsonl_writer(out: Path) -> Iterator[Callable[[str, _Annotated], object]]:
    with record_writer(out) as write:
        yield lambda name, annotated: write(to_record(name, annotated.document, annotated.scores))


@contextmanager
def _xmi_writer(out: Path, *, marks_xmi: bool) -> Iterator[Callable[[str, _Annotated], object]]:
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise WeltError(f"{out} is in the way; name a new or empty folder for XMI, or a .jsonl file.")
    last = segment_types()
    types = merge_types(last, build_marker_types()) if marks_xmi else last
    numbers = defaultdict[str, Iterator[int]](lambda: count(1))

    def write(name: str, annotated: _Annotated) -> None:
        nonlocal types, last
        assert annotated.cas is not None
        if annotated.cas.type_system is not last:
            last = annotated.cas.type_system
            types = merge_types(types, last)
            with write_atomically(out / "TypeSystem.xml") as file:
                file.write(types.to_xml().encode())
        if marks_xmi:
            write_output_markers(annotated.cas.xmi, annotated.document.model_outputs)
        with write_atomically(_free_path(out, name, numbers)) as file:
            file.write(annotated.cas.xmi.serialise().encode())

    yield write


def _free_path(folder: Path, name: str, numbers: Mapping[str, Iterator[int]]) -> Path:
    """Names come from ZIPs and corpora, so nothing that could leave the folder is kept."""
    stem = re.sub(r"[^\w.-]+", "_", re.sub(r"\.(txt|text|xmi|xml|json|zip)$", "", name))[-60:].strip(".") or "document"
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.xmi" for number in numbers[stem])
    return next(path for path in paths if not path.exists())
