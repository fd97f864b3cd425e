"""Counts by label, and the precision, recall and F1 that follow from them."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from msgspec import Struct


class Figures(Struct, frozen=True):
    """In percent. A share of nothing is 0."""

    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, *, right: int, suggested: int, found: int, annotated: int) -> Self:
        """`right` of the suggestions are hits, and `found` of the annotations."""
        # One division of whole numbers, so that scores which are equal in theory are equal as floats.
        f1 = 200 * right * found / max(right * annotated + found * suggested, 1)
        return cls(100 * right / max(suggested, 1), 100 * found / max(annotated, 1), f1)

    def rounded(self) -> "Figures":
        return Figures(round(self.precision, 2), round(self.recall, 2), round(self.f1, 2))


@dataclass
class Tally:
    """Counts for each label, where one suggestion matches one annotation."""

    right: Counter[str] = field(default_factory=Counter)
    suggested: Counter[str] = field(default_factory=Counter)
    annotated: Counter[str] = field(default_factory=Counter)

    @property
    def found(self) -> Counter[str]:
        """Annotations that a suggestion matches."""
        return self.right

    @property
    def labels(self) -> list[str]:
        """Those annotated or suggested, the most often annotated first."""
        return sorted(self.annotated + self.suggested, key=lambda label: (-self.annotated[label], label))

    @property
    def f1(self) -> float:
        """Micro-averaged, in percent."""
        return self.micro.f1

    @property
    def micro(self) -> Figures:
        return Figures.of(
            right=self.right.total(),
            suggested=self.suggested.total(),
            found=self.found.total(),
            annotated=self.annotated.total(),
        )

    @property
    def macro(self) -> Figures:
        """Each figure is a mean over the labels, so F1 need not lie between the other two."""
        each = [self.of_label(label) for label in self.labels] or [Figures(0, 0, 0)]
        return Figures(fmean(f.precision for f in each), fmean(f.recall for f in each), fmean(f.f1 for f in each))

    def of_label(self, label: str) -> Figures:
        return Figures.of(
            right=self.right[label],
            suggested=self.suggested[label],
            found=self.found[label],
            annotated=self.annotated[label],
        )


@dataclass
class OverlapTally(Tally):
    """Counts where one suggestion may match several annotations, or the reverse, so recall has hits of its own."""

    touched: Counter[str] = field(default_factory=Counter)

    @property
    def found(self) -> Counter[str]:
        return self.touched
