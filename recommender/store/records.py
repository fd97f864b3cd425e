"""What is kept of each nightly run: its data, its settings and its scores."""

from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct


class Counts(NamedTuple):
    right: int
    suggested: int
    annotated: int

    @property
    def f1(self) -> float:
        """In percent."""
        return 200 * self.right / max(self.suggested + self.annotated, 1)

    @property
    def errors(self) -> int:
        return self.suggested + self.annotated - 2 * self.right

    @classmethod
    def total(cls, parts: "list[Counts]") -> "Counts":
        return cls(*map(sum, zip((0, 0, 0), *parts, strict=True)))


class Baseline(Struct, frozen=True):
    """How the winner of a run did on data that gave no cause for suspicion. Later data is held against it."""

    labels: list[str]
    documents: dict[str, dict[str, Counts]]
    """By the digest of each held-out document with its annotations, and then by label."""


class Record(Struct, frozen=True, kw_only=True):
    data: str
    """A digest of what the candidate was trained on."""
    trained_documents: int
    held_out_documents: int
    annotations: dict[str, int]
    settings: dict[str, Any]
    device: str
    seconds: float
    serving: dict[str, Counts]
    candidate: dict[str, Counts]
    """Both by label, on the held-out documents."""
    teacher_f1: float | None = None
    """If the candidate is a distilled one."""
    baseline: Baseline | None = None


def overall_f1(by_label: dict[str, Counts]) -> float:
    return Counts.total(list(by_label.values())).f1


def digest(data: object) -> str:
    return blake2b(msgspec.json.encode(data), digest_size=8).hexdigest()
