"""Whether a change can be learned on top of a task's head, and when that head should be trained from scratch again."""

from collections.abc import Mapping
from typing import NamedTuple

from recommender.documents import Annotation, Document
from recommender.model.model import Model
from trainer.lessons.lesson import Lesson

_GROWTH, _REFRESHES = 1.25, 20
"""Past either, a head from scratch is due. Past twice as much, it is waited for."""
_MOST_LOST, _MOST_LOST_SHARE = 3, 0.05
"""A correction or two. Whoever removes more waits for a head that has never seen it."""

Changes = Mapping[Document, tuple[Annotation, ...]]
"""The documents that are new or edited, each with the annotations that it has lost."""


class Taught(NamedTuple):
    """What a task's current head has seen."""

    model: Model
    encoder: tuple[str, int | None]
    documents: dict[str, Document] | None
    """None if the head was read from its file."""
    annotations: int
    annotations_at_fit: int
    refreshes: int = 0
    interim: bool = False

    def changes(self, lesson: Lesson, documents: dict[str, Document], annotations: int) -> Changes | None:
        """None if they are too great to be learned on top."""
        card, wanted = self.model.card, (lesson.shape, lesson.classes, lesson.geometry.level)
        if (
            (card.shape, card.classes, card.geometry.level) != wanted
            or annotations > min(_GROWTH * self.annotations, _GROWTH**2 * self.annotations_at_fit)
            or self.refreshes >= 2 * _REFRESHES
        ):
            return None
        most_lost = min(_MOST_LOST, _MOST_LOST_SHARE * annotations)
        if self.documents is None:
            in_hand = {document: () for document in documents.values() if document.in_hand}
            return in_hand if in_hand and 0 < abs(self.annotations - annotations) <= most_lost else None
        lost = self._lost(documents)
        if sum(map(len, lost.values())) > most_lost:
            return None
        return {new: lost.get(name, ()) for name, new in documents.items() if new != self.documents.get(name)}

    def refreshed(self, model: Model, documents: dict[str, Document], annotations: int) -> "Taught":
        """Only a head from scratch has surely unlearned what was removed, and it also keeps drift small."""
        interim = (
            self.interim
            or self.documents is None
            or any(self._lost(documents).values())
            or self.refreshes + 1 >= _REFRESHES
            or annotations > _GROWTH * self.annotations_at_fit
        )
        return Taught(model, self.encoder, documents, annotations, self.annotations_at_fit, self.refreshes + 1, interim)

    def _lost(self, documents: dict[str, Document]) -> dict[str, tuple[Annotation, ...]]:
        card, lost = self.model.card, {}
        for name, old in (self.documents or {}).items():
            if (new := documents.get(name)) != old:
                kept = set(card.shape.annotations(new)) if new and new.text == old.text else set()
                # Making a span and labelling it are two clicks, and the first taught nothing.
                lost[name] = tuple(
                    a for a in card.shape.annotations(old) if a not in kept and (a.label or () in card.classes)
                )
        return lost
