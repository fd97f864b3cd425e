"""What a type system says about the layer and feature that a task is about."""

import warnings
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from typing import Literal

from cassis import TypeSystem, load_typesystem
from cassis.typesystem import Feature, Type

from recommender.errors import WeltError
from recommender.uima.xmi import parse_xml

TOKEN = "de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Token"
SENTENCE = "de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Sentence"
PREDICTED = "inception_internal_predicted"
SOURCE, TARGET = "Governor", "Dependent"

_ANNOTATION = "uima.tcas.Annotation"
_RECOMMENDER_SUFFIXES = ("_score", "_score_explanation", "_auto_accept", "_correction", "_correction_explanation")
_STRUCTURE = (
    "uima.",
    "org.dkpro.core.api.",
    "de.tudarmstadt.ukp.clarin.webanno.api.type.",
    "de.tudarmstadt.ukp.inception.",
    "de.tudarmstadt.ukp.dkpro.core.api.metadata.",
    "de.tudarmstadt.ukp.dkpro.core.api.segmentation.",
    "de.tudarmstadt.ukp.dkpro.core.api.structure.",
)

Kind = Literal["span", "relation", "link"]
Values = Literal["string", "strings", "boolean"]


@dataclass(frozen=True)
class Layer:
    """One feature of one layer. Each set of types includes subtypes."""

    name: str
    feature: str
    kind: Kind
    values: Values
    types: frozenset[str]
    features: frozenset[str]
    """Every feature of the layer, including those that INCEpTION adds for suggestions."""
    tokens: frozenset[str]
    sentences: frozenset[str]
    sources: frozenset[str]
    targets: frozenset[str]
    endpoint_features: dict[str, tuple[str, ...]] = field(hash=False)
    """For each type of endpoint, the string features that say what it is."""
    link_type: str

    @property
    def relational(self) -> bool:
        return self.kind != "span"


@lru_cache(maxsize=16)
def read_type_system(xml: bytes) -> TypeSystem:
    """Cached, since a project sends the same 100 kB or more with every request."""
    parse_xml(xml, "type system")
    try:
        with warnings.catch_warnings(action="ignore"):  # About features called `type` or `self`.
            type_system = load_typesystem(BytesIO(xml))
        for known in type_system.get_types():
            if not all(feature.name and feature.rangeType.name for feature in known.features):
                raise ValueError("A feature has no name.")
        return type_system
    except Exception as error:  # cassis validates nothing, so a bad file can raise anything.
        raise WeltError("The type system is not a valid UIMA type system; send one that INCEpTION wrote.") from error


def own_features(layer: Type) -> dict[str, Feature]:
    """The features that annotators fill in, by the names that they have in XMI."""
    named = {{"type_": "type", "self_": "self"}.get(f.name, f.name): f for f in layer.all_features}
    added = {name + suffix for name in named for suffix in _RECOMMENDER_SUFFIXES}
    hidden = added | {"sofa", "begin", "end", PREDICTED, SOURCE, TARGET}
    return {name: feature for name, feature in named.items() if name not in hidden}


def is_relation(layer: Type) -> bool:
    return {SOURCE, TARGET} <= {feature.name for feature in layer.all_features}


def is_structure(type_name: str) -> bool:
    """Whether a type describes the document (segments, layout, metadata) and is not someone's annotation."""
    return type_name.startswith(_STRUCTURE)


@lru_cache(maxsize=128)
def find_layer(type_system: TypeSystem, name: str, feature: str) -> Layer:
    """Raises `WeltError` unless INCEpTION can take suggestions for this feature."""
    types = {known.name: known for known in type_system.get_types(built_in=True)}
    if name not in types:
        raise WeltError(f"The type system has no layer {name!r}; check the recommender's layer in INCEpTION.")
    layer = types[name]
    if not type_system.is_instance_of(name, _ANNOTATION):
        raise WeltError(f"Layer {name!r} is not attached to text; choose a span or relation layer.")
    features = own_features(layer)
    if feature not in features:
        raise WeltError(
            f"Layer {name!r} has no feature {feature!r}; choose one of its own ({', '.join(features) or 'none'})."
        )

    def family(type_name: str) -> frozenset[str]:
        return frozenset(t.name for t in types[type_name].descendants) if type_name in types else frozenset()

    def endpoints(owner: Type, end: str) -> frozenset[str]:
        attached = owner.get_feature(end).rangeType.name
        if attached != _ANNOTATION:
            return family(attached)
        return frozenset(t for t in family(attached) if not is_structure(t) and not is_relation(types[t]))

    kind: Kind = "span"
    values = _value_kind(type_system, features[feature])
    sources = targets = frozenset[str]()
    # cassis leaves a feature with a bare stand-in for its element type, so the real one is looked up by name.
    link = types.get(getattr(features[feature].elementType, "name", ""))
    if is_relation(layer):
        kind, sources, targets = "relation", endpoints(layer, SOURCE), endpoints(layer, TARGET)
    elif link is not None and link.get_feature("role") and link.get_feature("target"):
        kind, values, sources, targets = "link", "string", family(name), endpoints(link, "target")
    if values is None or (kind, values) == ("relation", "boolean"):
        raise WeltError(
            f"INCEpTION takes no suggestions for {feature!r}, a {features[feature].rangeType.short_name} feature of a "
            f"{kind} layer; choose a string, concept or multi-value feature, or a span's boolean or link feature."
        )
    return Layer(
        name=name,
        feature=feature,
        kind=kind,
        values=values,
        types=family(name),
        features=frozenset(f.name for f in layer.all_features),
        tokens=family(TOKEN),
        sentences=family(SENTENCE),
        sources=sources,
        targets=targets,
        endpoint_features={
            end: tuple(n for n, f in own_features(types[end]).items() if _value_kind(type_system, f) == "string")
            for end in sources | targets
        },
        link_type=link.name if link and kind == "link" else "",
    )


def _value_kind(type_system: TypeSystem, feature: Feature) -> Values | None:
    if type_system.is_instance_of(feature.rangeType.name, "uima.cas.String"):
        return "string"
    kinds: dict[str, Values] = {"uima.cas.StringArray": "strings", "uima.cas.Boolean": "boolean"}
    return kinds.get(feature.rangeType.name)
