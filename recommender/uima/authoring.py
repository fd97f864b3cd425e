"""CAS files with ordinary annotations, for INCEpTION to import."""

from collections.abc import Iterable
from functools import lru_cache

from cassis import Cas, TypeSystem, merge_typesystems

from recommender.documents import UNLABELLED, Annotation, Document, Position
from recommender.errors import WeltError
from recommender.uima.layers import SENTENCE, SOURCE, TARGET, TOKEN, Layer
from recommender.uima.writing import AnnotationWriter
from recommender.uima.xmi import Element, Xmi, xml_safe


@lru_cache(maxsize=1)
def segment_types() -> TypeSystem:
    types = TypeSystem()
    for name in (SENTENCE, TOKEN):
        types.create_type(name)
    return types


@lru_cache(maxsize=32)
def merge_types(first: TypeSystem, second: TypeSystem) -> TypeSystem:
    try:
        return merge_typesystems(first, second)
    except ValueError as error:
        raise WeltError(f"The type systems contradict each other ({error}); take one project at a time.") from error


def has_type(types: TypeSystem, name: str) -> bool:
    return any(known.name == name for known in types.get_types())


@lru_cache(maxsize=32)
def with_layer(types: TypeSystem, name: str, feature: str, joins: str | None) -> TypeSystem:
    """Adds a layer with one string feature, unless it is there. With `joins`, it relates that layer's spans."""
    if has_type(types, name):
        return types
    extended = merge_typesystems(types)
    layer = extended.create_type(name)
    extended.create_feature(layer, feature, "uima.cas.String")
    for end in (SOURCE, TARGET) if joins else ():
        extended.create_feature(layer, end, joins)
    return extended


def new_xmi(document: Document) -> Xmi:
    """The text with its segments. Left to find its own tokens, INCEpTION might put a span's end inside one."""
    xmi = Xmi(Cas(segment_types(), sofa_string=xml_safe(document.text), sofa_mime="text").to_xmi())
    for name, segments in ((SENTENCE, document.sentences), (TOKEN, document.tokens)):
        for offsets in segments:
            xmi.add(name, {}, offsets)
    return xmi


def write_annotations(xmi: Xmi, layer: Layer, annotations: Iterable[Annotation]) -> None:
    """Does what accepting a suggestion does: it fills in an annotation that is there, or else adds one."""
    writer = AnnotationWriter(xmi, layer, copy_endpoints=False)
    hosts = {position: e for _, e in xmi.select(layer.types) if (position := _position(xmi, layer, e))}
    for annotation in annotations:
        position = annotation.position[:2] if layer.kind == "link" else annotation.position
        host = hosts.get(position)
        if host is not None and layer.kind == "link":
            writer.add_link(host, annotation)
        # A value in the attribute is a label that must stay, or refers to an array that others may share.
        elif host is not None and host.get(layer.feature, UNLABELLED) in (UNLABELLED, _unset(layer)):
            host.attrib.pop(layer.feature, None)
            writer.set_label(host, annotation.label)
        elif (added := writer.write(annotation, {})) is not None:
            hosts[position] = added


def _unset(layer: Layer) -> str:
    return {"boolean": "false", "strings": "0"}.get(layer.values, UNLABELLED)


def _position(xmi: Xmi, layer: Layer, element: Element) -> Position:
    if layer.kind != "relation":
        return xmi.offsets(element)
    ends = [element.get(end, "0") for end in (SOURCE, TARGET)]
    return () if "0" in ends else xmi.offsets(xmi.resolve(ends[0])) + xmi.offsets(xmi.resolve(ends[1]))
