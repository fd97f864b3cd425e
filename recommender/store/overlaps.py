"""Finds the annotations that overlap an annotation."""

from collections.abc import Iterable

from recommender.documents import Annotation, Position


class OverlapIndex:
    """Annotations, indexed by the characters of each span, or of each relation's source."""

    def __init__(self, annotations: Iterable[Annotation]) -> None:
        self.annotations = set(annotations)
        self._at: dict[int, list[Annotation]] = {}
        for annotation in self.annotations:
            for offset in _characters(annotation.position[:2]):
                self._at.setdefault(offset, []).append(annotation)

    def rivals(self, annotation: Annotation) -> set[Annotation]:
        """The spans that overlap this span, or the relations whose ends overlap this one's."""
        near = {other for offset in _characters(annotation.position[:2]) for other in self._at.get(offset, ())}
        target = set(_characters(annotation.position[-2:]))
        return {other for other in near if not target.isdisjoint(_characters(other.position[-2:]))}


def _characters(offsets: Position) -> range:
    """An empty span counts as the character after it."""
    return range(offsets[0], max(offsets[1], offsets[0] + 1))
