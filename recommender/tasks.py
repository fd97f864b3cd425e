"""A task is one feature of one layer in one project, behind one endpoint."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from recommender.documents import Annotation, Document

Anchoring = Literal["characters", "singleToken", "tokens", "sentences"]

SUFFIX = "[a-z0-9-]{1,40}"
ENDPOINT = re.compile(f"(team|personal)(-{SUFFIX})?")
"""A suffix keeps apart INCEpTION instances, whose project and document ids collide."""


def is_personal(endpoint: str) -> bool:
    return endpoint.startswith("personal")


def instance_of(endpoint: str) -> str:
    return endpoint.partition("-")[2]


def names_layer(given: str, layer: str) -> bool:
    """A layer may go by the end of its name, as Span for custom.Span."""
    return f".{layer}".endswith(f".{given}")


class TaskKey(Struct, frozen=True):
    endpoint: str
    project: int
    layer: str
    feature: str
    owner: str = ""
    """The annotator, behind a personal endpoint."""

    def __str__(self) -> str:
        owner = f" of {self.owner!r}" if self.owner else ""
        return f"{self.endpoint}, project {self.project}, {self.layer}.{self.feature}{owner}"


class Shape(Struct, frozen=True):
    """What a task's annotations may look like."""

    relational: bool = False
    """True for relation layers and link features, which join two existing spans."""
    anchoring: Anchoring = "tokens"
    cross_sentence: bool = False

    def annotations(self, document: Document) -> tuple[Annotation, ...]:
        """The annotations that the task learns and suggests."""
        return document.relations if self.relational else document.spans

    def with_annotations(self, document: Document, annotations: Iterable[Annotation]) -> Document:
        ordered = tuple(sorted(annotations))
        return replace(document, relations=ordered) if self.relational else replace(document, spans=ordered)
