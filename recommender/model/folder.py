"""A model that `welt train` left in a folder."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from recommender.documents import Document
from recommender.grouping import in_groups
from recommender.model.bulk import read_ahead
from recommender.model.description import OWN_HEADS, TUNED_ENCODER, Description
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.tuned import load_frozen
from recommender.model.model import Model
from recommender.model.published.model import PublishedModel
from recommender.model.published.suggesting import suggest_published
from recommender.model.suggesting import Prediction, suggest
from recommender.store.cache import BlobCache, scratch_cache
from recommender.tasks import Shape


class TrainedModel:
    def __init__(
        self, folder: Path, encoder: FrozenEncoder, published: PublishedModel | None, own: Iterable[Model]
    ) -> None:
        self.folder, self.description, self.encoder = folder, Description.read(folder), encoder
        self._published, self._own = published, {model.card.shape.relational: model for model in own}

    @classmethod
    def load(cls, folder: str | Path, cache: BlobCache | None = None) -> "TrainedModel":
        description = Description.read(folder := Path(folder))
        encoder = load_frozen(description.encoder, folder / TUNED_ENCODER, cache or scratch_cache())
        return cls(folder, encoder, encoder.published, (Model.load(folder / name) for name in description.own_heads))

    def labels(self, *, relational: bool) -> list[str]:
        if self._published:
            return list(self._published.labels(relational=relational))
        return self._own[relational].labels if relational in self._own else []

    @property
    def shapes(self) -> list[Shape]:
        """That of spans, then that of relations if it has learned any."""
        return [Shape(relational) for relational in (False, True) if self.labels(relational=relational)]

    def suggest(self, document: Document, shape: Shape, out_of_time: Callable[[], bool] = lambda: False) -> Prediction:
        """Spans, or relations between the document's spans."""
        if self._published:
            return suggest_published(self._published, self.encoder, document, shape, out_of_time)
        cut = self.description.own_heads[OWN_HEADS[shape.relational]]
        return suggest(self._own[shape.relational], self.encoder, document, threshold=cut, out_of_time=out_of_time)

    def annotate(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Each document with the model's spans and relations in place of its own."""
        for some in in_groups(documents, lambda document: document):
            read_ahead(self.encoder, some)
            for document in some:
                result = Document(document.text, document.sentences, document.tokens, complete=True)
                for shape in self.shapes:
                    found = self.suggest(result, shape).suggestions
                    result = shape.with_annotations(result, (suggestion.annotation for suggestion in found))
                yield result
