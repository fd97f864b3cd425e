"""Chooses which annotations of a corpus an import reads for a task, since a corpus has no layer or feature names."""

import re
from collections.abc import Set
from contextlib import suppress
from itertools import islice

from recommender.documents import UNLABELLED, Document
from recommender.errors import WeltError
from recommender.formats.inspecting import ENTITIES, RELATIONS
from recommender.formats.jsonl import CONCEPT
from recommender.formats.sources import Source
from recommender.formats.vocabulary import is_identifier

_RELATION_LAYER_NAME = re.compile(r"(.*\.)?(Relations?|Dependency)")
"""INCEpTION's built-in relation layers, and custom ones of the same name."""
_CONCEPT_FEATURE_NAME = re.compile(r"(?i:.*concept.*|(.*_)?(identifier|id|iri|uri|cui))|.*[a-z](Id|ID)")
_SAMPLE_SIZE = 200


def infer_corpus_layer(layer_name: str) -> str:
    """For a new task. Under any other name, the relations are stored too, until INCEpTION reports the layer's kind."""
    return RELATIONS if _RELATION_LAYER_NAME.fullmatch(layer_name) else ENTITIES


def infer_corpus_feature(source: Source, feature_name: str, task_labels: Set[str] = frozenset()) -> str | None:
    """`concept` if the span task's feature holds concepts, and None for the corpus's default labels."""
    is_concept_feature = bool(_CONCEPT_FEATURE_NAME.fullmatch(feature_name))
    if not (is_concept_feature or task_labels):
        return None
    labels, concepts = _sample_labels(source, None), set[str]()
    with suppress(WeltError):  # CoNLL and token-level datasets have no such field.
        concepts = _sample_labels(source, CONCEPT)
    if concepts and (is_concept_feature or len(concepts & task_labels) > len(labels & task_labels)):
        return CONCEPT
    # `welt export` writes a concept task's identifiers as labels.
    if is_concept_feature and 2 * sum(map(is_identifier, labels)) < len(labels):
        raise WeltError(
            f"The feature {feature_name!r} holds concepts, but {source.location} has only labels such as "
            f"{min(labels)!r}; choose the task with that feature's labels, or name what to read with --from-feature "
            "(`label`, `concept` or a column)."
        )
    return None


def _sample_labels(source: Source, feature: str | None) -> set[str]:
    contents = (item.load() for item in islice(source.items(feature), _SAMPLE_SIZE))
    return {label for content in contents if isinstance(content, Document) for _, label in content.spans} - {UNLABELLED}
