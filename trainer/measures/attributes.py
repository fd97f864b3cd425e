"""ConNER's attributes of tokens, entities and documents, and the buckets that they fall into."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple, Self

from msgspec import Struct

from recommender.documents import Annotation, Document, Offsets
from recommender.segmentation import find_tokens
from trainer.measures.tally import Tally


class Attribute(NamedTuple):
    meaning: str
    edges: tuple[int, ...]
    """The highest value of each bucket but the last."""
    is_percent: bool = False

    @property
    def buckets(self) -> list[str]:
        unit, step = ("%", 0) if self.is_percent else ("", 1)
        lows = [step, *(edge + step for edge in self.edges[:-1])]
        ranges = [f"{low}-{high}" if low < high else str(high) for low, high in zip(lows, self.edges, strict=True)]
        return [name + unit for name in (*ranges, f"over {self.edges[-1]}")]


ATTRIBUTES = {
    "eLen": Attribute("Tokens in the entity", (1, 2, 3, 4)),
    "eFre": Attribute("Times the entity's text is an entity in training", (0, 2, 10, 100)),
    "eCon": Attribute("Share of the text's uses in training with this label", (0, 25, 50, 75, 95), is_percent=True),
    "tLen": Attribute("Characters in the token", (2, 5, 8, 12)),
    "tFre": Attribute("Times the token occurs in training", (0, 2, 10, 100)),
    "tCon": Attribute("Share of the token's uses in training with this label", (0, 25, 50, 75, 95), is_percent=True),
    "dLen": Attribute("Tokens in the document", (25, 100, 250, 1000)),
    "eDen": Attribute("Share of the document's tokens in entities", (5, 10, 20, 40), is_percent=True),
    "oDen": Attribute("Share of the document's tokens unseen in training", (0, 2, 5, 10, 20), is_percent=True),
}


class TrainingCounts(Struct, frozen=True):
    """How often strings occur in a training set, with their case."""

    tokens: dict[str, int]
    labelled_tokens: dict[str, dict[str, int]]
    """By token, then by the label of an entity that it lies in."""
    entities: dict[str, dict[str, int]]
    """By text, then by label."""
    entity_texts: dict[str, int]
    """Occurrences of each entity's text, whether annotated or not."""

    @classmethod
    def of(cls, documents: Iterable[Document]) -> Self:
        documents = list(documents)
        tokens = Counter(document.quote(token) for document in documents for token in document.tokens)
        entities = _count_by_text((document, set(document.spans)) for document in documents)
        labelled = _count_by_text((document, _labelled_tokens(document, document.spans)) for document in documents)
        return cls(dict(tokens), labelled, entities, dict(Counter(_occurrences(entities, documents))))


def _count_by_text(annotated: Iterable[tuple[Document, Set[Annotation]]]) -> dict[str, dict[str, int]]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for document, spans in annotated:
        for position, label in sorted(spans):
            counts[document.quote(position)][label] += 1
    return {text: dict(labels) for text, labels in counts.items()}


def _occurrences(counted: dict[str, dict[str, int]], documents: Iterable[Document]) -> Iterator[str]:
    """A text occurs where it is annotated, and wherever it stands as whole words."""
    lengths_by_first_word = defaultdict(set)
    for text in counted:
        for begin, end in find_tokens(text)[:1]:
            lengths_by_first_word[text[begin:end]].add(len(text))
    for document in documents:
        words = find_tokens(document.text)
        ends = {end for _, end in words}
        places = {span.position for span in document.spans} | {
            (begin, begin + length)
            for begin, end in words
            for length in lengths_by_first_word.get(document.text[begin:end], ())
            if begin + length in ends
        }
        yield from (text for text in map(document.quote, places) if text in counted)


def _tokens_in(document: Document, span: Annotation) -> tuple[Offsets, ...]:
    """Including those that it covers only in part."""
    first = bisect_right(document.tokens, span.begin, key=lambda token: token[1])
    return document.tokens[first : bisect_left(document.tokens, span.end, key=lambda token: token[0])]


def _labelled_tokens(document: Document, spans: Iterable[Annotation]) -> set[Annotation]:
    return {Annotation(token, span.label) for span in spans for token in _tokens_in(document, span)}


def _percent(part: int, whole: int) -> float:
    return 100 * part / max(whole, 1)


class AttributeTallies:
    """For each attribute, a tally whose labels are its buckets."""

    def __init__(self, training: TrainingCounts) -> None:
        self._training = training
        self._buckets = {name: attribute.buckets for name, attribute in ATTRIBUTES.items()}
        self.tallies = {name: Tally() for name in ATTRIBUTES}

    def add(self, document: Document, gold: Set[Annotation], predicted: Set[Annotation]) -> None:
        gold_tokens, predicted_tokens = _labelled_tokens(document, gold), _labelled_tokens(document, predicted)
        of_document = self._of_document(document, gold_tokens)
        for span in gold | predicted:
            self._count(self._of_entity(document, span) | of_document, span in gold, span in predicted)
        for token in gold_tokens | predicted_tokens:
            self._count(self._of_token(document, token), token in gold_tokens, token in predicted_tokens)

    def _count(self, values: dict[str, float], is_annotated: bool, is_suggested: bool) -> None:
        for name, value in values.items():
            tally, bucket = self.tallies[name], self._buckets[name][bisect_left(ATTRIBUTES[name].edges, value)]
            tally.annotated[bucket] += is_annotated
            tally.suggested[bucket] += is_suggested
            tally.right[bucket] += is_annotated and is_suggested

    def _of_document(self, document: Document, gold_tokens: Set[Annotation]) -> dict[str, float]:
        length = len(document.tokens)
        in_entities = len({token.position for token in gold_tokens})
        unseen = sum(document.quote(token) not in self._training.tokens for token in document.tokens)
        return {"dLen": length, "eDen": _percent(in_entities, length), "oDen": _percent(unseen, length)}

    def _of_entity(self, document: Document, span: Annotation) -> dict[str, float]:
        text = document.quote(span.position)
        labels = self._training.entities.get(text, {})
        return {
            "eLen": len(_tokens_in(document, span)),
            "eFre": sum(labels.values()),
            "eCon": _percent(labels.get(span.label, 0), self._training.entity_texts.get(text, 0)),
        }

    def _of_token(self, document: Document, token: Annotation) -> dict[str, float]:
        text = document.quote(token.position)
        uses, labels = self._training.tokens.get(text, 0), self._training.labelled_tokens.get(text, {})
        return {"tLen": len(text), "tFre": uses, "tCon": _percent(labels.get(token.label, 0), uses)}
