"""Adds a starting point's suggestions to a task's own, which always win."""

from collections.abc import Iterable, Iterator, Sequence, Set

from recommender.coverage import Coverage
from recommender.day_one.labels import translate
from recommender.day_one.point import StartingPoint
from recommender.day_one.terms import units_by_rule
from recommender.documents import UNLABELLED, Annotation, Document, Position, Suggestion, labels_by_position
from recommender.model.lexicon import terms_at
from recommender.model.model import USUAL_CUT
from recommender.model.suggesting import Proposal, from_memory, without_clashes
from recommender.model.units import Units
from recommender.tasks import Shape


class TermVerdicts:
    """What the project's people said of each term, or pair of terms. Rejections can come before any model."""

    def __init__(self, documents: Iterable[Document], shape: Shape) -> None:
        self._annotated: dict[str, set[str]] = {}
        self._rejected: set[tuple[str, str]] = set()
        for document in documents:
            for term, label in _named(document, [a for a in shape.annotations(document) if a.label != UNLABELLED]):
                self._annotated.setdefault(term, set()).add(label)
            self._rejected.update(_named(document, document.rejected))
        self.labels = {label for labels in self._annotated.values() for label in labels}

    def allow(self, term: str, label: str) -> bool:
        return label in self._annotated[term] if term in self._annotated else (term, label) not in self._rejected


def blend(
    own: list[Suggestion],
    offered: list[Suggestion],
    document: Document,
    shape: Shape,
    *,
    point: StartingPoint,
    trust: float,
    verdicts: TermVerdicts,
    tagset: Set[str] | None = None,
    version: int = 0,
) -> list[Suggestion]:
    names = translate({s.annotation.label for s in offered}, point.label_map, tagset or verdicts.labels)
    existing = labels_by_position(shape.annotations(document))
    decided = {position for position, labels in existing.items() if labels} | {s.annotation.position for s in own}
    occupied = Coverage(() if shape.relational else ((min(p), max(p)) for p in decided | existing.keys()))

    def is_open(position: Position) -> bool:
        """An unlabelled annotation still takes a label."""
        return position not in decided and (position in existing or not occupied.overlaps(min(position), max(position)))

    scores: dict[Annotation, float] = {}
    for (position, label), score, _ in _anchored(offered, document, shape):
        if label in names and (tagset is None or names[label] in tagset) and is_open(position):
            annotation = Annotation(position, names[label])
            scores[annotation] = max(scores.get(annotation, 0), trust * score)

    found: dict[Position, list[Suggestion]] = {}
    for ((position, label), score), (term, _) in zip(scores.items(), _named(document, list(scores)), strict=True):
        if score >= USUAL_CUT and verdicts.allow(term, label):
            proposal = from_memory(position, [label], score, f"from {point.name}", version)
            found.setdefault(position, []).extend(proposal.suggestions)
    proposals = [Proposal(min(trust, sum(s.score for s in group)), at, group) for at, group in found.items()]
    if not shape.relational:
        # Of "liver" and "liver injury" in a list, the longer is meant. A task's model nests only if its project does.
        proposals = without_clashes(proposals, (), len(document.text), nested=point.kind in ("task", "folder"))
    return sorted(own + [suggestion for proposal in proposals for suggestion in proposal.suggestions])


def _anchored(offered: list[Suggestion], document: Document, shape: Shape) -> Iterator[Suggestion]:
    """Those that the layer can hold. On a layer of sentences, a span stands for its sentence."""
    anchoring = "characters" if shape.relational else shape.anchoring  # A relation's ends are anchored already.
    units = Units(document, "tokens" if anchoring == "singleToken" else anchoring)
    rows = units.rows([(s.annotation.begin, s.annotation.end) for s in offered], 2).tolist()
    for suggestion, (first, last) in zip(offered, rows, strict=True):
        if first > last or (not shape.cross_sentence and units.sentence[first] != units.sentence[last]):
            continue
        whole = suggestion.annotation._replace(position=units.position(first, last))
        if anchoring == "sentences":
            yield suggestion._replace(annotation=whole)
        elif anchoring == "characters" or (whole == suggestion.annotation and (anchoring == "tokens" or first == last)):
            yield suggestion


def _named(document: Document, annotations: Sequence[Annotation]) -> Iterator[tuple[str, str]]:
    # A copy that holds only rejections has no tokens of its own.
    terms = terms_at(units_by_rule(document), [a.position for a in annotations]) if annotations else []
    return zip(terms, (a.label for a in annotations), strict=True)
