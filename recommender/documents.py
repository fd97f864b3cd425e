"""The plain data that everything shares. Offsets count code points, and ends are exclusive."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

Offsets = tuple[int, int]

Position = tuple[int, ...]
"""`(begin, end)` of a span, or `(source begin, source end, target begin, target end)` of a relation."""

UNLABELLED = ""
UNLABELLED_NAME = "(unlabelled)"
"""What people are shown in its place."""

_BYTES_PER_OFFSETS, _BYTES_PER_ANNOTATION, _BYTES_BESIDES = 130, 300, 2000


class Annotation(NamedTuple):
    """One label at one position. Stacked annotations and multi-value features repeat the position."""

    position: Position
    label: str

    @property
    def begin(self) -> int:
        return min(self.position)

    @property
    def end(self) -> int:
        return max(self.position)


class Suggestion(NamedTuple):
    annotation: Annotation
    score: float
    """The probability that the annotation is right."""
    explanation: str


OutputSource = Literal["suggestions", "welt predict"]


class ModelOutput(Struct, frozen=True):
    """What one of our models predicted for one text, at one time."""

    source: OutputSource
    predictions: tuple[tuple[Annotation, float], ...]
    """Each with its score."""
    existing: tuple[Annotation, ...] = ()
    """The annotations that the document already had."""
    is_relation: bool = False


class Reviewed(NamedTuple):
    """What the annotators of a merged document have been through, which their annotations alone no longer show."""

    regions: tuple[Offsets, ...]
    """Read by some annotator for each label that is not pending."""
    pending_labels: tuple[str, ...]


class Document(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """A text with the annotations of one task. In a relation task, `spans` are the possible endpoints."""

    text: str
    sentences: tuple[Offsets, ...]
    tokens: tuple[Offsets, ...]
    spans: tuple[Annotation, ...] = ()
    relations: tuple[Annotation, ...] = ()
    complete: bool = False
    """Someone vouches for the whole text, so whatever is not annotated is a negative."""
    in_hand: bool = False
    """Someone is working on it now, in whatever order, so a gap may just be their next click."""
    rejected: tuple[Annotation, ...] = ()
    """Suggestions that a person turned down."""
    disputed: tuple[Annotation, ...] = ()
    """Annotations on which the annotators are split. They count as neither right nor wrong."""
    model_outputs: tuple[ModelOutput, ...] = ()
    """The record that `welt predict` left in the file that this was read from. It is never stored with a copy."""
    accepted: tuple[Annotation, ...] = ()
    """Suggestions that its annotator accepted by hand, by INCEpTION's learning records. Never stored either."""
    reviewed_spans: Reviewed | None = None
    reviewed_relations: Reviewed | None = None
    """Both are set by the vote, on an incomplete document in which some annotator was thorough."""

    @property
    def footprint(self) -> int:
        """Roughly its bytes in memory, for bounding the caches that hold it."""
        annotations = len(self.spans) + len(self.relations) + len(self.rejected) + len(self.disputed)
        offsets = len(self.tokens) + len(self.sentences)
        return _BYTES_BESIDES + 2 * len(self.text) + _BYTES_PER_OFFSETS * offsets + _BYTES_PER_ANNOTATION * annotations

    def strip_provenance(self) -> "Document":
        """Without the fields that only tell the store where its annotations come from."""
        return replace(self, model_outputs=(), accepted=())

    def quote(self, position: Position) -> str:
        """The text of a span, or of a relation's two ends."""
        return " → ".join(self.text[begin:end] for begin, end in zip(position[::2], position[1::2], strict=True))


def in_text_order(relation: Position) -> Position:
    """The same for both directions, as a symmetric relation needs."""
    return min(relation, relation[2:] + relation[:2])


def labels_by_position(annotations: Iterable[Annotation]) -> dict[Position, tuple[str, ...]]:
    """The sorted labels at each annotated position; none where it is only unlabelled."""
    found: dict[Position, set[str]] = {}
    for position, label in annotations:
        found.setdefault(position, set()).add(label)
    return {position: tuple(sorted(labels - {UNLABELLED})) for position, labels in found.items()}
