"""What CAS files hold: their layers, features and labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cassis.typesystem import Type

from recommender.errors import WeltError
from recommender.uima.files import CasFile
from recommender.uima.layers import SENTENCE, TOKEN, find_layer, is_relation, is_structure, own_features
from recommender.uima.reading import read_document

_BASE_TYPES = "uima."


@dataclass
class LayerCount:
    kind: str = "span"
    annotations: int = 0
    features: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    unsupported: list[str] = field(default_factory=list)
    """Features for which INCEpTION takes no suggestions."""


@dataclass
class Inventory:
    documents: int = 0
    sentences: int = 0
    tokens: int = 0
    layers: dict[str, LayerCount] = field(default_factory=lambda: defaultdict(LayerCount))
    structure: Counter[str] = field(default_factory=Counter)
    """Segments, layout and metadata, by type."""

    def add_cas(self, cas: CasFile) -> None:
        self.documents += 1
        types = {known.name: known for known in cas.type_system.get_types(built_in=True)}
        counts = Counter(name for name, _ in cas.xmi.select(cas.xmi.type_names()))
        layers = set()
        for name, count in counts.items():
            if is_structure(name):
                self.structure[name] += count
            else:
                layers.add(layer := _layer_of(types[name]).name)
                self.layers[layer].annotations += count
        self.sentences += counts[SENTENCE]
        self.tokens += counts[TOKEN]
        for name in sorted(layers):
            self.layers[name].kind = "relation" if is_relation(types[name]) else "span"
            for feature in own_features(types[name]):
                self._add_feature(cas, name, feature)

    def _add_feature(self, cas: CasFile, name: str, feature: str) -> None:
        count = self.layers[name]
        try:
            layer = find_layer(cas.type_system, name, feature)
        except WeltError:
            count.unsupported = sorted({*count.unsupported, feature})
            return
        document = read_document(cas.xmi, layer)
        count.features[feature].update(a.label for a in (document.relations if layer.relational else document.spans))


def _layer_of(annotation: Type) -> Type:
    """DKPro has a subtype for each part of speech and entity class, which INCEpTION shows as one layer."""
    while not annotation.supertype.name.startswith(_BASE_TYPES) and not is_structure(annotation.supertype.name):
        annotation = annotation.supertype
    return annotation
