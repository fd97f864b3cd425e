"""What a source holds, for people to read and for choosing a layer."""

from collections import defaultdict
from collections.abc import Iterator

from recommender.documents import UNLABELLED, Document
from recommender.formats.sources import Source
from recommender.formats.trees import reading
from recommender.store.consensus import CURATOR
from recommender.store.copies import Stage
from recommender.uima.inventory import Inventory

ENTITIES, RELATIONS = "entities", "relations"
"""The layers of a corpus."""

_LABELS_SHOWN = 20


def take_inventory(source: Source) -> dict[str, Inventory]:
    """Of a project, the curated copies and each annotator's apart."""
    groups: dict[str, Inventory] = defaultdict(Inventory)
    for name, load, user, stage in source.items():
        stages = {Stage.IMPORTED: "all", Stage.CURATED: "curated", Stage.PREANNOTATED: "as uploaded"}
        group = groups[stages.get(stage, "being curated" if user == CURATOR else f"annotator {user}")]
        with reading(name):
            if isinstance(content := load(), Document):
                _add_document(group, content)
            else:
                group.add_cas(content)
    return dict(sorted(groups.items()))


def describe(groups: dict[str, Inventory]) -> Iterator[str]:
    for title, group in groups.items():
        yield f"{title}: {group.documents:,} document(s), {group.sentences:,} sentences, {group.tokens:,} tokens"
        for name, layer in sorted(group.layers.items()):
            yield f"  {name} ({layer.kind}): {layer.annotations:,}"
            for feature, labels in layer.features.items():
                shown = [f"{label or '(none)'} {count:,}" for label, count in labels.most_common(_LABELS_SHOWN)]
                more = [f"and {len(labels) - _LABELS_SHOWN:,} more"] if len(labels) > _LABELS_SHOWN else []
                yield f"    {feature}: {', '.join(shown + more) or 'unused'}"
            if layer.unsupported:
                yield f"    cannot be suggested: {', '.join(layer.unsupported)}"


def features_in_use(source: Source) -> dict[tuple[str, str], bool]:
    """Each feature of each layer that has annotations, and whether any of them gives it a value."""
    found: dict[tuple[str, str], bool] = defaultdict(bool)
    for group in take_inventory(source).values():
        for name, layer in group.layers.items():
            for feature, labels in layer.features.items():
                found[name, feature] |= bool(labels.keys() - {UNLABELLED})
    return dict(sorted(found.items()))


def _add_document(group: Inventory, document: Document) -> None:
    group.documents += 1
    group.sentences += len(document.sentences)
    group.tokens += len(document.tokens)
    for name, kind, annotations in ((ENTITIES, "span", document.spans), (RELATIONS, "relation", document.relations)):
        if annotations:
            layer = group.layers[name]
            layer.kind = kind
            layer.annotations += len(annotations)
            layer.features["label"].update(annotation.label for annotation in annotations)
