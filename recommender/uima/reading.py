"""From a CAS to the plain document of one task."""

from collections.abc import Iterator

from recommender.documents import UNLABELLED, Annotation, Document, Offsets
from recommender.segmentation import find_sentences, find_tokens
from recommender.uima.layers import PREDICTED, SOURCE, TARGET, Layer
from recommender.uima.output_markers import read_output_markers
from recommender.uima.xmi import Element, Xmi, damaged

FLAG_SET = "true"
"""The one label of a boolean feature. False is UIMA's default, so it reads as unlabelled."""

NOBODY = "INITIAL_CAS"
"""Owns a document as it was uploaded. INCEpTION 32 to 40 also send it as the user of an unopened one."""

NEVER_OPENED = -2
_CAS_METADATA = "de.tudarmstadt.ukp.clarin.webanno.api.type.CASMetadata"
_METADATA = "de.tudarmstadt.ukp.dkpro.core.api.metadata.type.DocumentMetaData"
_NULL = "0"


def read_document(xmi: Xmi, layer: Layer) -> Document:
    annotations = tuple(sorted(set(_annotations(xmi, layer))))
    return Document(
        text=xmi.text,
        sentences=_segments(xmi, layer.sentences) or find_sentences(xmi.text),
        tokens=_segments(xmi, layer.tokens) or find_tokens(xmi.text),
        spans=tuple(sorted(set(_endpoints(xmi, layer)))) if layer.relational else annotations,
        relations=annotations if layer.relational else (),
        model_outputs=read_output_markers(xmi),
    )


def last_changed(xmi: Xmi) -> int | None:
    """When the annotator last saved the document, in epoch milliseconds, or `NEVER_OPENED`."""
    for _, metadata in xmi.select({_CAS_METADATA}):
        stamp = metadata.get("lastChangedOnDisk", "")
        if stamp.removeprefix("-").isdecimal() and len(stamp) < 19:
            return int(stamp)
    return None


def document_name(xmi: Xmi) -> str | None:
    named = (e.get("sourceDocumentName") or e.get("documentTitle") for _, e in xmi.select({_CAS_METADATA, _METADATA}))
    return next(filter(None, named), None)


def _segments(xmi: Xmi, types: frozenset[str]) -> tuple[Offsets, ...]:
    return tuple(sorted({xmi.offsets(element) for _, element in xmi.select(types)}))


def _annotations(xmi: Xmi, layer: Layer) -> Iterator[Annotation]:
    for _, element in xmi.select(layer.types):
        if element.get(PREDICTED) == "true":
            continue
        if layer.kind == "span":
            yield from (Annotation(xmi.offsets(element), label) for label in _labels(xmi, element, layer))
        elif layer.kind == "link":
            for link in _links(xmi, element, layer.feature):
                if target := _end(xmi, link, "target"):
                    yield Annotation(xmi.offsets(element) + target, link.get("role", UNLABELLED))
        elif (source := _end(xmi, element, SOURCE)) and (target := _end(xmi, element, TARGET)):
            yield from (Annotation(source + target, label) for label in _labels(xmi, element, layer))


def _endpoints(xmi: Xmi, layer: Layer) -> Iterator[Annotation]:
    """Each possible endpoint under its feature values, and under its layer's name where sources and targets vary."""
    for type_name, element in xmi.select(layer.sources | layer.targets):
        labels = [value for feature in layer.endpoint_features[type_name] if (value := element.get(feature))]
        if len(layer.endpoint_features) > 1:
            labels.append(type_name)
        yield from (Annotation(xmi.offsets(element), label) for label in labels or [UNLABELLED])


def _end(xmi: Xmi, element: Element, feature: str) -> Offsets | None:
    """None for an empty slot, which INCEpTION saves until someone fills it."""
    reference = element.get(feature, _NULL)
    return None if reference == _NULL else xmi.offsets(xmi.resolve(reference))


def _labels(xmi: Xmi, element: Element, layer: Layer) -> list[str]:
    value = element.get(layer.feature, UNLABELLED)
    if layer.values == "string":
        return [value]
    if layer.values == "boolean":
        return [FLAG_SET if value == "true" else UNLABELLED]
    # An array is written in place, or by reference if the type system lets annotations share it.
    if value not in (UNLABELLED, _NULL):
        items = xmi.resolve(value).iterchildren("elements")
    else:
        items = element.iterchildren(layer.feature)
    return [item.text for item in items if item.text] or [UNLABELLED]


def _links(xmi: Xmi, host: Element, feature: str) -> list[Element]:
    found = [xmi.resolve(reference) for reference in host.get(feature, "").split() if reference != _NULL]
    if not any(str(link.tag).endswith("}FSArray") for link in found):
        return found
    if len(found) > 1:
        raise damaged("a link feature holds several arrays")
    return [xmi.resolve(reference) for reference in found[0].get("elements", "").split() if reference != _NULL]
