"""Ortmann's FairEval: a near miss is one error of a named type, not a false positive and a false negative."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from itertools import pairwise

from recommender.documents import Annotation, Document
from trainer.measures.matching import find_mislabelled
from trainer.measures.tally import Figures

NEAR_MISSES = {
    "LE": "right boundaries, wrong label",
    "BES": "right label, too short",
    "BEL": "right label, too long",
    "BEO": "right label, shifted",
    "LBE": "wrong label and boundaries",
}
ERRORS = NEAR_MISSES | {"FP": "nothing there", "FN": "missed altogether"}
OUTCOMES = ("TP", *ERRORS)


def fair_figures(outcomes: Counter[str]) -> Figures:
    # A near miss is half an error on each side; doubling the rest keeps the counts whole.
    hits, near = 2 * outcomes["TP"], sum(outcomes[name] for name in NEAR_MISSES)
    suggested, annotated = hits + 2 * outcomes["FP"] + near, hits + 2 * outcomes["FN"] + near
    return Figures.of(right=hits, suggested=suggested, found=hits, annotated=annotated)


@dataclass(eq=False)
class _Span:
    annotation: Annotation
    unused: set[int]
    """Its tokens that it shares with no partner yet."""
    is_matched: bool = False


class _Side:
    """The gold or the predicted spans, shortest first, and indexed by token to keep a long document linear."""

    def __init__(self, annotations: Iterable[Annotation], token_begins: list[int]) -> None:
        spans = (
            _Span(a, set(range(bisect_left(token_begins, a.begin), bisect_left(token_begins, a.end))))
            for a in annotations
        )
        self.spans = sorted(spans, key=lambda span: (len(span.unused), span.annotation))
        self._at_token = defaultdict(list)
        for span in self.spans:
            for token in span.unused:
                self._at_token[token].append(span)

    def unmatched(self) -> list[_Span]:
        return [span for span in self.spans if not span.is_matched]

    def match(self, seekers: "_Side", *, same_label: bool, again: bool) -> Iterator[tuple[Annotation, Annotation]]:
        """Gives each unmatched seeker the span that shares most tokens: a free one or, `again`, a matched one."""
        for seeker in seekers.unmatched():
            shared = Counter(
                span
                for token in seeker.unused
                for span in self._at_token[token]
                if token in span.unused
                and span.is_matched == again
                and (span.annotation.label == seeker.annotation.label) == same_label
            )
            if shared:
                partner = min(shared, key=lambda span: (-shared[span], len(span.unused), span.annotation))
                used = seeker.unused & partner.unused
                for span in (seeker, partner):
                    span.unused -= used
                    span.is_matched = True
                yield seeker.annotation, partner.annotation


def classify(document: Document, gold: Set[Annotation], predicted: Set[Annotation]) -> Iterator[tuple[str, str]]:
    """Each outcome, with the label that it counts for: the gold one, except for a false positive."""
    yield from (("TP", span.label) for span in gold & predicted)
    mislabelled = find_mislabelled(gold, predicted)
    yield from (("LE", span.label) for span in mislabelled)
    token_begins = _token_begins(document, gold ^ predicted)
    missed = _Side(gold - predicted - set(mislabelled), token_begins)
    guesses = _Side(predicted - gold - set(mislabelled.values()), token_begins)
    for same_label in (True, False):
        pairs = [
            *guesses.match(missed, same_label=same_label, again=False),
            *guesses.match(missed, same_label=same_label, again=True),
            *((wanted, guess) for guess, wanted in missed.match(guesses, same_label=same_label, again=True)),
        ]
        yield from ((_boundary_error(wanted, guess) if same_label else "LBE", wanted.label) for wanted, guess in pairs)
    yield from (("FN", span.annotation.label) for span in missed.unmatched())
    yield from (("FP", span.annotation.label) for span in guesses.unmatched())


def _token_begins(document: Document, spans: Set[Annotation]) -> list[int]:
    """A boundary inside a token cuts it in two, so spans share a token only where they share characters."""
    cuts = {begin for begin, _ in document.tokens} | {offset for span in spans for offset in span.position}
    return [begin for begin, end in pairwise(sorted(cuts)) if not document.text[begin:end].isspace()]


def _boundary_error(wanted: Annotation, guess: Annotation) -> str:
    if wanted.begin <= guess.begin and guess.end <= wanted.end:
        return "BES"
    return "BEL" if guess.begin <= wanted.begin and wanted.end <= guess.end else "BEO"
