"""A term list as a source."""

from collections.abc import Iterable

from msgspec.structs import replace

from recommender.documents import Annotation, Document, Suggestion
from recommender.model.lexicon import TermFinder
from recommender.model.suggesting import Prediction
from recommender.model.units import Units
from recommender.segmentation import find_tokens


class TermList:
    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._labels: dict[str, set[str]] = {}
        for term, label in entries:
            self._labels.setdefault(" ".join(units_by_rule(Document(term, (), ())).words), set()).add(label)
        self._finder = TermFinder(self._labels)

    def suggest(self, document: Document) -> Prediction:
        """A term with several labels shares its score among them."""
        units = units_by_rule(document)
        suggestions = [
            Suggestion(Annotation(units.position(first, last), label), 1 / len(self._labels[term]), "")
            for first, last, term in self._finder.find(units)
            for label in self._labels[term]
        ]
        return Prediction(suggestions, complete=True)


def units_by_rule(document: Document) -> Units:
    """Terms and text are cut alike, or "COVID-19" would match only where INCEpTION happens to cut it as we do."""
    return Units(replace(document, tokens=find_tokens(document.text)), "tokens")
