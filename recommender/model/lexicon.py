"""The strings that people annotated or rejected."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count

from msgspec import Struct, field

from recommender.documents import Position
from recommender.model.casing import Case, compute_case_factor
from recommender.model.units import Units

_REJECTIONS_TO_BAN = 3


class Entry(Struct, array_like=True):
    labels: dict[str, int]
    annotated: int = 0
    passed_over: float = 0
    """Occurrences in read text that nobody annotated, each discounted by the chance that it was merely left out."""
    case_counts: list[int] = field(default_factory=lambda: [0] * len(Case))

    @property
    def reliability(self) -> float:
        """The share of its occurrences that are annotated, pulled towards 0 while they are few."""
        return self.annotated / (self.annotated + self.passed_over + 0.5)


class Lexicon(Struct):
    terms: dict[str, Entry] = {}
    rejections: dict[str, dict[str, int]] = {}
    """For each term, or pair of terms, and label: how much more often it was rejected than annotated."""
    repeat_rate: float = 0.8
    """How often another occurrence of an annotated term, in the same document, is annotated alike."""
    case_counts: dict[str, list[int]] = {}
    """For each label, how many of its spans start in each `Case`."""

    def add_annotation(self, term: str, labels: Sequence[str], case: Case) -> None:
        entry = self.terms.setdefault(term, Entry({}))
        entry.annotated += 1
        entry.case_counts[case] += 1
        for label in labels:
            entry.labels[label] = entry.labels.get(label, 0) + 1
            self.case_counts.setdefault(label, [0] * len(Case))[case] += 1

    def get_case_factor(self, term: str, case: Case) -> float:
        """Return `compute_case_factor` for an occurrence of a known `term`, under the likeliest of its labels."""
        entry = self.terms[term]
        label_counts = (self.case_counts[label] for label in entry.labels if label in self.case_counts)
        return max((compute_case_factor(case, entry.case_counts, counts) for counts in label_counts), default=1.0)

    def bans(self, term: str, label: str) -> bool:
        return self.rejections.get(term, {}).get(label, 0) >= _REJECTIONS_TO_BAN


class TermFinder:
    def __init__(self, terms: Iterable[str]) -> None:
        self._terms = set(terms)
        self._prefixes = {term[:end] for term in self._terms for end in range(min(len(term), 200)) if term[end] == " "}
        self._openings = self._terms | self._prefixes

    def find(self, units: Units) -> Iterator[tuple[int, int, str]]:
        """Every occurrence within a sentence, as its first and last unit and its term."""
        words, sentence = units.words, units.sentence.tolist()
        for first in compress(count(), map(self._openings.__contains__, words)):
            last, term = first, words[first]
            while True:
                if term in self._terms:
                    yield first, last, term
                last += 1
                if term not in self._prefixes or last == len(words) or sentence[last] != sentence[first]:
                    break
                term += " " + words[last]


def terms_at(units: Units, positions: Sequence[Position]) -> list[str]:
    """The term of each span, or the two terms of each pair."""
    rows = units.rows(positions, len(positions[0])).tolist() if positions else []
    return ["\t".join(units.term(*row[at : at + 2]) for at in range(0, len(row), 2)) for row in rows]
