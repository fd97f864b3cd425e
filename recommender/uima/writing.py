"""From plain annotations back into a CAS."""

from collections.abc import Sequence

from lxml import etree

from recommender.documents import UNLABELLED, Annotation, Offsets, Position, Suggestion
from recommender.errors import WeltError
from recommender.uima.layers import PREDICTED, SOURCE, TARGET, Layer
from recommender.uima.xmi import XMI_ID, Element, Xmi, xml_safe


def check_takes_suggestions(layer: Layer) -> None:
    if PREDICTED not in layer.features:
        raise WeltError(
            f"Layer {layer.name!r} lacks the feature {PREDICTED!r}; send the type system that INCEpTION predicts with."
        )


def write_suggestions(
    xmi: Xmi, layer: Layer, suggestions: Sequence[Suggestion], corrections: Sequence[Suggestion] = ()
) -> None:
    """Corrections, which relabel an annotation, are left out where INCEpTION (before 36) cannot show them."""
    # False counts as set, so INCEpTION hides a flag on an existing span unless it comes as a correction.
    set_flags = _by_offsets(xmi, layer.types) if layer.values == "boolean" else {}
    # INCEpTION looks a stored endpoint up by the reply's, and misses it if the two have the same internal id.
    # Ids follow the order of elements, so a copy after all of the request's annotations is always found.
    writer = AnnotationWriter(xmi, layer, copy_endpoints=True)
    if f"{layer.feature}_correction" not in layer.features or layer.values != "string" or layer.kind == "link":
        corrections = ()
    for number, (annotation, score, explanation) in enumerate([*suggestions, *corrections]):
        features = {
            PREDICTED: "true",
            f"{layer.feature}_score": f"{score:.4f}",
            f"{layer.feature}_score_explanation": explanation,
        }
        if annotation.position in set_flags or number >= len(suggestions):
            features |= {f"{layer.feature}_correction": "true", f"{layer.feature}_correction_explanation": explanation}
        writer.write(annotation, {name: value for name, value in features.items() if name in layer.features})


class AnnotationWriter:
    """Appends annotations to one layer of a CAS."""

    def __init__(self, xmi: Xmi, layer: Layer, *, copy_endpoints: bool) -> None:
        self._xmi, self._layer = xmi, layer
        self._sources, self._targets = _by_offsets(xmi, layer.sources), _by_offsets(xmi, layer.targets)
        self._copies: dict[Element, Element] | None = {} if copy_endpoints else None

    def write(self, annotation: Annotation, features: dict[str, str]) -> Element | None:
        """Leaves out a relation or link whose ends are not annotations of the layers that it may join."""
        xmi, layer, (position, label) = self._xmi, self._layer, annotation
        source, target = _offsets(position[:2]), _offsets(position[-2:])
        if layer.relational and not (source in self._sources and target in self._targets):
            return None
        if layer.kind == "link":
            return xmi.add(layer.name, features | {layer.feature: self._link(annotation)}, source)
        if layer.kind == "relation":
            ends = {SOURCE: self._reference(self._sources[source]), TARGET: self._reference(self._targets[target])}
            features = features | ends
        element = xmi.add(layer.name, features, target)
        self.set_label(element, label)
        return element

    def set_label(self, element: Element, label: str) -> None:
        """A multi-value feature keeps the values that it has."""
        if label != UNLABELLED and self._layer.values == "strings":
            etree.SubElement(element, self._layer.feature).text = xml_safe(label)
        elif label != UNLABELLED:
            element.set(self._layer.feature, xml_safe(label))

    def add_link(self, host: Element, annotation: Annotation) -> None:
        """Appends to the host's links, which are listed in place or in an array of their own."""
        owner, feature = host, self._layer.feature
        links = [reference for reference in host.get(feature, "").split() if reference != "0"]
        if links and str((array := self._xmi.resolve(links[0])).tag).endswith("}FSArray"):
            owner, feature, links = array, "elements", array.get("elements", "").split()
        owner.set(feature, " ".join([*links, self._link(annotation)]))

    def _link(self, annotation: Annotation) -> str:
        role = {"role": annotation.label} if annotation.label != UNLABELLED else {}
        target = self._reference(self._targets[annotation.position[2:]])
        return self._xmi.add(self._layer.link_type, role | {"target": target}).attrib[XMI_ID]

    def _reference(self, endpoint: Element) -> str:
        if self._copies is None:
            return endpoint.attrib[XMI_ID]
        if endpoint not in self._copies:
            self._copies[endpoint] = self._xmi.add_copy(endpoint)
        return self._copies[endpoint].attrib[XMI_ID]


def _offsets(position: Position) -> Offsets:
    return position[0], position[1]


def _by_offsets(xmi: Xmi, types: frozenset[str]) -> dict[Position, Element]:
    """Of stacked annotations the first, which is the one that INCEpTION takes."""
    return {xmi.offsets(element): element for _, element in reversed(list(xmi.select(types)))}
